"""`goalward chat`, and `goalward dev` while files are saved."""

import os
import re
import signal
import subprocess

import httpx2
import pytest

from support.model_server import tool_call
from support.waiting import listens, until

CHAT = """
    from pydantic import BaseModel
    from goalward import *
    class Message(BaseModel): words: str
    class Answer(BaseModel): text: str
    agent = Agent("{name}")
    @tool(side_effect=True, approval=True, on_denial="tell_model")
    def refund(amount: int) -> str: return f"refunded {{amount}}"
    @agent.action
    async def reply(message: Message, ctx: Context) -> Answer:
        return Answer(text=(await ctx.conversation.chat(message.words, tools=[refund])).text)
    agent.goal("answered", Answer)
"""
VERSIONED = """
    import os
    from pydantic import BaseModel
    from goalward import Agent
    from helper import VERSION
    class Said(BaseModel): text: str
    agent = Agent("versioned")
    agent.action(name="say", inputs=[], output=Said)(lambda: Said(text=f"{VERSION} {os.environ.get('COLOUR')}"))
    agent.goal("said", Said)
"""


async def test_chat_holds_a_conversation_asks_for_approvals_and_goes_on_later(temporal, model, processes, tmp_path):
    command = ["chat", processes.queue, "--app", processes.write(CHAT.format(name=processes.queue)), "--id", "c"]
    model.say("Hello!", *([tool_call("refund", id, amount=amount)] for id, amount in (("a", 250), ("b", 200))), "Done.")
    model.say("Welcome back.")

    async def chat(typed):
        (tmp_path / "typed").write_text(typed)
        with (tmp_path / "typed").open() as stdin:
            process = processes.start(*command, stdin=stdin)
            assert await process.ends(120) == 0, process.output
        return process.output

    shown = await chat('Héllo\r\n\nRefund me\nn too much\nwhat?\n{"amount": "x"}\n{"amount": 100}\n')
    assert shown.count("Hello!") == shown.count("Done.") == 1 and 'Call refund with {"amount": 250}?' in shown
    denied, edited = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert "too much" in denied and "refunded 100" in edited and model.prompts[0] == "Héllo"
    assert re.search(r"Done\..*Welcome back\.", await chat("Still there?\n"), re.S)
    assert len(model.requests[-1]["messages"]) == 9
    model.say([tool_call("refund", "c", amount=5)], "Late.")
    assert "It waits for: goalward approve" in await chat("Once more\n")
    assert "Late." in await chat("y\n")


@pytest.mark.parametrize("field", ["text", "words"])
async def test_chat_leaves_its_turns_to_a_worker_that_outlives_it(client, model, processes, field):
    queue = processes.queue
    app = processes.write(CHAT.format(name=queue).replace("words", field))
    await processes.worker(app)
    model.say("Hello!", [tool_call("refund", amount=5)], "Late.")
    flags = ["--task-queue", queue, "--id", "c", *(["--app", app] if field != "text" else [])]
    chat = await processes.goalward("chat", queue, *flags, input="Hello\nRefund me\n")
    assert (chat.returncode, chat.stdout.strip()) == (0, "Hello!"), chat.stderr
    (run,) = await client.conversation(queue, "c").open_runs()
    await run.approve()
    assert ((await run.result()).result, model.prompts[0]) == ({"text": "Late."}, "Hello")


async def test_chat_ends_at_ctrl_c(temporal, processes):
    app = processes.write(CHAT.format(name=processes.queue))
    chat = await processes.start("chat", processes.queue, "--app", app, stdin=subprocess.PIPE).says("> ")
    chat.send_signal(signal.SIGINT)
    assert await chat.ends() == 130 and "Traceback" not in chat.output


async def test_dev_reloads_on_save_and_keeps_the_last_good_code(client, processes, tmp_path):
    processes.write("VERSION = 1", "helper.py")
    dev = await processes.start(
        "dev", processes.write(VERSIONED), "--task-queue", client.task_queue, "--port", "0"
    ).says("Serving")
    url = re.search(r"Cockpit +(\S+)", dev.output)[1]

    async def said():
        return (await (await client.start("versioned")).result()).result["text"]

    async def save(name, text, times):
        (tmp_path / name).write_text(text)
        await until(lambda: dev.output.count("Serving") + dev.output.count("keeps serving") == times, 120)

    assert await said() == "1 None"
    await save("helper.py", "VERSION = 2", 2)
    assert await said() == "2 None"
    await save("helper.py", "VERSION = = 3", 3)
    assert "SyntaxError" in dev.output and await said() == "2 None"
    (tmp_path / "helper.py").write_text("import time; open('hangs', 'w'); time.sleep(600)")
    await until((tmp_path / "hangs").exists, 120)
    await save("helper.py", "VERSION = 4", 4)
    await save(".env", "COLOUR=red", 5)
    assert await said() == "4 red"
    async with httpx2.AsyncClient(trust_env=False) as http:
        assert (await http.get(f"{url.rstrip('/')}/api/agents")).json()[0]["name"] == "versioned"
    dev.send_signal(signal.SIGTERM)
    assert await dev.ends() == 0 and "Traceback" not in dev.output


async def test_dev_that_is_killed_leaves_no_worker_and_one_that_cannot_load_says_why(client, processes):
    broken = await processes.goalward("dev", processes.write("import nowhere", "broken.py"), "--port", "0")
    assert broken.returncode == 2 and "nowhere" in broken.stderr
    processes.write("VERSION = 1", "helper.py")
    dev = await processes.start(
        "dev", processes.write(VERSIONED), "--task-queue", client.task_queue, "--port", "0"
    ).says("Serving")
    port = int(re.search(r"Cockpit +\S+:(\d+)", dev.output)[1])
    os.kill(dev.pid, signal.SIGKILL)
    await until(lambda: not listens(port))
