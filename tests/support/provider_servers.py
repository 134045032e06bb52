"""Strict endpoints on loopback for the Responses API, Anthropic, Gemini and Bedrock. Only their answers are scripted.

Each thinks before it answers, and signs its thinking. It refuses a request that gives one of its tool calls back
without the signature, that holds a signature which it did not make, or in which a call has no result.
Anthropic and Bedrock also refuse a text of only white space, and a tool whose schema has a union at its root.
"""

import base64
import json
import re
import secrets
import struct
import zlib

from support.model_server import ModelServer, Raw

INPUT, OUTPUT, CACHED, WRITTEN = 1000, 50, 600, 100
"""What every reply reports. Cached and written tokens are part of the input."""
THOUGHT = "Let me think."


class Refused(Exception):
    pass


def require(condition, problem):
    if not condition:
        raise Refused(problem)


def has_blank_text(blocks):
    if isinstance(blocks, dict):
        return not str(blocks.get("text", "x")).strip() or has_blank_text(
            blocks.get("content") or blocks.get("toolResult")
        )
    return isinstance(blocks, list) and any(map(has_blank_text, blocks))


def check_roots(schemas):
    for number, schema in enumerate(schemas):
        is_plain = schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}
        require(is_plain, f"tools.{number}: input_schema does not support oneOf, allOf, or anyOf at the top level")


def named_events(*events):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(body, headers={"Content-Type": "text/event-stream"})


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class StrictServer(ModelServer):
    """Takes the replies that `ModelServer` does. `refusals` lists what it has refused."""

    model = ""
    otel_name = ""
    reports_writes = True

    def __init__(self):
        super().__init__()
        self.root = self.url.removesuffix("/v1")
        self.refusals = []
        self.signatures = set()
        self.signature_of_call = {}

    def answer(self, request):
        try:
            require(self.has_key(self.asking.headers), "no key")
            self.check(request)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return self.error(400, str(refusal))
        return super().answer(request)

    def has_key(self, headers):
        return any(self.key in value for value in headers.values())

    def render(self, reply, request):
        signature = base64.b64encode(secrets.token_bytes(24)).decode()
        self.signatures.add(signature)
        calls = []
        for call in reply if isinstance(reply, list) else ():
            self.signature_of_call[id := call["id"] or f"call_{secrets.token_hex(6)}"] = signature
            calls.append((id, call["function"]["name"], json.loads(call["function"]["arguments"])))
        text = "" if calls else reply if isinstance(reply, str) else json.dumps(reply)
        return self.write(request, signature, text, calls)

    def check_turn(self, signatures, calls, results):
        """Check one of the model's earlier turns, given the ids of its calls and of the results that follow it."""
        require(set(signatures) <= self.signatures, "invalid signature")
        require(sorted(calls) == sorted(results), "each tool call needs its result right after it")
        for call in calls:
            require(self.signature_of_call.get(call) in (None, *signatures), "missing signature")


class ResponsesServer(StrictServer):
    model, otel_name = "gpt-5.6-sol", "openai"

    def environment(self):
        return {"AGENT_API": "responses", "AGENT_BASE_URL": self.url, "AGENT_API_KEY": self.key}

    def cap(self, request):
        return request.get("max_output_tokens")

    def check(self, request):
        require(self.asking.path == "/v1/responses", "Function tools are not supported here. Use /v1/responses.")
        require(request["store"] is False and "previous_response_id" not in request, "this test stores nothing")
        require(not request.keys() & {"messages", "max_tokens", "stream_options", "reasoning_effort"}, "unknown field")
        require(request.get("max_output_tokens", 16) >= 16, "max_output_tokens is below its minimum")
        items = request["input"]

        def of(kind, field):
            return [item.get(field) for item in items if item.get("type") == kind]

        self.check_turn(of("reasoning", "encrypted_content"), *(of(k, "call_id") for k in self._CALL_KINDS))
        for item, following in zip(items, [*items[1:], {}], strict=True):
            require(item.get("type") != "reasoning" or "id" in following, "reasoning lacks its following item")
            for part in content if isinstance(content := item.get("content") or item.get("output"), list) else ():
                require(part["type"] in ("input_text", "input_image", "input_file", "output_text"), "unknown part")

    _CALL_KINDS = ("function_call", "function_call_output")

    def write(self, request, signature, text, calls):
        encrypted = signature if "reasoning.encrypted_content" in request.get("include", ()) else None
        output = [
            {"type": "reasoning", "id": f"rs_{len(self.requests)}", "summary": [], "encrypted_content": encrypted}
        ]
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output += [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}] * bool(text)
        output += [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
            for id, name, arguments in calls
        ]
        details = {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN}
        usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "input_tokens_details": details}
        whole = {"object": "response", "status": "completed", "error": None, "output": output, "usage": usage}
        if not request.get("stream"):
            return Raw(whole)
        deltas = [{"type": "response.output_text.delta", "delta": piece} for piece in halves(text) if piece]
        return named_events({"type": "response.created"}, *deltas, {"type": "response.completed", "response": whole})


class AnthropicServer(StrictServer):
    model, otel_name = "anthropic:claude-haiku-4-5", "anthropic"

    def environment(self):
        return {"ANTHROPIC_BASE_URL": self.root, "ANTHROPIC_API_KEY": self.key}

    def error(self, status, message, headers=None):
        kind = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
        body = {"type": "error", "error": {"type": kind.get(status, "api_error"), "message": message}}
        return Raw(body, status, headers or {})

    def cap(self, request):
        return request["max_tokens"]

    def check(self, request):
        messages = request["messages"]
        check_roots(tool["input_schema"] for tool in request.get("tools", ()))
        for message, following in zip(messages, [*messages[1:], {"content": []}], strict=True):
            blocks = message["content"]
            require(blocks and not has_blank_text(blocks), "text content blocks must contain non-whitespace text")
            if message["role"] == "assistant":
                signatures = [block.get("signature") for block in blocks if block["type"] == "thinking"]
                results = [block["tool_use_id"] for block in following["content"] if block["type"] == "tool_result"]
                self.check_turn(signatures, [block["id"] for block in blocks if block["type"] == "tool_use"], results)

    def write(self, request, signature, text, calls):
        blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": signature}]
        blocks += [{"type": "text", "text": text}] * bool(text)
        blocks += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
        cache = {"cache_read_input_tokens": CACHED, "cache_creation_input_tokens": WRITTEN}
        usage = {"input_tokens": INPUT - CACHED - WRITTEN, "output_tokens": OUTPUT, **cache}
        about = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
        stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        if not request.get("stream"):
            return Raw({**about, **stop, "content": blocks, "usage": usage})
        events = [{"type": "message_start", "message": {**about, "content": [], "usage": usage | {"output_tokens": 1}}}]
        for index, block in enumerate(blocks):
            empty, deltas = self._in_pieces(block)
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        end = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT}}
        return named_events(*events, end, {"type": "message_stop"})

    def _in_pieces(self, block):
        if block["type"] == "text":
            return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in halves(block["text"])]
        if block["type"] == "tool_use":
            pieces = halves(json.dumps(block["input"]))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [{"type": "thinking_delta", "thinking": THOUGHT}, signature]


class GeminiServer(StrictServer):
    model, otel_name, reports_writes = "google:gemini-3.5-flash", "gcp.gemini", False
    _FOR_FOREIGN_CALLS = b"skip_thought_signature_validator"

    def environment(self):
        return {"GOOGLE_GEMINI_BASE_URL": self.root, "GEMINI_API_KEY": self.key}

    def error(self, status, message, headers=None, **fields):
        names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        name = names.get(status, "UNAVAILABLE")
        return Raw({"error": {"code": status, "message": message, "status": name, **fields}}, status, headers or {})

    def cap(self, request):
        return request.get("generationConfig", {}).get("maxOutputTokens")

    def check(self, request):
        contents = request["contents"]
        for content, following in zip(contents, [*contents[1:], {"parts": []}], strict=True):
            require(content.get("parts"), "contents.parts must not be empty")
            if content["role"] != "model":
                continue
            calls = [part for part in content["parts"] if "functionCall" in part]
            require(not calls or calls[0].get("thoughtSignature"), "missing signature")
            raw = [base64.urlsafe_b64decode(p["thoughtSignature"]) for p in content["parts"] if "thoughtSignature" in p]
            signatures = [base64.b64encode(one).decode() for one in raw if one != self._FOR_FOREIGN_CALLS]
            results = [part["functionResponse"]["id"] for part in following["parts"] if "functionResponse" in part]
            self.check_turn(signatures, [part["functionCall"]["id"] for part in calls], results)

    def write(self, request, signature, text, calls, finish="STOP"):
        parts = [{"text": piece} for piece in halves(text) if piece]
        parts += [{"functionCall": {"id": id, "name": name, "args": arguments}} for id, name, arguments in calls]
        parts = [{"text": THOUGHT, "thought": True}, *([parts[0] | {"thoughtSignature": signature}, *parts[1:]])]
        return self.send(parts, finish)

    def send(self, parts, finish):
        counts = {"promptTokenCount": INPUT, "cachedContentTokenCount": CACHED, "totalTokenCount": INPUT + OUTPUT}
        usage = {"usageMetadata": {**counts, "candidatesTokenCount": OUTPUT - 10, "thoughtsTokenCount": 10}}

        def chunk(some, **end):
            candidate = {"content": {"role": "model", "parts": some}, **end}
            return {"candidates": [candidate], "modelVersion": "gemini-3.5-flash", **usage}

        if "streamGenerateContent" not in self.asking.path:
            return Raw(chunk(parts, finishReason=finish))
        chunks = [*(chunk([part]) for part in parts[:-1]), chunk(parts[-1:], finishReason=finish)]
        body = "".join(f"data: {json.dumps(one)}\r\n\r\n" for one in chunks)
        return Raw(body, headers={"Content-Type": "text/event-stream"})


class BedrockServer(StrictServer):
    model, otel_name = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock"

    def environment(self):
        return {
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.root,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": "a-secret-that-is-never-sent",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "no-such-file",
            "AWS_SHARED_CREDENTIALS_FILE": "no-such-file",
        }

    def error(self, status, message, headers=None):
        kinds = {400: "Validation", 401: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}
        named = {"x-amzn-ErrorType": f"{kinds.get(status, 'ServiceUnavailable')}Exception"}
        return Raw({"message": message}, status, named | (headers or {}))

    def cap(self, request):
        return request.get("inferenceConfig", {}).get("maxTokens")

    def check(self, request):
        messages, tools = request["messages"], request.get("toolConfig", {}).get("tools", ())
        check_roots(tool["toolSpec"]["inputSchema"]["json"] for tool in tools if "toolSpec" in tool)
        for message, following in zip(messages, [*messages[1:], {"content": []}], strict=True):
            blocks = message["content"]
            require(message["role"] != following.get("role"), "roles must alternate")
            require(blocks and not has_blank_text(blocks), "the text field in the ContentBlock object is blank")
            if message["role"] == "assistant":
                calls = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
                require(all(re.fullmatch(r"[\w-]{1,64}", call) for call in calls), "bad toolUseId")
                require(not calls or "toolConfig" in request, "toolConfig must be defined when using toolUse")
                thoughts = [one for block in blocks if (one := block.get("reasoningContent", {}).get("reasoningText"))]
                results = [block["toolResult"]["toolUseId"] for block in following["content"] if "toolResult" in block]
                self.check_turn([thought.get("signature") for thought in thoughts], calls, results)

    def write(self, request, signature, text, calls):
        cache = {"cacheReadInputTokens": CACHED, "cacheWriteInputTokens": WRITTEN, "totalTokens": INPUT + OUTPUT}
        usage = {"inputTokens": INPUT - CACHED - WRITTEN, "outputTokens": OUTPUT, **cache}
        stop, end = {"stopReason": "tool_use" if calls else "end_turn"}, {"usage": usage, "metrics": {"latencyMs": 1}}
        if not self.asking.path.endswith("converse-stream"):
            blocks = [{"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": signature}}}]
            blocks += [{"text": text}] * bool(text)
            blocks += [{"toolUse": {"toolUseId": id, "name": name, "input": given}} for id, name, given in calls]
            return Raw({"output": {"message": {"role": "assistant", "content": blocks}}, **stop, **end})
        blocks = [(None, [{"reasoningContent": {"text": THOUGHT}}, {"reasoningContent": {"signature": signature}}])]
        blocks += [(None, [{"text": piece} for piece in halves(text)])] * bool(text)
        blocks += [
            ({"toolUseId": id, "name": name}, [{"toolUse": {"input": piece}} for piece in halves(json.dumps(given))])
            for id, name, given in calls
        ]
        events = [("messageStart", {"role": "assistant"})]
        for index, (tool, deltas) in enumerate(blocks):
            where = {"contentBlockIndex": index}
            events += [("contentBlockStart", {**where, "start": {"toolUse": tool}})] * bool(tool)
            events += [*(("contentBlockDelta", {**where, "delta": one}) for one in deltas), ("contentBlockStop", where)]
        frames = [_frame(*event) for event in (*events, ("messageStop", stop), ("metadata", end))]
        return Raw(b"".join(frames), headers={"Content-Type": "application/vnd.amazon.eventstream"})


def _frame(kind, payload):
    """One message of AWS's binary event stream."""
    fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


class ChatServer(StrictServer):
    """Chat completions, which sign nothing. It is not among `APIS`, since the `model` fixture stands for that API."""

    model = "gpt-4o-mini"
    render = ModelServer.render

    def environment(self):
        return {"AGENT_BASE_URL": self.url, "AGENT_API_KEY": self.key}

    def check(self, request):
        waiting = []
        for message in request["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a tool message must answer a preceding call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "each tool call needs its result right after it")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            require(all(waiting) and len(set(waiting)) == len(waiting), "each call needs an id of its own")
            require(waiting or message.get("content"), "a message needs content or tool_calls")
        require(not waiting, "each tool call needs its result right after it")


APIS = {"responses": ResponsesServer, "anthropic": AnthropicServer, "google": GeminiServer, "bedrock": BedrockServer}
