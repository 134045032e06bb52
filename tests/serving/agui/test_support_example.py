"""The bundled support chat, served by uvicorn and used by AG-UI's own client."""

import json
import shutil
import sqlite3
import threading
from pathlib import Path

import httpx2
import pytest

from goalward.client.devserver.embedded import free_port
from support.model_server import USAGE, Raw, delta, sse, tool_call
from support.paths import NPM_PACKAGES
from support.waiting import listens, until


@pytest.mark.skipif(
    not (shutil.which("node") and (NPM_PACKAGES / "@ag-ui").is_dir()), reason="needs `make npm-packages`"
)
async def test_real_client_holds_a_conversation_with_a_dropped_connection_and_an_approval(temporal, model, processes):
    has_dropped, port, thread = threading.Event(), free_port(), f"ada:{processes.queue}"

    def greeting():
        yield sse(delta(content="Hello, "))
        has_dropped.wait(120)
        yield sse(delta(content="Ada."), delta("stop"), {"choices": [], "usage": USAGE})

    model.say(Raw(greeting(), headers={"Content-Type": "text/event-stream"}), [tool_call("orders", "a")])
    model.say([tool_call("refund", "b", order="A-1", amount=250)], "I have refunded $100.")
    processes.spawn(processes.python, "-m", "uvicorn", "goalward.examples.support:app", "--port", str(port))
    await until(lambda: listens(port), 120)
    url = f"http://127.0.0.1:{port}/chat/"
    browser = processes.spawn("node", Path(__file__).with_name("support_chat.mjs"), NPM_PACKAGES, url, thread)
    await browser.says("dropped")
    has_dropped.set()
    assert await browser.ends(120) == 0, browser.output
    seen = json.loads(browser.output.splitlines()[-1])
    first_turn = [["user", "Hello"], ["assistant", "Hello, Ada."]]
    assert (seen["beforeDrop"], seen["afterDrop"], seen["steps"]) == ("Hello, ", first_turn, ["answer"])
    (interrupt,) = seen["interrupts"]
    assert interrupt["reason"] == "tool_call" and '"amount": 250' in interrupt["message"]
    assert seen["ada"] == seen["staff"] and seen["result"] == {"text": "I have refunded $100."}
    for view in (seen["ada"], seen["reloaded"]):
        assert [role for role, _ in view] == ["user", "assistant", "user", *["assistant", "tool"] * 2, "assistant"]
        assert "desk lamp" in view[4][1] and "Refunded $100.00." in view[6][1]
    assert len(model.requests) == 4
    assert sqlite3.connect("shop.db").execute("SELECT order_id, amount FROM refunds").fetchall() == [("A-1", 100)]

    async with httpx2.AsyncClient(trust_env=False, headers={"Authorization": "Bearer ada-token"}) as ada:
        body = {"threadId": thread, "runId": "r", "messages": []}
        approve = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
        assert (await ada.post(url, json={**body, "threadId": "bo:1"})).status_code == 403
        assert (await ada.post(url, json={**body, "resume": approve})).status_code == 403
