"""Stored results, compaction, and loops that outlive an execution."""

import json
import re
import time

import pytest

from goalward import Agent, Attachment, Context, Fail, NotApplied, handoff, tool
from goalward.protocol.manifest import Manifest
from support.codecs import Salting
from support.files import pdf, png, times_in
from support.long_work import PageReader, continue_as_new_at, is_for_summary, page, windowed
from support.messages import Ask, Report, one_action
from support.model_server import Hold, Raw, tool_call
from support.waiting import executions, failed_checks, replay, until


def fetching(size, fetched=None, **options):
    @tool(**options)
    async def fetch(number: int) -> str:
        """Fetch a page."""
        if fetched is not None:
            fetched.append(number)
        return page(number, size)

    return fetch


def last_id(request):
    return re.findall(r'read_result\(id=\\"(\w+)', json.dumps(request))[-1]


def compactions(outcome):
    return [one for step in outcome.trace.steps for one in step.compactions]


async def test_a_large_result_is_stored_and_read_back(serving, model, queue):
    @tool
    def manual() -> str:
        """The manual."""
        return "é" * 30_000 + "The fuse is 3 A." + "z" * 10_000

    def reads(**arguments):
        return lambda request: [tool_call("read_result", id=last_id(request), **arguments)]

    agent = Agent(queue, system="Read.", tools=[manual])
    model.say([tool_call("manual")], reads(offset=29_990), reads(search="FUSE"), [tool_call("read_result", id="r1")])
    model.say("3 A.")
    async with serving(agent, codec=Salting()) as client:
        outcome = await (await client.start(agent, "Which fuse?")).outcome()
    start, more, found, wrong = model.prompts[1:]
    assert re.fullmatch(r'é+\n.* of 40,016 characters.*\nread_result\(id="r\w+", offset=\d+\)', start)
    assert more.startswith("é" * 10 + "The fuse is 3 A.z") and "The fuse is 3 A." in found and len(found) < 500
    assert wrong.startswith('Error: there is no stored result "r1"')
    assert [len(request["tools"]) for request in model.requests] == [1, 2, 2, 2, 2]
    assert len(outcome.trace.steps[0].calls[1].result) == 40_016


async def test_another_run_cannot_read_a_stored_result(serving, model, queue):
    agent = Agent(queue, system="Read.", tools=[fetching(40_000)])
    model.say([tool_call("fetch", number=1)], "Done.")
    async with serving(agent) as client:
        await (await client.start(agent, "Go")).outcome()
        model.say([tool_call("read_result", id=last_id(model.requests[-1]))], "Done.")
        await (await client.start(agent, "Go")).outcome()
    assert model.prompts[-1].startswith("Error: there is no stored result")


async def test_large_arguments_pass_and_huge_ones_go_back_to_the_model(run, model, queue):
    @tool
    def write(text: str) -> int:
        """Write a file."""
        return len(text)

    model.say([tool_call("write", text="a" * 10_000)], [tool_call("write", text="a" * 1_100_000)], "Done.")
    outcome = await run(Agent(queue, system="Write.", tools=[write]), "Go")
    assert outcome.result.text == "Done." and model.prompts[1] == "10000" and "max_argument_bytes" in model.prompts[2]


async def test_old_results_give_way_first_and_can_still_be_read(run, model, queue):
    model.say(*([tool_call("fetch", number=n)] for n in range(1, 7)))
    model.say(lambda request: [tool_call("read_result", id=last_id(request))], "Done.")
    outcome = await run(Agent(queue, system="Read.", tools=[fetching(4000)]), "The task", max_history_tokens=5000)
    compacted = compactions(outcome)[0]
    assert (compacted.cause, compacted.summarised) == (
        "limit",
        0,
    ) and compacted.tokens_after < compacted.tokens_before / 2
    assert not any(map(is_for_summary, model.requests)) and "x" * 3900 in model.prompts[-1]


@pytest.mark.slow
async def test_a_summary_keeps_the_task_and_the_effects_and_is_paid_once(serving, model, queue):
    agent = Agent(queue, system="Read.", tools=[fetching(500, fetched := [], side_effect=True)])
    reader = PageReader(12)
    model.always = windowed(model, 10**6, lambda request: reader(request) if len(fetched) < 12 else Raw("no", 400))
    async with serving(agent) as client:
        await (run := await client.start(agent, "The task", max_history_tokens=1200)).outcome()
        sent, model.always = len(model.requests), "Done."
        await replay(client, run)
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (outcome.result.text, fetched, len(model.requests)) == ("Done.", list(range(1, 13)), sent + 1)
    _, task, summary, *_ = model.requests[-1]["messages"]
    assert task["content"] == "The task" and summary["content"].startswith("What was done so far.")
    assert 'fetch({"number": 6})' in summary["content"] and model.requests[-1] == model.requests[-2]
    assert any(one.summarised for one in compactions(outcome)) and failed_checks(outcome.trace) == []


async def test_a_tool_call_in_place_of_a_summary_is_not_run_and_fails_no_check(run, model, queue):
    agent = Agent(queue, system="Read.", tools=[fetching(500, fetched := [], side_effect=True)])
    reader = PageReader(12)
    model.always = lambda request: [tool_call("fetch", number=99)] if is_for_summary(request) else reader(request)
    outcome = await run(agent, "The task", max_history_tokens=1200)
    assert any(map(is_for_summary, model.requests))
    assert (outcome.result.text, fetched, failed_checks(outcome.trace)) == ("Done.", list(range(1, 13)), [])


async def test_a_summary_keeps_the_effects_that_tools_and_sub_agents_had_inside(serving, model, queue):
    @tool(side_effect=True)
    def pay(bill: str) -> str:
        """Pay."""
        return "Paid."

    @tool
    async def settle(bill: str, ctx: Context) -> str:
        """Settle a bill, unless it is free."""
        if bill == "free":
            return "Nothing to pay."
        await (ctx.call(settle, bill="inner") if bill == "deep" else ctx.call(pay, bill=bill))
        if bill == "broken":
            raise ValueError("no receipt")
        return "Settled."

    @tool(side_effect=True)
    async def close(ctx: Context) -> str:
        """Close the account."""
        await ctx.call(pay, bill="last")
        raise NotApplied("it is in use")

    clerk, reader = Agent(f"{queue}_clerk", system="Pay.", tools=[pay]), PageReader(20)
    tools = [settle, close, clerk.as_tool(name="clerk"), fetching(500)]
    agent = Agent(queue, system="Read.", tools=tools, max_history_tokens=2000)
    model.say(*[[tool_call("settle", bill=bill)] for bill in ("plain", "free", "deep", "broken", "plain")])
    model.say([tool_call("clerk", text="Pay it")], [tool_call("pay", bill="other")], "It is paid.")
    model.say([tool_call("close")])
    model.always = windowed(model, 100_000, reader)
    async with serving(agent) as client:
        assert (await (await client.start(agent, "Go")).result()).status == "completed"
    (summary,) = [one["content"] for one in model.requests[-1]["messages"] if "and stand:" in (one["content"] or "")]
    assert summary.partition("and stand:\n")[2].splitlines() == [
        '- settle({"bill": "plain"}) → Settled.',
        '- settle({"bill": "deep"}) → Settled.',
        '- settle({"bill": "broken"}) failed after the tool pay',
        '- clerk({"text": "Pay it"}) → {"text": "It is paid."}',
        "- close({}) failed after the tool pay",
    ]


async def test_a_refusal_for_length_is_compacted_and_its_window_remembered(serving, model, queue):
    agent = Agent(queue, system="Read.", tools=[fetching(8000)])
    model.always = windowed(model, 8000, PageReader(6))
    async with serving(agent) as client:
        first, second = [await (await client.start(agent, "Go")).outcome() for _ in range(2)]
    assert (first.result.text, second.result.text, model.overflows) == ("Done.", "Done.", 1)
    assert compactions(first)[0].cause == "overflow" and failed_checks(first.trace) == []


async def test_a_task_that_cannot_fit_fails_and_leaves_the_conversation_usable(serving, model, queue):
    agent = Agent(queue, system="Read.")
    model.always = windowed(model, 2000, lambda request: "Hello.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        first, second = [await (await chat.send(text)).outcome() for text in ("word " * 5000, "Hi")]
    assert "maximum context length" in first.reason and second.result.text == "Hello."


@pytest.mark.slow
async def test_a_conversation_outgrows_a_small_model(serving, model, queue):
    agent = Agent(queue, system="Talk.")
    model.always = windowed(model, 4000, lambda request: "word " * 600)
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        outcomes = [await (await chat.send(f"Turn {n}")).outcome() for n in range(14)]
        assert len(await chat.messages()) == 28
    assert {one.status for one in outcomes} == {"completed"} and model.overflows == 1
    assert 2 <= sum(len(compactions(one)) for one in outcomes) <= 5


@pytest.mark.slow
async def test_old_files_give_way_when_there_are_too_many(serving, model, queue):
    def answer(request):
        is_refused = json.dumps(request).count("data:application/pdf") > 2
        return model.error(400, "You can't include more than 2 documents in a request.") if is_refused else "Seen."

    model.always, agent = answer, Agent(queue, system="Look.")
    files = [Attachment(pdf(n), "application/pdf") for n in range(1, 6)]
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        outcomes = [await (await chat.send({"text": "See", "attachments": [one]})).outcome() for one in files]
    assert {one.status for one in outcomes} == {"completed"} and times_in(model.requests[-1], files[-1].data)


@pytest.mark.slow
async def test_old_photos_are_not_sent_for_ever(serving, model, queue):
    model.always, agent = "Seen.", Agent(queue, system="Look.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        for seed in range(8):
            photo = Attachment(png(1000, seed), "image/png")
            assert len(photo.data) > 2_900_000
            assert (await (await chat.send({"text": "See", "attachments": [photo]})).outcome()).status == "completed"
            assert times_in(model.requests[-1], photo.data) == 1 and len(json.dumps(model.requests.pop())) < 20e6


@pytest.mark.slow
async def test_the_default_time_out_does_not_count_calls_and_a_chosen_one_does(run, model, queue, monkeypatch):
    def slowly(request):
        time.sleep(2.5)
        return "Done."

    model.always = slowly
    agent = one_action(lambda ctx: ctx.llm.chat("Go"), queue, supervision=Fail())
    assert "timed out" in (await run(agent, Ask(), action_timeout=1)).reason
    monkeypatch.setattr(Manifest, "has_default_timeout_for", lambda self, action: True)  # As if the default were 1 s.
    assert (await run(agent, Ask(), action_timeout=1)).status == "completed"


def declared(name, fetch):
    return Agent(name, system="Read.", tools=[fetch])


def with_body(name, fetch):
    async def body(ctx):
        await ctx.llm.chat("Begin")
        return (await ctx.llm.chat("Read", tools=[fetch])).text

    return one_action(body, name)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [declared, with_body])
async def test_a_loop_continues_as_new_and_its_retry_pays_for_nothing_again(serving, model, queue, monkeypatch, kind):
    continue_as_new_at(200, monkeypatch)
    agent, reader = kind(queue, fetching(700, fetched := [], side_effect=True)), PageReader(50)
    model.say(*["Begun."] * (kind is with_body))
    model.always = windowed(model, 10**6, lambda request: reader(request) if len(fetched) < 45 else Raw("no", 400))
    async with serving(agent, codec=Salting()) as client:
        failed = await (run := await client.start(agent, {"text": "Go"}, max_history_tokens=3000)).outcome()
        assert len(await executions(client, run)) >= 3
        await replay(client, run)
        model.always = windowed(model, 10**6, reader)
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (outcome.result.text, fetched, reader.repeats) == ("Done.", list(range(1, 51)), 0)
    assert sum(call.type == "tool_called" for call in failed.trace.steps[0].calls) == 45
    assert failed_checks(failed.trace) == failed_checks(outcome.trace) == []


@pytest.mark.slow
async def test_the_loops_of_a_list_continue_as_new_together(serving, model, queue, monkeypatch):
    continue_as_new_at(300, monkeypatch)
    agent, fetch, reader = Agent(queue), fetching(50), PageReader(30)

    @agent.action
    def split(ask: Ask) -> list[int]:
        return [1, 2]

    @agent.action(each=int)
    async def read(number: int, ctx: Context) -> str:
        return (await ctx.llm.chat(f"Book {number}", tools=[fetch])).text

    @agent.action
    def join(texts: list[str]) -> Report:
        return Report(text=" ".join(texts))

    agent.goal("read", Report)
    model.always = reader
    async with serving(agent) as client:
        outcome = await (run := await client.start(agent, Ask())).outcome()
        assert len(await executions(client, run)) >= 2
    assert (outcome.result.text, set(reader.asked.values()), failed_checks(outcome.trace)) == ("Done. Done.", {2}, [])


@pytest.mark.slow
async def test_steering_and_a_handoff_outlive_continuing_as_new(serving, model, queue, monkeypatch):
    continue_as_new_at(150, monkeypatch)
    other = Agent(f"{queue}-other", system="Other.", tools=[fetching(50)])
    agent, reader = Agent(queue, system="First.", tools=[handoff(other)]), PageReader(30)
    model.say([tool_call(f"transfer_to_{other.name}")])
    model.always, held = lambda request: held if reader.asked[29] else reader(request), Hold("Done.")
    async with serving(agent) as client:
        chat = client.conversation(agent, "c")
        run = await chat.send("Go")
        for number in range(25):
            await until(lambda number=number: number in reader.asked)
            await run.steer(f"Note {number}", id=str(number))
        await run.steer("Note 0", id="0")
        await until(held.reached.is_set)
        await run.steer("Late", id="late")
        held.released.set()
        assert failed_checks((await run.outcome()).trace) == [] and len(await executions(client, run)) >= 3
        await replay(client, run)
        for turn in await chat.runs():
            await turn.outcome()
    last = model.requests[-1]["messages"]
    assert [one["content"] for one in last if one["role"] == "user"] == [
        "Go",
        *(f"Note {n}" for n in range(25)),
        "Late",
    ]
    assert (last[0]["content"], reader.repeats) == ("Other.", 0)


async def test_a_retry_pays_nothing_again_for_an_error_that_the_model_got_over(serving, model, queue):
    tries = []

    @tool
    def fetch(number: int) -> str:
        """Fetch a page."""
        tries.append(number)
        assert len(tries) > 1
        return '{"$goalward_stored": ' + page(number, 20_000)

    model.say(*([tool_call("fetch", number=n)] for n in (1, 1, 2)), Raw("no", 400), "Done.")
    async with serving(agent := Agent(queue, system="Read.", tools=[fetch])) as client:
        await (run := await client.start(agent, "Go")).outcome()
        outcome = await (await client.retry(run.id, agent=agent)).outcome()
    assert (outcome.result.text, tries, len(model.requests)) == ("Done.", [1, 1, 2], 5)
    assert '{"$goalward_stored": page-2.' in model.prompts[-1]


@pytest.mark.slow
async def test_a_turn_that_compacts_its_own_loop_is_read_back_as_it_was_said(serving, model, queue, monkeypatch):
    continue_as_new_at(120, monkeypatch)
    agent = Agent(queue, system="Read.", tools=[fetching(600)], max_history_tokens=800)
    replies = iter([*([tool_call("fetch", f"c{n}", number=n)] for n in range(30)), "Read.", "Bye."])
    model.always = lambda request: "So far." if is_for_summary(request) else next(replies)
    async with serving(agent, codec=Salting()) as client:
        chat = client.conversation(agent, "c")
        outcome = await (run := await chat.send("Go")).outcome()
        await (await chat.send("Thanks")).outcome()
        first, _ = await chat.turns()
        assert len(await executions(client, run)) > 1
    assert sum(one.summarised > 0 for one in compactions(outcome)) > 1
    assert [one.text for one in first.messages if one.role == "tool"] == [page(n, 600) for n in range(30)]
    assert (first.messages[0].text, first.replies) == ("Go", first.messages[1:])
    assert (len(first.messages), first.messages[-1].text) == (62, "Read.")
    assert len(model.requests[-1]["messages"]) < 30
