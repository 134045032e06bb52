"""An MCP server over stdio, with the names, schemas and errors that the SDK's own helpers would tidy away."""

import json
import sys

names = ["a.b", "a_b", "grow", "pay"]


def answer(method, parameters):
    if method == "initialize":
        about = {"name": "odd", "version": "1"}
        return {"protocolVersion": parameters["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
    if parameters["name"] == "grow":
        names.append("new")
        return {"content": [{"type": "text", "text": "One more"}], "structuredContent": {"tools": len(names)}}
    if parameters["name"] == "pay":
        return {"content": [{"type": "text", "text": "the amount must be at most 100"}], "isError": True}
    return {"content": [{"type": "text", "text": f"ran {parameters['name']}"}]}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        is_known = request["method"] in ("initialize", "tools/list", "tools/call")
        reply = {"result": answer(request["method"], request.get("params"))} if is_known else {}
        reply = reply or {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
