"""A sub-agent, as a child workflow."""

import contextlib
import json
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError
from temporalio.exceptions import FailureError as TemporalFailure

from goalward.records.base import pack, raw_json, unpack
from goalward.records.calls import RunAgent
from goalward.records.events import SubRunEnded, SubRunStarted
from goalward.records.failure import ENDS_RUN, FailureError, failed
from goalward.records.result import Result
from goalward.records.resume_state import ResumeState as Carry
from goalward.records.status import OPEN_STATES, Status
from goalward.text.display import one_line

from .limits import MAX_DEPTH
from .scope import Scope
from .state import RunState


async def run_agent(run: RunState, scope: Scope, step: int, root: str, request: RunAgent, peers: int) -> Any:
    if run.carry.depth >= MAX_DEPTH:
        raise failed("limit", f"sub-agents nest at most {MAX_DEPTH} deep, and {request.agent} would go deeper")
    reporter = run.reporter
    prices = {name: price.model_dump() for name, price in run.manifest.options.prices.items()}
    options = {"prices": prices, **request.options} if prices else request.options
    async with run.budget.share(scope, peers) as allowance:
        scope.check()
        child = f"{request.agent}-{root[:12]}"
        while True:
            carry = Carry(root=root, depth=run.carry.depth + 1, allowance_usd=allowance, undone=reporter.status.undone)
            run.sub_runs[child] = Status(agent=request.agent)
            try:
                handle = await workflow.start_child_workflow(
                    request.agent,
                    args=[raw_json(json.dumps(request.input)), raw_json(json.dumps(options)), pack(carry)],
                    id=child,
                    result_type=RawValue,
                    parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
                )
                break
            except WorkflowAlreadyStartedError:
                del run.sub_runs[child]
                await _retire(scope, child)
        execution = handle.first_execution_run_id or ""
        reporter.note(
            SubRunStarted(**reporter.stamp(), step=step, agent=request.agent, sub_run=child, execution=execution)
        )
        try:
            await scope.until(handle.done)
        except FailureError:
            handle.cancel()
            await workflow.wait_condition(handle.done)  # It may have effects to undo, and it has a bill.
        status = run.sub_runs.pop(child)
        run.desk.sub_run_waits(child, False)
        value, error = None, None
        try:
            result = unpack(Result, handle.result())
            value = (result.result_type, result.result)
        except ChildWorkflowError as ended:
            error = status.reason or f"{request.agent}: {one_line(str(ended.cause))}"
        reporter.note(SubRunEnded(**reporter.stamp(), step=step, sub_run=child, error=error, spend=status.spend))
    if error is None:
        return value
    # One that was terminated has undone nothing, and could not say what it had done.
    cause = "unknown_outcome" if status.unsettled or status.state in OPEN_STATES else status.cause
    raise failed(cause if cause in ENDS_RUN else "error", f"the sub-run {child} ended: {error}")


async def _retire(scope: Scope, child: str) -> None:
    """A reset left it open. It must undo its effects and report that before its successor uses the same keys."""
    orphan, pause = workflow.get_external_workflow_handle(child), 0.2
    with contextlib.suppress(TemporalFailure):
        await orphan.cancel()
        while True:
            await workflow.sleep(pause, summary="Waiting for the earlier sub-run to stop")
            scope.check()
            await orphan.signal("still_open")  # This fails once it has closed.
            pause = min(pause * 2, 30)
