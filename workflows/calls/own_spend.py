"""`ctx.spend`: money that an action or a tool has spent outside `ctx.llm`."""

from goalward.core.text.display import dollars
from goalward.protocol.calls import OwnSpend
from goalward.protocol.events import Spent
from goalward.protocol.failure import Failure
from goalward.protocol.keys import reuse_key

from ..state.run_state import RunState


def count_own_spend(run: RunState, report: OwnSpend) -> None:
    """Charge a report to the budget and record it, unless an earlier attempt or try at the step has made it.

    A tool that has returned is not run again, so only a body's reports are kept for a later try. Spend past the budget
    ends the run once the step ends or makes another call. What is under way is paid for, so it may finish.
    """
    step = run.open_steps.get(report.step)
    if step is None or (report.tool_call, report.key) in step.counted_spend:
        return
    step.counted_spend.add((report.tool_call, report.key))
    key = "" if report.tool_call else reuse_key(step.id, "spend", step.is_undo, report.key)
    if key in run.ledger.entries:
        return
    what = {"usd": report.usd, "what": report.what, "tool_call": report.tool_call and report.tool_call.split()[0]}
    event = Spent.model_validate({**run.reporter.stamp(), **step.where, **what, "reuse_key": key})
    run.budget.charge(event.spend)
    run.reporter.record_event(event)
    run.reporter.details.show_spend(run.budget.spend)
    limit, spent = run.budget.limit, run.budget.spend.charged
    if limit is not None and round(spent, 12) > limit:
        totals = f"budget {dollars(limit)}, spent {dollars(spent)}"
        message = f"{report.what} went over the budget; raise budget_usd ({totals})"
        step.ending = step.ending or Failure(kind="budget", message=message)
