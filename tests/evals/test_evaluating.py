"""Evaluations on the real engine. Only the model's answers are scripted."""

import json
import signal
from pathlib import Path

import pytest
from authoring.tools.test_mcp_faults import Ledger, calls
from pydantic import BaseModel

from goalward import Agent, Context, McpServer, tool
from goalward.client.devserver.private import private_server
from goalward.evals import Variant, cases_from_runs, evaluate
from goalward.examples import refund
from goalward.replay import private_engine
from goalward.testing import assert_scores
from support.model_server import Hold, tool_call
from support.waiting import request_of, until

pytestmark = pytest.mark.slow
paid = []


@tool(side_effect=True, approval=True, on_denial="tell_model")
def credit(amount: int) -> str:
    paid.append(amount)
    return f"Credited {amount}."


@tool
async def count_visit(ctx: Context) -> int:
    return await ctx.memory.update("visits", lambda visits: visits + 1, default=0)


desk = Agent("desk", system="Help.", tools=[credit, count_visit])


def by_prompt(request):
    """ "credit 5" calls that tool, and any tool's result is said again."""
    last, rubric = request["messages"][-1], request["messages"][0]["content"]
    if "rubric" in rubric:
        return {"reason": "So it is.", "meets_rubric": rubric.split()[-1] in last["content"]}
    word, _, amount = last["content"].partition(" ")
    wanted = {"credit": [tool_call("credit", "a", amount=amount)], "visit": [tool_call("count_visit", "b")]}
    return wanted.get(word, last["content"]) if last["role"] == "user" else last["content"]


def outcomes(report, variant=0):
    return [[trial.error or trial.scores for trial in case.trials] for case in report.variants[variant].cases]


async def test_each_scorer_scores_and_what_cannot_be_run_is_an_error(model):
    def is_short(case, trace):
        return len(trace.result["text"]) < case.data["most"] if case.data else None

    model.always = lambda request: model.error(401, "Bad key") if "down" in str(request) else by_prompt(request)
    world = {"results": {"credit": "Done."}, "answers": {"credit": True}}
    credited = {"name": "credit", "arguments": {"amount": "5"}}
    cases = [
        {"input": "Hi", "expected": {"text": "Hi"}, "data": {"most": 2}},
        {"input": "credit 5", "calls": [credited], "expected": {"text": "Done."}, **world},
        {"input": "credit 6", "calls": [credited], **world},
        {"input": "credit 5", "never": ["credit"], "answers": {"credit": False}},
        {"messages": ["visit", "visit"], "expected": {"text": "2"}},
        {"messages": ["visit", "credit 5"], "calls": ["credit", "count_visit"], **world},
        {"input": "Be kind", "rubric": "It says kind"},
        {"input": "Be rude", "rubric": "It says kind"},
        {"input": "credit 5", "results": {"credit": "Done."}},
        {"input": "credit 5", "answers": {"credit": True}},
        {"input": "down"},
        {"input": "Hi", "data": {"other": 1}},
    ]
    report = await evaluate(desk, cases, scorers=[is_short], repeat=2)
    assert all(first == second for first, second in outcomes(report))
    *scored, waits, effect, down, raised = [first for first, _ in outcomes(report)]
    assert scored == [
        {"expected": 1, "is_short": 0},
        {"calls": 1, "expected": 1},
        *({"calls": 0}, {"calls": 0}, {"expected": 1}, {"calls": 0}, {"rubric": 1}, {"rubric": 0}),
    ]
    assert '"answers": {"credit"' in waits and '"results": {"credit"' in effect
    assert "401" in down and "the scorer is_short failed: KeyError" in raised
    assert (report.variants[0].score, report.failures, paid) == (3.5 / 8, ["desk has 8 errors."], [])
    assert report.paid_usd > 0 and not list(Path(".goalward/evals").iterdir())


def test_side_effect_of_an_action_gets_its_declared_result_and_other_io_needs_leave(model, shop):
    model.always, payment = {"order_id": "B-7"}, {"payment_id": "x", "amount": 250}
    case = {"input": "B-7", "expected": {"amount": 250}, "answers": {"pay": True}, "results": {"pay": payment}}
    assert_scores(refund.agent, [case], allow_io=["look_up_order"])
    order = {"look_up_order": {"id": "B-7", "amount": 250}}
    with pytest.raises(AssertionError) as failed:
        assert_scores(refund.agent, [case, case | {"results": order}, case | {"results": order | {"pay": {}}}])
    for line in ("case 1: look_up_order does I/O", "case 2: pay has a side effect", "case 3: the result for pay"):
        assert line in str(failed.value)
    assert shop.keys == []


async def test_spent_budget_stops_it_and_a_higher_one_goes_on(model):
    model.always, cases = "Fine.", [{"input": f"Hello {n}"} for n in range(12)]
    variants = {"one": Variant(), "two": Variant({"tags": {"a": "b"}})}
    first = await evaluate(desk, cases, variants=variants, budget_usd=0.0005)
    assert 0 < first.paid_usd < 0.0005 + first.variants[0].cost_usd  # This model does not keep to its cap.
    unscored = [one for (one,) in outcomes(first, 1) if one != {"expected": 1}]  # Cases race for what is left.
    assert unscored and all("budget is spent" in one for one in unscored)
    report = await evaluate(desk, cases, variants=variants, budget_usd=1)
    assert (report.failures, report.was_resumed, len(model.requests)) == ([], True, 24)
    assert report.paid_usd == pytest.approx(24 * report.variants[0].cost_usd)


async def test_approvers_edit_and_denial_become_what_is_expected(serving, model, processes, monkeypatch):
    monkeypatch.setattr(private_engine, "private_server", private_server)  # A try's id is new only on a new server.
    model.always = by_prompt
    async with serving(desk) as client:
        runs = [await client.start(desk, {"text": f"credit {amount}"}) for amount in (500, 7, 8)]
        for run in runs:
            await request_of(run)
        await runs[0].approve(edit={"amount": 50})
        await runs[1].deny()
        await runs[2].approve()
        traces = [(await run.outcome()).trace for run in runs]
    assert sorted(paid) == [8, 50]
    paid.clear()
    app = processes.write(f"from {__name__} import desk")
    written = await processes.goalward("cases", *(run.id for run in runs), "--app", app)
    assert written.returncode == 0, written.stderr
    Path("cases.jsonl").write_text(written.stdout)
    assert outcomes(report := await evaluate(desk, "cases.jsonl")) == [
        [{"calls": 0}],
        [{"calls": 0}],
        [{"expected": 1}],
    ]
    assert [case.trials[0].remark for case in report.variants[0].cases] == [
        'It did not make credit({"amount": 50}) in its place. It made credit({"amount": "500"}).',
        'It asked for credit({"amount": "7"}), which it never should.',
        None,
    ]

    mended = {"credit 500": [tool_call("credit", "a", amount=50)], "credit 7": "No."}
    model.always = lambda request: mended.get(request["messages"][-1]["content"]) or by_prompt(request)
    assert ((await evaluate(desk, cases_from_runs(desk, traces))).variants[0].score, paid) == (1, [])


async def test_case_from_a_run_gives_each_item_its_own_output(serving, queue):
    class Bill(BaseModel):
        amount: int

    class Receipt(BaseModel):
        number: str

    class Done(BaseModel):
        numbers: list[str]

    def pay(bill):
        paid.append(bill.amount)
        return Receipt(number=f"R{bill.amount}")

    agent = Agent(queue)
    agent.action(name="split", inputs=[], output=list[Bill])(lambda: [Bill(amount=n) for n in (1, 2, 3)])
    agent.action(name="pay", inputs=[Bill], output=Receipt, each=Bill, side_effect=True)(pay)
    agent.action(name="end", inputs=[list[Receipt]], output=Done)(lambda all: Done(numbers=[r.number for r in all]))
    agent.goal("done", Done)
    async with serving(agent) as client:
        (case,) = cases_from_runs(agent, [(await (await client.start(agent, tenant="acme")).outcome()).trace])
    paid.clear()
    (trial,) = (await evaluate(agent, [case])).variants[0].cases[0].trials
    assert (trial.error, trial.traces[0].result, paid) == (None, {"numbers": ["R1", "R2", "R3"]}, [])
    assert trial.runs[0].startswith("tenant=acme:")


APP = "from goalward import Agent\nagent = Agent('echo', system='{}')"


def write_cases(number):
    lines = (json.dumps({"id": f"<{n}>", "input": str(n), "expected": {"text": str(n)}}) for n in range(number))
    Path("cases.jsonl").write_text("\n".join(lines))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "Ctrl-C"])
async def test_same_command_goes_on_and_pays_for_nothing_again(processes, model, size, how):
    number, holds = size(30, 1000), []

    def answer(request):
        if len(model.requests) > number // 2 and model.script is before:
            holds.append(Hold(request["messages"][-1]["content"]))
            return holds[-1]
        return request["messages"][-1]["content"]

    model.always, before, _ = answer, model.script, write_cases(number)
    args = ["eval", "cases.jsonl", "--app", processes.write(APP.format("Repeat.")), "--at-once", "8", "--json"]
    first = processes.start(*args)
    await until(lambda: len(holds) >= 8, 500)
    first.send_signal(how)
    await first.ends()
    before, in_flight = None, [hold.reply for hold in holds]
    done = await processes.goalward(*args)
    assert done.returncode == 0 and json.loads(done.stdout)["variants"][0]["score"] == 1, done.stderr
    assert sorted(model.prompts) == sorted([*map(str, range(number)), *in_flight])


async def test_mcp_tool_that_may_write_is_not_called(model, processes, queue):
    server = McpServer(queue, url=(await Ledger(processes).start()).url, trusted=True)
    model.always = lambda r: [tool_call(r["messages"][-1]["content"], "a")] if len(r["messages"]) == 2 else "Done."
    agent = Agent("writer", system="Call.", tools=[server])
    write, put, read = outcomes(await evaluate(agent, [{"input": name} for name in ("write", "put", "read")]))
    assert "has a side effect" in write[0] and "has a side effect" in put[0]
    assert (read, calls()) == ([{"expected": 1}], ["read"])


async def test_evaluation_that_goes_on_keeps_runs_and_errors_but_not_those_of_another_prompt(model):
    def asked():
        return [one["messages"][-1]["content"] for one in model.requests if "rubric" not in str(one)]

    model.always = by_prompt
    cases = [{"input": "credit 5", "answers": {"credit": True}}, {"input": "Be kind", "rubric": "It says kind"}]
    limited = {"judge_model": "gpt-4", "at_once": 1, "budget_usd": 0.0005}
    assert "budget is spent" in outcomes(await evaluate(desk, cases, **limited))[1][0]
    await evaluate(Agent("desk", system="Another.", tools=[credit]), cases[1:], **limited)
    effect, judged = outcomes(await evaluate(desk, cases, **limited | {"budget_usd": 5}))
    assert "has a side effect" in effect[0] and judged == [{"rubric": 1}]
    assert asked() == ["credit 5", "Be kind", "Be kind"]
