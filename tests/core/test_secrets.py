"""A secret of the environment reaches no model, history, store, trace, export or log, whoever raises it."""

import json
import logging
import sys
from urllib.parse import quote

import pytest

from goalward import Agent, Context, McpServer, tool
from goalward.core.secrets import scrub
from goalward.serving.cockpit.site import write_site
from support.messages import Ask, Notes, Report
from support.model_server import Raw, tool_call
from support.paths import MCP_SHOP
from support.searches import in_files, in_rows, in_temporal
from support.waiting import until

MARK = "Zq81planted"
SECRET = f"{MARK}/+x9"
SHOP = [sys.executable, str(MCP_SHOP)]


@tool
def fetch() -> str:
    raise ConnectionError(f"401 for url 'https://shop.example/v1?k={quote(SECRET, safe='')}'")


def is_allowed() -> bool:
    raise RuntimeError(f"cannot log in with {SECRET!r}")


@tool(requires=is_allowed)
def pay() -> str:
    return "paid"


@pytest.mark.slow
async def test_planted_secret_is_nowhere(serving, model, queue, monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    caplog.set_level(logging.INFO)
    server, agent = McpServer(queue, command=["env", f"SHOP_TOKEN={SECRET}", *SHOP]), Agent(queue)

    @agent.action
    async def look(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.llm.chat("Look", tools=[fetch, pay, server])).text)

    @agent.action(cost=1)
    def write(notes: Notes) -> Report:
        raise ValueError({"Authorization": SECRET})

    @agent.action(cost=2)
    async def ask_model(notes: Notes, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat("Write")).text)

    agent.goal("done", Report)
    model.say([tool_call(name, name) for name in ("fetch", "pay", "complain")], "Nothing")
    model.say(Raw({"error": {"message": f"The key {SECRET} is wrong"}}, 400))
    async with serving(agent) as client:
        trace = (await (await client.start(agent, Ask(), id=queue)).outcome()).trace
        await until(lambda: client.connection.archive.has(queue))
        await until(lambda: in_temporal(client))
        write_site([trace], tmp_path / "site")
        places = {search.__name__: repr(await search(client)) for search in (in_rows, in_files, in_temporal)}
    places |= {"requests": json.dumps(model.requests), "trace": trace.model_dump_json(), "log": caplog.text}
    places["export"] = (tmp_path / "site" / "recorded.js").read_text()
    assert [name for name, text in places.items() if MARK in text] == []
    calls = [call.model_dump_json() for call in trace.steps[0].calls if call.type == "tool_called"]
    assert ["[hidden]" in text for text in (*calls, *(step.error for step in trace.steps[1:]))] == [True] * 5


@pytest.mark.parametrize(
    "text",
    ["GET /v1?api_key=Unknown77&x=1", "https://me:Unknown77@host/", "Authorization: Bearer Unknown77Unknown77"],
)
def test_what_looks_like_a_secret_is_hidden_though_no_variable_has_it(text):
    assert "Unknown77" not in scrub(text)


def test_ordinary_variables_and_words_are_left_alone(monkeypatch):
    for name in ("KEYBOARD_LAYOUT", "SSH_KEY_FILE", "MAX_TOKENS", "AUTHOR"):
        monkeypatch.setenv(name, "plain words")
    assert scrub("plain words, the Bearer of news") == "plain words, the Bearer of news"
