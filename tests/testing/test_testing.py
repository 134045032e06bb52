"""`goalward.testing`, as a user would write with it."""

import sqlite3

import pytest

from goalward import Agent, Completed, Failed, GoalwardError, Stuck, tool
from goalward.examples import assistant, invoice, resilient, star_news, support
from goalward.testing import TIME_OUT, ScriptedModel, call
from support.messages import Ask, one_action


def test_scripted_model_needs_no_key(run_agent):
    model = ScriptedModel(star_news.StarFacts(facts=["red"]), lambda request: request.messages[-1].text.upper())
    outcome = run_agent(star_news.agent, {"name": "Vega"}, model=model)
    assert outcome.result.text.endswith("['RED']") and "Vega" in model.requests[0].messages[0].text


def test_action_fails_on_purpose_for_one_run_only(run_agent):
    outcome = run_agent(resilient.agent, {"url": "http://127.0.0.1:1"}, fail={"fetch_live": TimeoutError("slow")})
    assert (outcome.result.source, outcome.trace.steps[0].error) == ("cache", "TimeoutError: slow")
    assert resilient.agent.actions["fetch_live"].function is resilient.fetch_live
    with pytest.raises(GoalwardError, match='Did you mean "fetch_live"'):
        run_agent(resilient.agent, fail={"fetch": OSError()})


async def test_script_answers_for_every_named_model_and_calls_tools(run_agent):
    model = ScriptedModel(call(assistant.calculate, expression="2 + 2"), "Four.")
    assert run_agent(assistant.agent, {"task": "anything"}, model=model).result.text == "Four."
    assert model.requests[1].messages[-1].text == "4"


def test_script_that_runs_out_says_so(run_agent):
    outcome = run_agent(star_news.agent, {"name": "Vega"})
    assert isinstance(outcome, Stuck) and "the script has no reply for request 1" in outcome.reason


@pytest.mark.parametrize(("answers", "ending"), [({"work": True}, Completed), ({"work": False}, Failed), ({}, Failed)])
def test_approvals_are_answered_and_never_hang(run_agent, answers, ending):
    async def body(ctx): ...

    assert type(run_agent(one_action(body, action={"approval": True}), Ask(), answers=answers)) is ending


def test_answer_for_a_misspelt_name_is_refused(run_agent):
    async def body(ctx): ...

    with pytest.raises(
        GoalwardError, match=r'names "wrok", which never waits for a person or a message\. Did you mean "work"'
    ):
        run_agent(one_action(body, action={"approval": True}), Ask(), answers={"wrok": False})


@tool(outbound=True)
def open_link() -> str:
    return "Opened."


def test_approvals_that_only_untrusted_text_calls_for_are_answered(run_agent):
    async def body(ctx):
        await ctx.memory.save("page", await ctx.call(open_link))

    agent = one_action(body, action={"outbound": True}, untrusted_input=True)
    outcome = run_agent(agent, Ask(), answers={"work": True, "open_link": True, "ctx.memory": True})
    assert isinstance(outcome, Completed)
    assert [asked.request.name for asked in outcome.trace.requests] == ["work", "open_link", "ctx.memory"]


INVOICE, PAYMENT = {"number": "7", "amount": 250}, invoice.Payment(reference="p-1", amount=250)


def test_three_days_of_waits_and_sleeps_take_no_time(run_agent):
    outcome = run_agent(invoice.agent, INVOICE, answers={"payment": TIME_OUT, "late_payment": iter([PAYMENT])})
    assert [asked.answer.verdict for asked in outcome.trace.requests] == ["timed out", "answered"]
    outcome = run_agent(one_action(lambda ctx: ctx.sleep(86400)), Ask())
    assert isinstance(outcome, Completed) and "work sleeps until" in outcome.trace.delays[0].reason


def test_wait_that_could_never_end_and_message_that_does_not_fit_fail_the_test(run_agent):
    agent = Agent("endless")
    agent.wait(Ask, name="ask")(lambda: "Anything")
    agent.goal("done", Ask)
    assert run_agent(agent, messages=[Ask(text="early")]).result.text == "early"
    with pytest.raises(GoalwardError, match="ask has no time-out, so it would wait for ever"):
        run_agent(agent)
    with pytest.raises(GoalwardError, match="dropped the test's Payment: no wait takes it"):
        run_agent(agent, messages=[PAYMENT])


def test_conversation_in_a_few_lines(run_agent):
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.executescript(support.TABLES).connection.row_factory = sqlite3.Row
    model = ScriptedModel("Hello!", call(support.refund, order="A-1", amount=250), "I have refunded $100.")
    chat = run_agent.conversation(support.agent, model=model, deps=db, tags={"customer": "ada"})
    assert chat.send("Hi").result.text == "Hello!"
    assert chat.send("My lamp is broken", answers={"refund": {"amount": 100}}).result.text == "I have refunded $100."
    assert [message.role for message in chat.messages()] == [
        "user",
        "assistant",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert db.execute("SELECT amount FROM refunds").fetchone()[0] == 100 and len(model.requests[1].messages) == 4
