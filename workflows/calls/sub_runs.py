"""A sub-agent, as a child workflow."""

import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError
from temporalio.exceptions import FailureError as TemporalFailure

from goalward.derived.keys import reuse_key
from goalward.derived.span_ids import step_span
from goalward.derived.standing_steps import effects_of_sub_run
from goalward.limits import MAX_DEPTH
from goalward.records.base import pack, raw_json, unpack
from goalward.records.calls import STILL_OPEN_SIGNAL, TURN_SIGNAL, RunAgent
from goalward.records.effects import KeptCall
from goalward.records.events import SubRunEnded, SubRunStarted
from goalward.records.failure import ENDS_RUN, FailureError, failed
from goalward.records.result import Result
from goalward.records.resume_state import ResumeState
from goalward.records.status import OPEN_STATES, Status, SubRunStatus
from goalward.text.display import one_line

from ..capacity import weight
from ..scope import Scope
from ..state.budget import FEW_PEERS
from ..state.run_state import RunState
from ..state.step_state import StepState
from .effect_notes import note, prepare_effect
from .turns import has_turn

_MOST_EARLY = 64
_PART_OF_BUDGET_BESIDE_STEPS = 7 / 8
"""A sub-run can wait for days, so it must leave something for the steps that run beside it."""


async def run_agent(run: RunState, step: StepState, root: str, request: RunAgent, peers: int) -> Any:
    """Return the type and data of a sub-agent's goal message, or raise FailureError.

    If the sub-run completed in an earlier try at this step, it does not run again.
    """
    if run.resumed.depth >= MAX_DEPTH:
        raise failed("limit", f"sub-agents nest at most {MAX_DEPTH} deep, and {request.agent} would go deeper")
    key = reuse_key(step.key, root)
    if not (finished := run.kept_calls.take(key)):
        # This key only stands for the sub-run in the notes. Its own keys come from `root`.
        noted_as = await prepare_effect(run, step, root) if request.has_side_effects else None
        try:
            finished = KeptCall(key=key, value=await _run_to_end(run, step, root, request, peers))
        except FailureError as error:
            if noted_as and error.failure.kind == "error":
                step.failed_effects[root] = error.failure
                if run.key_within(step, root) not in run.effects.done:
                    await note(run, step, "declined", noted_as)
            raise
    step.finished_calls.append(finished)
    return finished.value


async def _run_to_end(run: RunState, step: StepState, root: str, request: RunAgent, peers: int) -> Any:
    """Start the child with a share of the budget, wait until it has closed, and take over its spend and effects."""
    reporter, child = run.reporter, f"{request.agent}-{root[:12]}"
    part = _PART_OF_BUDGET_BESIDE_STEPS if run.manifest.options.max_parallel > 1 else 1

    def awaits_others() -> bool:
        return child in run.delayed_sub_runs and not has_turn(run, step)

    # A sub-run that outgrows its share ends the whole run, and cannot ask again as a model call can.
    async with (
        _limit_early_sub_runs(run, step),
        run.budget.share(
            step.scope, min(peers, FEW_PEERS), _own_budget(request), part=part, awaits_others=awaits_others
        ) as allowance,
        run.capacity.room_for_result(step.scope, step.is_undo),
    ):
        with step.working():
            handle, awaits_turn = await _start(run, step, child, root, request, allowance)
        where: dict[str, Any] = {**step.where, "sub_run": child}
        execution = handle.first_execution_run_id or ""
        reporter.record_event(SubRunStarted(**reporter.stamp(), **where, agent=request.agent, execution=execution))
        try:
            if awaits_turn:
                await _pass_turn_on(run, step, handle)
            await step.scope.until(handle.done)
        except FailureError:
            handle.cancel()
            await workflow.wait_condition(handle.done)  # It may have effects to undo, and it has a bill.
        status = step.sub_runs.pop(child)
        _note_status(run, child, None)
        reporter.show_sub_run_request(child, None)
        run.budget.charge(status.spend)
        reporter.details.show_spend(run.budget.spend)
        value, error = None, None
        try:
            result = unpack(Result, handle.result())
            value = (result.result_type, result.result)
        except ChildWorkflowError as ending:
            error = status.reason or f"{request.agent}: {one_line(str(ending.cause))}"
        effect_key = run.key_within(step, root)
        if status.standing:
            run.effects.done[effect_key] = effects_of_sub_run(child, status.standing)
        for_retry: dict[str, Any] = {"effect_key": effect_key, "reuse_key": reuse_key(step.key, root)}
        ended = SubRunEnded(
            **reporter.stamp(), **where, **for_retry, error=error, spend=status.spend, standing=status.standing
        )
        reporter.record_event(ended)
    if error is None:
        return value
    # One that was terminated has undone nothing, and could not say what it had done.
    is_unknown = status.unsettled or status.state in OPEN_STATES
    cause = "unknown_outcome" if is_unknown else None if status.spares_parent else status.cause
    raise failed(cause if cause in ENDS_RUN else "error", f"the sub-run {child} ended: {error}")


def note_sub_run_status(run: RunState, report: SubRunStatus) -> None:
    """Take in the signal that a sub-run sends when what it waits for changes, when it is delayed, and when it ends."""
    for step in run.open_steps.values():
        if report.run in step.sub_runs:
            step.sub_runs[report.run] = report.status
            _note_status(run, report.run, report.status)
            run.reporter.show_sub_run_request(report.run, report.asked)


def _note_status(run: RunState, child: str, status: Status | None) -> None:
    """Note whether a sub-run waits or is delayed. None means that it has ended."""
    run.requests.set_sub_run_waiting(child, bool(status and status.state == "waiting"))
    (run.delayed_sub_runs.add if status and status.delay else run.delayed_sub_runs.discard)(child)
    if run.resumed.depth:  # Its own parent must know too, or an action there would time out.
        run.reporter.set_delay(f"sub-run {child}", status.delay if status else None)


@contextlib.asynccontextmanager
async def _limit_early_sub_runs(run: RunState, step: StepState) -> AsyncIterator[None]:
    """Keep sub-runs that may have to wait for earlier steps from taking all the room that those steps' calls need."""
    await step.scope.until(lambda: has_turn(run, step) or run.early_sub_runs < _MOST_EARLY)
    is_early = not has_turn(run, step)
    run.early_sub_runs += is_early
    try:
        yield
    finally:
        run.early_sub_runs -= is_early


async def _pass_turn_on(run: RunState, step: StepState, child: workflow.ChildWorkflowHandle[Any, Any]) -> None:
    """Tell a sub-run that started early when it may have side effects, unless it ends first."""
    await step.scope.until(lambda: child.done() or has_turn(run, step))
    if not child.done():
        step.turn.is_used = True
        with contextlib.suppress(TemporalFailure):  # It has just ended.
            await child.signal(TURN_SIGNAL)


async def _start(
    run: RunState, step: StepState, child: str, root: str, request: RunAgent, allowance: float | None
) -> tuple[workflow.ChildWorkflowHandle[Any, Any], bool]:
    """Start the child, and return its handle and whether it must be told when its turn comes."""
    prices = {name: price.model_dump() for name, price in run.manifest.options.prices.items()}
    options = {"prices": prices, **request.options} if prices else request.options
    if (tags := run.manifest.options.tags) and isinstance(own := options.get("tags", {}), dict):
        options = {**options, "tags": tags | own}
    while True:
        notes = tuple(one for one in run.effects.notes() if child in one.sub_runs)
        noted = [(one.key, one.sub_runs, one.by, one.result, one.failure and one.failure.message) * 2 for one in notes]
        await run.capacity.pace(weight(request.input, options, sorted(run.undos.undone_keys()), noted))
        step.scope.check()
        step.turn.is_used |= has_turn(run, step)
        state = ResumeState(
            awaits_turn=not has_turn(run, step),
            root=root,
            depth=run.resumed.depth + 1,
            allowance_usd=allowance,
            undone=run.undos.records(),
            effect_notes=notes,
            ancestors=(*run.resumed.ancestors, run.reporter.run),
            patience=run.manifest.options.patience,
            given_deps=run.resumed.given_deps,
            unchecked_id=run.manifest.unchecked_id or run.resumed.unchecked_id,
            traceparent=step_span(run.manifest.span, **step.where) if run.manifest.span else run.resumed.traceparent,
        )
        step.sub_runs[child] = Status(agent=request.agent)
        try:
            handle = await workflow.start_child_workflow(
                request.agent,
                args=[raw_json(json.dumps(request.input)), raw_json(json.dumps(options)), pack(state)],
                id=child,
                result_type=RawValue,
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            )
            return handle, state.awaits_turn
        except WorkflowAlreadyStartedError:
            del step.sub_runs[child]
            _note_status(run, child, None)
            await _cancel_orphan(step.scope, child)


async def _cancel_orphan(scope: Scope, child: str) -> None:
    """Cancel the child that a reset orphaned, and wait until it has closed.

    It must undo its effects, and report that, before its successor uses the same keys.
    """
    orphan, pause = workflow.get_external_workflow_handle(child), 0.2
    with contextlib.suppress(TemporalFailure):
        await orphan.cancel()
        while True:
            await workflow.sleep(pause, summary="Waiting for the earlier sub-run to stop")
            scope.check()
            await orphan.signal(STILL_OPEN_SIGNAL)  # This fails once it has closed.
            pause = min(pause * 2, 30)


def _own_budget(request: RunAgent) -> float | None:
    """Return the `budget_usd` that `ctx.run` was given. The sub-run itself refuses one that is no amount."""
    budget = request.options.get("budget_usd")
    return float(budget) if isinstance(budget, int | float) and budget >= 0 else None
