"""Parallel steps, lists and waits together with a codec, patience, escalation, own hooks and a terminated run."""

import asyncio

import pytest

from goalward import Agent, Completed, Context, Escalate
from goalward.planning import plan
from support.codecs import Reversing
from support.gates import Gated, fails
from support.messages import Ask, Notes, Report
from support.model_server import Raw
from support.waiting import failed_checks, replay, steps, until


async def completed(client, run):
    outcome = await run.outcome()
    assert isinstance(outcome, Completed) and failed_checks(outcome.trace) == []
    await replay(client, run)
    return outcome


@pytest.mark.slow
async def test_large_items_and_a_large_message_pass_a_codec_and_a_retry(serving):
    agent, runs, broken = Agent("coded", max_parallel=2), [], [True]
    agent.wait(Notes, name="notes")(lambda: "Notes")
    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=c * 100_000) for c in "abc"])

    @agent.action(each=Ask, at_once=1)
    def work(ask: Ask, notes: Notes) -> Report:
        runs.append(ask.text[0])
        return Report(text=ask.text + notes.text) if not (broken and ask.text[0] == "c") else fails()

    agent.goal("done", list[Report])
    async with serving(agent, codec=Reversing()) as client:
        await (run := await client.start(agent)).send(Notes(text="n" * 300_000))
        assert (await run.outcome()).status == "stuck"
        broken.clear()
        outcome = await completed(client, await client.retry(run.id, agent=agent))
    assert [report.text for report in outcome.result] == [c * 100_000 + "n" * 300_000 for c in "abc"]
    assert runs == list("abcc")


@pytest.mark.slow
async def test_outage_is_outwaited_while_other_steps_go_on_and_finished_items_are_kept(serving, model, monkeypatch):
    monkeypatch.setattr("goalward.workflows.run.patience._FIRST_PAUSE", 0.2)
    gated, is_down, answered = Gated("slow"), [True], []

    def reply(request):
        prompt = request["messages"][-1]["content"]
        if is_down and prompt == "c":
            return Raw({"error": {"message": "overloaded"}}, 503, {"Retry-After": "0.01"})
        answered.append(prompt)
        return prompt.upper()

    model.always = reply
    gated.step("slow", "In -> Slow")
    gated.agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=c) for c in "abc"])

    @gated.agent.action(each=Ask)
    async def ask(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.llm.chat(ask.text)).text)

    join = gated.agent.action(name="join", inputs=[gated.type("Slow"), list[Notes]], output=Report)
    join(lambda _, notes: Report(text="".join(one.text for one in notes)))
    gated.agent.goal("done", Report)
    async with serving(gated.agent) as client:
        run = await client.start(gated.agent, {}, patience=600)

        async def is_delayed():
            return (await run.trace()).delay

        await until(is_delayed)
        is_down.clear()
        await until(lambda: len(answered) == 3)
        gated.finish("slow")
        outcome = await completed(client, run)
    assert (outcome.result.text, sorted(answered), gated.runs["slow"]) == ("ABC", list("abc"), 1)


@pytest.mark.parametrize(("choice", "instead"), [("retry", "b"), ("replan", "other_b")])
async def test_step_that_fails_early_is_escalated_while_an_earlier_one_runs(serving, model, choice, instead):
    gated = Gated("a")
    model.say({"choice": choice, "reason": "I judge so"})
    gated.step("a", "In -> A")
    gated.step("b", "In -> B", lambda _: gated.runs["b"] == 1 and fails(), supervision=Escalate())
    gated.step("other_b", "In -> B", cost=5)
    gated.step("join", "A B -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until(f"{instead} ended")
        gated.finish("a")
        assert steps(await completed(client, run)) == ["a", "b!", instead, "join"]


@pytest.mark.parametrize(
    "hook",
    [{"planner": plan}, {"beliefs": lambda mailbox: {"ready": len(mailbox.messages()) > 1}}],
    ids=["planner", "beliefs"],
)
async def test_steps_overlap_with_an_own_planner_or_beliefs(serving, hook):
    gated = Gated("a", **hook)
    gated.step("a", "In -> A")
    gated.step("b", "In -> B Odd", lambda _: "Odd")
    gated.step("mend", "Odd -> B")
    gated.step("join", "A B -> Out")
    async with serving(agent := gated.goal("Out")) as client:
        run = await client.start(agent, {})
        await gated.until("a started", "b ended")
        gated.finish("a")
        assert (await completed(client, run)).result.text == "join(a(),mend(b()))"
    assert set(gated.runs.values()) == {1}


async def test_retry_of_a_terminated_list_sends_the_cut_off_items_again_with_their_keys(serving):
    agent, keys, is_open = Agent("terminated"), [], []

    @agent.action(each=Ask, at_once=2, side_effect=True, establishes=["paid"])
    async def pay(ask: Ask, ctx: Context) -> None:
        keys.append((ask.text, ctx.idempotency_key))
        while ask.text != "a" and not is_open:
            await asyncio.sleep(0.01)

    agent.goal("done", requires=["paid"])
    async with serving(agent) as client:
        run = await client.start(agent, [Ask(text=text) for text in "abcd"])
        await until(lambda: len(keys) == 3)
        await run._handle.terminate()
        is_open.append(True)
        await completed(client, await client.retry(run.id))
    assert sorted(text for text, _ in keys) == list("abbccd") and len(set(keys)) == 4
