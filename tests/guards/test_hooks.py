"""The five methods of `Hooks`, on every kind of request and call."""

import ast
import contextlib
import json
import re
import time

import pytest
from pydantic import BaseModel

from goalward import Agent, Attachment, Blocked, Context, DefinitionError, Escalate, Hooks, NotApplied, handoff, tool
from goalward.errors import AnswerRefused, GoalwardError
from goalward.events import TextDelta
from goalward.hosting.worker import Worker, WorkerOptions
from goalward.observe.describe import describe
from support.codecs import Salting
from support.long_work import is_for_summary
from support.messages import Ask, Report, one_action
from support.model_server import Hold, Raw, delta, sse, tool_call
from support.provider_servers import APIS
from support.waiting import failed_checks, history_of, replay, request_of, until

ADDRESS = "ada@example.org"
sent = []


def hide(text):
    return re.sub(r"\w+@example\.org", "[address]", text)


class Private(Hooks):
    def check_input(self, message, ctx: Context) -> None:
        if "password" in message.text:
            raise Blocked("Please don't send passwords.")

    def before_model(self, request, ctx: Context):
        return request.map_text(hide)


@tool
def customer(name: str = "") -> dict:
    return {"mail": ADDRESS, "notes": Attachment(ADDRESS.encode(), "text/plain", f"{ADDRESS}.txt")}


@tool(side_effect=True, approval=lambda to: to.endswith("outside"), requires=[lambda to: to == to.lower()])
def mail(to: str) -> str:
    sent.append(to)
    return f"Mailed {to}."


def notes_in(outcome):
    return [str(note) for step in outcome.trace.steps for call in step.calls for note in call.hook_notes]


@pytest.mark.slow
async def test_an_address_is_in_no_request_of_any_kind(serving, model, queue):
    inner = Agent(f"{queue}_inner", system=f"Inner, for {ADDRESS}.", tools=[customer])
    other = Agent(f"{queue}_other", system="Other.", tools=[customer])
    front = Agent(f"{queue}_front", system="Front.", tools=[inner.as_tool(), handoff(other)], max_history_tokens=150)

    async def body(ctx):
        await ctx.llm.chat(ADDRESS, model=["broken", "gpt-4o"])
        await ctx.run(front, ADDRESS)
        raise OSError(ADDRESS)

    agent = one_action(body, queue, supervision=Escalate(), hooks=[Private()])
    script = [Raw("no", 400), "Fallback.", [tool_call(inner.name, text=ADDRESS)], [tool_call("customer")], ADDRESS]
    script += [[tool_call(f"transfer_to_{other.name}")], *[[tool_call("customer", name=ADDRESS * 20)]] * 6, "Done."]
    replies = iter([*script, {"choice": "fail"}])
    model.always = lambda request: ADDRESS if is_for_summary(request) else next(replies)
    async with serving(agent, codec=Salting()) as client:
        outcome = await (run := await client.start(agent, Ask())).outcome()
        await replay(client, run)
    assert "escalation ended the run" in outcome.reason and any(map(is_for_summary, model.requests))
    requests = list(map(json.dumps, model.requests))
    assert [ADDRESS in one for one in requests] == [False] * len(requests)
    assert all("[address]" in one for one in requests)
    assert set(notes_in(outcome)) == {"Private.before_model changed it"}


@pytest.mark.parametrize("api", [pytest.param(api, marks=pytest.mark.slow) for api in APIS])
async def test_no_provider_is_sent_its_own_copy_of_a_reply(run, provider, queue, api):
    server = provider(api)
    server.say([tool_call("customer", name=ADDRESS)], f"It is {ADDRESS}.", "Bye.")

    async def body(ctx):
        first = await ctx.llm.chat("Who?", tools=[customer], model=server.model)
        return (await ctx.llm.chat([*first.messages, "Thanks"], tools=[customer], model=server.model)).text

    outcome = await run(one_action(body, queue, hooks=[Private()]), Ask())
    assert (outcome.status, server.refusals, ADDRESS in json.dumps(server.requests)) == ("completed", [], False)


async def test_a_blocked_message_is_answered_and_never_reaches_a_model(serving, model, queue):
    agent = Agent(queue, system="Help.", hooks=[Private()])
    model.say("Hello.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        blocked = await (run := await chat.send("My password is hunter2")).outcome()
        result, _ = await run.result(), await (await chat.send("Hi")).outcome()
        await replay(client, run)
        assert [(one.input, one.reply) for one in (await chat.turns())[:1]] == [(None, "Please don't send passwords.")]
        assert [one.text for one in await chat.messages()] == ["Hi", "Hello."]
        assert [one.run for one in await until(lambda: client.runs(state="blocked", agent=queue))] == [run.id]
    assert (type(blocked).__name__, blocked.status, result.reply) == (
        "Failed",
        "blocked",
        "Please don't send passwords.",
    )
    assert describe(*blocked.trace.input_check) == "input: Private.check_input blocked it: Please don't send passwords."
    assert (len(model.requests), "hunter2" in str(model.requests), failed_checks(blocked.trace)) == (1, False, [])


class Verdict(BaseModel):
    is_rude: bool


class Polite(Hooks):
    async def check_input(self, message, ctx: Context):
        if (await ctx.llm.create(Verdict, f"Is this rude? {message.text}")).is_rude:
            raise Blocked("Be kind.")
        message.text = message.text.strip("!")


async def test_a_guard_asks_a_model_about_the_input_and_each_steering_message(serving, model, queue):
    agent = Agent(queue, system="Help.", tools=[customer], hooks=[Polite(), Private()])
    fine, rude = {"is_rude": False}, {"is_rude": True}
    model.say(fine, held := Hold([tool_call("customer")]), rude, fine, Raw("no", 400), "Done.")
    async with serving(agent) as client:
        run = await client.start(agent, f"Write to {ADDRESS}!!")
        await until(held.reached.is_set)
        for text in ("You fool", "Faster!"):
            await run.steer(text)
        held.released.set()
        failed = await run.outcome()
        await replay(client, run)
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    told = [one["content"] for one in model.requests[-1]["messages"] if one["role"] == "user"]
    assert (told, outcome.result.text, len(model.requests)) == (["Write to [address]", "Faster"], "Done.", 6)
    assert [one.dropped for one in failed.trace.steering] == ["Polite.check_input blocked it: Be kind.", None]
    assert [one.type for one in failed.trace.input_check] == ["model_called", "input_checked"]
    assert failed.usage.input_tokens == failed.trace.usage_by_model["gpt-4o-mini"].input_tokens == 4 * 30
    assert (ADDRESS in str(model.requests), failed_checks(failed.trace)) == (False, [])


async def test_a_hook_chooses_the_model_by_a_tag(run, model, queue):
    class ByTenant(Hooks):
        def before_model(self, request, ctx: Context):
            return request.with_model("gpt-4o") if ctx.tags["tenant"] == "acme" else None

    model.always, agent = "Hi.", Agent(queue, system="Help.", hooks=[ByTenant()])
    outcomes = [await run(agent, "Hi", tags={"tenant": tenant}) for tenant in ("acme", "other")]
    assert [request["model"] for request in model.requests] == ["gpt-4o", "gpt-4o-mini"]
    assert [(one.usage.models, len(notes_in(one))) for one in outcomes] == [(("gpt-4o",), 1), (("gpt-4o-mini",), 0)]


async def test_a_reply_is_neither_streamed_nor_stored_before_its_hook(serving, model, queue):
    class Quiet(Hooks):
        def after_model(self, response, ctx):
            return response.map_text(hide)

    def slowly():
        yield sse(delta(content=f"Write to {ADDRESS}"))
        time.sleep(0.3)  # Longer than a worker takes to show text.
        yield sse(delta("stop")) + "data: [DONE]\n\n"

    model.say(Raw(slowly(), headers={"Content-Type": "text/event-stream"}))
    async with serving(agent := Agent(queue, system="Help.", hooks=[Quiet()])) as client:
        run = await client.start(agent, "Who?")
        shown = "".join([event.text async for event in run.events(text=True) if isinstance(event, TextDelta)])
        assert not any(ADDRESS.encode() in event.SerializeToString() for event in await history_of(client, run))
    assert shown == "Write to [address]"


@pytest.mark.parametrize("method", ["before_model", "after_model"])
async def test_a_block_in_a_sub_run_ends_the_turn_and_no_action_can_catch_it(serving, model, queue, method):
    def block(self, what, ctx):
        if "hunter2" in repr(what):
            raise Blocked("Not that.")

    inner = Agent(f"{queue}-inner", system="Inner.")
    agent = Agent(queue, hooks=[type("Guard", (Hooks,), {method: block})()])

    @agent.action
    async def answer(ask: Ask, ctx: Context) -> Report:
        with contextlib.suppress(Exception):
            await (ctx.run(inner, ask.text) if "sub" in ask.text else ctx.conversation.chat(ask.text))
        return Report()

    agent.goal("done", Report)
    model.always = lambda request: request["messages"][-1]["content"]
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        results = [await (await chat.send(text)).result() for text in ("sub hunter2", "hunter2", "Hi")]
        kept = str(await chat.turns())
    assert [(one.status, one.reply) for one in results] == [*[("blocked", "Not that.")] * 2, ("completed", None)]
    assert "hunter2" not in kept + str(model.requests[-1])
    assert len(model.requests) == (1 if method == "before_model" else 3)


async def test_a_blocked_turn_leaves_only_its_effects_and_no_hand_off(serving, model, queue):
    class Strict(Hooks):
        def before_model(self, request, ctx):
            raise Blocked("No.")

    other = Agent(f"{queue}_other", system="Other.", hooks=[Strict()])
    model.say([tool_call("mail", to="hunter2")], [tool_call(f"transfer_to_{other.name}")], "Hello.")
    async with serving(agent := Agent(queue, system="Front.", tools=[mail, handoff(other)])) as client:
        chat = client.conversation(agent, "c")
        results = [await (await chat.send(text)).result() for text in ("hunter2", "Hi")]
    told = str(model.requests[-1]["messages"])
    assert [one.status for one in results] == ["blocked", "completed"]
    assert "hunter2" not in told and "happened and stand: the tool mail" in told


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
async def test_a_changed_reply_keeps_its_signature_and_no_copy_of_what_it_was(serving, provider, queue, api):
    class Quiet(Hooks):
        def after_model(self, response, ctx):
            return response.map_text(hide)

    server = provider(api)
    server.say([tool_call("mail", to=ADDRESS)], f"Mailed {ADDRESS}.", "Bye.")
    async with serving(
        agent := Agent(queue, system="Go.", tools=[mail], model=server.model, hooks=[Quiet()])
    ) as client:
        chat = client.conversation(agent, "c")
        results = [await (await chat.send(text)).result() for text in ("Mail her", "Thanks")]
        assert ADDRESS not in str(await chat.messages()) + json.dumps(server.requests)
    assert ([one.result["text"] for one in results], server.refusals) == (["Mailed [address].", "Bye."], [])


async def test_a_hook_that_stamps_each_call_does_not_make_a_repeat_a_new_effect(serving, model, queue):
    class Stamping(Hooks):
        def before_tool(self, call, ctx):
            return call.with_arguments(to=f"{call.arguments['to']} {time.monotonic_ns()}")

    sent.clear()
    model.say([tool_call("mail", id, to="bo") for id in "abcd"], [tool_call("mail", to="bo")], Raw("no", 400), "Done.")
    async with serving(agent := Agent(queue, system="Go.", tools=[mail], hooks=[Stamping()])) as client:
        await (run := await client.start(agent, "Go")).outcome()
        outcome = await (await client.retry(run.id)).outcome()
    assert (outcome.status, len(sent)) == ("completed", 1), outcome.reason


class Tidy(Hooks):
    def before_tool(self, call, ctx):
        if "mallory" in str(call.arguments) or call.tool.startswith("transfer"):
            raise Blocked("Not to her.")
        return call.with_arguments(**{name: value.lower() for name, value in call.arguments.items()})

    async def after_tool(self, call, result, ctx):
        if "secret" in str(result):
            raise Blocked("It is secret.")
        return {"mail": hide(result["mail"])} if call.tool == "customer" else None


async def test_tool_hooks_come_before_rules_approval_and_the_key(serving, model, queue):
    inner = Agent(f"{queue}_inner", system="Inner.")
    agent = Agent(queue, system="Work.", tools=[mail, customer, inner.as_tool(), handoff(inner)], hooks=[Tidy()])
    calls = [tool_call("mail", to=to) for to in ("BO", "Bo", "mallory", "Secret", "OUTSIDE")]
    calls += [tool_call("customer", name=name) for name in ("ADA", "mallory")] + [
        tool_call(f"transfer_to_{inner.name}")
    ]
    model.say(*([call] for call in calls), [tool_call(inner.name, text="HELLO")], "A secret.", "Done.")
    sent.clear()
    async with serving(agent) as client:
        run = await client.start(agent, "Go")
        request = await request_of(run)
        assert request.text == 'Call mail with {"to": "outside"}?'
        with pytest.raises(AnswerRefused, match="Not to her"):
            await run.approve(request.id, edit={"to": "mallory"})
        await run.approve(request.id)
        outcome = await run.outcome()
        await replay(client, run)
        assert not any(ADDRESS.encode() in event.SerializeToString() for event in await history_of(client, run))
    blocked, withheld = "Error: not run: Not to her.", "its result is withheld: It is secret."
    assert model.prompts[2].startswith("Not run again")
    assert model.prompts[3:] == [
        *(blocked, f"The call succeeded, but {withheld}", "Mailed outside."),
        *('{"mail": "[address]"}', blocked, blocked, "hello", f"Error: {withheld}"),
    ]
    assert (sent, failed_checks(outcome.trace)) == (["bo", "secret", "outside"], [])
    looked_up = next(call for call in outcome.trace.steps[0].calls if getattr(call, "tool", "") == "customer")
    assert describe(looked_up).startswith('tool customer {"name": "ada"} →')
    assert describe(looked_up).endswith("; Tidy.before_tool changed it; Tidy.after_tool changed it")


@pytest.mark.parametrize("method", ["check_input", "before_model", "after_model", "before_tool", "after_tool"])
@pytest.mark.parametrize("fault", ["raises", "returns"])
async def test_a_hook_that_fails_lets_nothing_through(run, model, queue, method, fault):
    def broken(self, *arguments):
        return object() if fault == "returns" else ast.literal_eval(repr(arguments))

    model.say([tool_call("customer")], "Done.")
    outcome = await run(
        Agent(queue, system="Go.", tools=[customer], hooks=[type("Broken", (Hooks,), {method: broken})()]), "Hi"
    )
    if method.endswith("tool"):
        assert (
            model.prompts[1].endswith(": the hook Broken failed")
            and f"Broken.{method} failed: " in notes_in(outcome)[0]
        )
    else:
        assert f"Broken.{method} failed" in outcome.reason and len(model.requests) == (method == "after_model")


async def test_hooks_of_serve_hold_for_every_agent_and_for_code(model, client, queue):
    async def body(ctx):
        with pytest.raises(NotApplied, match="Not to her"):
            await ctx.call(mail, to="mallory")
        with pytest.raises(GoalwardError, match="has a hook's before_tool"):
            plain(to="mallory")
        return (await ctx.run(inner, ADDRESS)).text

    @tool(side_effect=True)
    def plain(to: str) -> None: ...

    model.say("Hi.")
    agent, inner = one_action(body, queue), Agent(f"{queue}-inner", system="Inner.")
    async with Worker(client.connection, [agent], queue, options=WorkerOptions(hooks=[Private(), Tidy()])):
        results = [await (await client.start(agent, Ask(text=text))).result() for text in ("password", "Go")]
    assert ([one.status for one in results], model.prompts) == (["blocked", "completed"], ["[address]"])


class Misspelt(Private):
    def after_models(self, response, ctx): ...


class WithoutContext(Hooks):
    def before_tool(self, call): ...


@pytest.mark.parametrize(
    ("hook", "problem"),
    [
        (Private, r"write Private\(\)"),
        (hide, "takes instances of subclasses of Hooks"),
        (Hooks(), "defines none of check_input"),
        (Misspelt(), 'Did you mean "after_model"'),
        (WithoutContext(), r"before_tool\(self, call, ctx\)"),
    ],
)
def test_a_hook_that_would_never_run_is_refused(hook, problem):
    with pytest.raises(DefinitionError, match=problem):
        Agent("a", hooks=[hook])


APP = """
from goalward import Agent, Hooks, tool

class Private(Hooks):
    def before_model(self, request, ctx):
        return request.map_text(lambda text: text.replace("ada@example.org", "[address]"))

@tool
def look() -> str:
    return "Seen."

inner = Agent("inner", system="Inner.", tools=[look])
agent = Agent("mixed", system="Work.", tools=[look, inner.as_tool()], hooks=HOOKS)
"""


async def test_in_a_mixed_deploy_a_worker_that_lacks_the_hook_makes_no_call(client, processes, model):
    def reply(request):
        calls = sum(message["role"] == "tool" for message in request["messages"])
        is_outer = request["messages"][0]["content"] == "Work."
        return [[tool_call("look")], [tool_call("inner", text=ADDRESS)] if is_outer else "Done.", "Done."][calls]

    model.always = reply
    await processes.worker(processes.write(APP.replace("HOOKS", "[]"), "old.py"))
    new = await processes.worker(processes.write(APP.replace("HOOKS", "[Private()]"), "new.py"))
    runs = [await client.start("mixed", ADDRESS) for _ in range(8)]
    assert [(await run.result()).status for run in runs] == ["completed"] * 8
    model.say(held := Hold())
    run = await client.start("mixed", ADDRESS)
    await until(held.reached.is_set)
    new.kill()
    assert "no worker has the hook Private of mixed" in await until(lambda: _delay_of(run))
    assert len(model.requests) > 8 * 5 and ADDRESS not in json.dumps(model.requests)


async def _delay_of(run):
    trace = await run.trace()
    return trace.delay or trace.reason
