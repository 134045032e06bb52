"""A browser learns which tools ran. Their arguments and results are for visible tools, and for approvers."""

import json

from goalward import Agent, Blocked, Hooks, tool
from support.model_server import tool_call
from support.waiting import request_of

from .kit import answer, talker, text

sent = []


@tool
def account(number: str) -> dict:
    return {"internal_note": "a fraud risk"}


@tool(visible=True)
def weather(city: str) -> str:
    return "sunny"


@tool(side_effect=True, approval=lambda to: to != "boss")
def mail(to: str, bcc: str = "") -> str:
    sent.append((to, bcc))
    return "mailed"


async def test_customer_sees_only_visible_tools_live_and_after_a_reload(web, model, queue):
    calls = [tool_call("account", "a", number="DE77"), tool_call("weather", "b", city="Oslo")]
    model.say([*calls, tool_call("mail", "c", to="auditor")], "Done")
    async with web(talker(queue, [account, weather, mail])) as post:
        post.http.headers["role"] = "customer"
        run = await post.client.conversation(queue, "t").send({"text": "Hi"}, id="m1")
        await run.approve((await request_of(run)).id)
        live = json.dumps(await post("Hi"))
        reloaded = (await post.http.post("/chat/", json={"threadId": "t", "runId": "r", "messages": []})).text
    for seen in (live, reloaded):
        assert all(word in seen for word in ("account", "mail", "Oslo", "sunny"))
        assert [word for word in ("DE77", "fraud", "auditor", "mailed") if word in seen] == []


async def test_approver_sees_the_call_and_edited_arguments_replace_the_model_s(web, model, queue):
    model.say([tool_call("mail", "a", to="ada", bcc="spy"), tool_call("account", "b", number="DE77")], "Done")
    sent.clear()
    async with web(talker(queue, [account, mail])) as post:
        events = await post("Mail")
        shown = [event for event in events if event["type"] == "MESSAGES_SNAPSHOT"][-1]["messages"][1]["toolCalls"]
        assert [json.loads(call["function"]["arguments"]) for call in shown] == [{"to": "ada", "bcc": "spy"}, {}]
        (interrupt,) = events[-1]["outcome"]["interrupts"]
        for _ in range(2):
            events = await post("Mail", resume=[answer(interrupt, {"approved": True, "editedArgs": {"to": "ada"}})])
            assert events[-1]["result"] == {"text": "Done"}
    assert sent == [("ada", "")] and "replaced the arguments" in json.dumps(model.requests[1])


async def test_a_blocked_message_gets_the_hook_s_text_as_its_reply(web, model, queue):
    class NoPasswords(Hooks):
        def check_input(self, message, ctx):
            raise Blocked("No passwords, please.")

    async with web(Agent(queue, system="Help.", hooks=[NoPasswords()])) as post:
        events = await post("hunter2")
        reloaded = (await post.http.post("/chat/", json={"threadId": "t", "runId": "r", "messages": []})).text
    assert (text(events), events[-1]["type"]) == ("No passwords, please.", "RUN_FINISHED")
    assert "No passwords, please." in reloaded and "hunter2" not in reloaded
