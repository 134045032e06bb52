"""One sub-run as a child workflow, from its start to its end."""

import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError
from temporalio.exceptions import FailureError as TemporalFailure

from goalward._sdk.child_cancel import cancel_and_wait
from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.core.limits import INLINE_BYTES
from goalward.core.text.display import one_line
from goalward.ledger.effects import key_to_send, summarised
from goalward.ledger.endings import sub_run_failure
from goalward.ledger.facts import SubRunBegan, SubRunReturned
from goalward.ledger.sub_runs import start_of
from goalward.protocol.calls import CLEARANCE_SIGNAL, STILL_OPEN_SIGNAL, RunAgent
from goalward.protocol.checkpoint import Checkpoint, OpenSubRun, Origin, checkpoint_of, pack_checkpoint
from goalward.protocol.events import SubRunEnded, SubRunStarted
from goalward.protocol.failure import NOT_NEEDED, STOPPED, FailureError
from goalward.protocol.ledger_entries import Entry, Outcome
from goalward.protocol.record import raw_json, unpack
from goalward.protocol.result import Result
from goalward.protocol.span_ids import step_span
from goalward.protocol.status import Status, SubRunStatus
from goalward.protocol.steering import STOP_SIGNAL
from goalward.protocol.tenants import prefix_of, priority_of, tenant_of

from ..capacity import weight
from ..scope import Scope
from ..state.budget import FEW_PEERS
from ..state.frame import Frame
from ..state.run_state import RunState
from .changed_call_check import check_for_changed_call, earlier_effects
from .clearance import ask_for_clearance, is_cleared
from .default_budget import wait_for_end
from .effect_notes import note, note_on, note_on_callers, remember

_MOST_EARLY = 64
_PART_OF_BUDGET_BESIDE_STEPS = 7 / 8
"""A sub-run can wait for days, so it must leave something for the steps that run beside it."""

_Handle = workflow.ChildWorkflowHandle[Any, Any]


@dataclass
class ChildRun:
    """Starts the child with a share of the budget, waits until it has closed, and takes over its spend and effects."""

    run: RunState
    frame: Frame
    entry: Entry
    request: RunAgent
    must_check: bool = False
    """Whether it may still turn out to be a changed call, by a tool's side effect."""
    resumed: OpenSubRun | None = None
    same: Entry | None = None
    """Set if it was stopped before its first side effect, since it repeats this earlier sub-run."""
    _is_held_back: bool = False

    @property
    def id(self) -> str:
        return f"{prefix_of(tenant_of(self.run.reporter.run))}{self.request.agent}-{self.entry.key[:12]}"

    async def run_to_end(self, peers: int) -> Outcome:
        """Return an outcome with the type and data of the sub-run's goal message, or raise FailureError."""
        run, frame = self.run, self.frame
        if not (self.resumed or frame.is_undo):
            run.budget.check_default()
        # One that has begun must be started again even if the run is ending, so that it can undo its effects.
        scope = Scope() if self.resumed else frame.scope
        wanted = self.resumed.allowance_usd if self.resumed else _own_budget(self.request)
        part = _PART_OF_BUDGET_BESIDE_STEPS if run.manifest.options.max_parallel > 1 else 1

        def awaits_others() -> bool:
            return self.id in run.delayed_sub_runs and (self._is_held_back or not is_cleared(run, frame))

        # A sub-run that outgrows its share ends the whole run, and cannot ask again as a model call can.
        async with (
            self._among_early_ones(scope),
            run.budget.share(scope, min(peers, FEW_PEERS), wanted, part=part, awaits_others=awaits_others) as allowance,
            run.capacity.room_for_result(scope, frame.is_undo or self.resumed is not None, bool(frame.tool_call)),
        ):
            with frame.working():
                handle = await self._start(scope, allowance)
            try:
                if self._is_held_back:
                    await self._let_go(handle)
                await wait_for_end(run, frame, handle)
            except FailureError:
                await self._end_early(handle)  # It may have effects to undo, and it has a bill.
            status, value, error = self._take_ending(handle)
        if status.state == "stopped":  # Taken for a failure, it would have the run plan around it, or undo.
            run.scope.stop(STOPPED)

        with contextlib.suppress(FailureError):  # This execution knows it anyway.
            if status.standing:
                await note_on_callers(run, frame)
                await remember(run, frame, [note_on(run, "applied", run.ledger.entries[self.entry.key])])
            elif error is not None and self.request.has_side_effects and not frame.scope.failure:
                await note(run, frame, "declined", key_to_send(run.ledger, self.entry.key))
        if error is None or self.same:
            return Outcome(value=value, untrusted=status.untrusted)
        frame.failures[self.entry.key] = sub_run_failure(self.id, status, error)
        raise FailureError(frame.failures[self.entry.key])

    async def _end_early(self, handle: _Handle) -> None:
        """Stop the child if the run was stopped, and otherwise cancel it. Return once it has closed."""
        if not self.run.is_stopped:
            return await cancel_and_wait(handle)
        with contextlib.suppress(TemporalFailure):  # It has just ended.
            await handle.signal(STOP_SIGNAL)
        await wait_until(handle.done)

    def _take_ending(self, handle: _Handle) -> tuple[Status, Any, str | None]:
        """Record how the child has ended, and return its last status, its goal message and its error."""
        run, reporter, status = self.run, self.run.reporter, self.frame.sub_runs.pop(self.id)
        _note_status(run, self.id, None)
        reporter.show_sub_run_request(self.id, None)
        run.budget.in_sub_runs.pop(self.id, None)
        run.budget.charge(status.spend)
        reporter.details.show_spend(run.budget.spend)
        value, error = None, None
        try:
            result = unpack(Result, handle.result())
            run.note(SubRunReturned(self.entry.key, value := [result.result_type, result.result], result.untrusted))
        except ChildWorkflowError as ending:
            error = status.reason or f"{self.request.agent}: {one_line(str(ending.cause))}"
        what: dict[str, Any] = {"sub_run": self.id, "effect_key": self.entry.key, "error": error}
        what |= {"untrusted": status.untrusted}
        reporter.record_event(
            SubRunEnded(**reporter.stamp(), **self.frame.where, **what, spend=status.spend, standing=status.standing)
        )
        return status, value, error

    @contextlib.asynccontextmanager
    async def _among_early_ones(self, scope: Scope) -> AsyncIterator[None]:
        """Keep sub-runs that may have to wait for earlier steps from taking all the room that those steps need."""
        run, frame = self.run, self.frame
        await scope.until(lambda: is_cleared(run, frame) or run.early_sub_runs < _MOST_EARLY)
        is_early = not is_cleared(run, frame)
        run.early_sub_runs += is_early
        try:
            yield
        finally:
            run.early_sub_runs -= is_early

    async def _let_go(self, child: _Handle) -> None:
        """Tell a sub-run that was held back when it may have side effects, unless it ends first."""
        run, frame = self.run, self.frame

        def is_in_doubt() -> bool:
            return self.must_check and bool(earlier_effects(run, frame, self.entry))

        def wants_clearance() -> bool:
            return frame.sub_runs[self.id].wants_turn

        await frame.scope.until(
            lambda: child.done() or wants_clearance() or (is_cleared(run, frame) and not is_in_doubt())
        )
        if wants_clearance():
            ask_for_clearance(run)
        await frame.scope.until(lambda: child.done() or is_cleared(run, frame))
        if child.done():
            return
        if self.must_check and (same := await check_for_changed_call(run, frame, self.entry)):
            self.same = same
            raise FailureError(NOT_NEEDED)
        frame.clearance.is_used, self._is_held_back = True, False
        with contextlib.suppress(TemporalFailure):  # It has just ended.
            await child.signal(CLEARANCE_SIGNAL)

    async def _start(self, scope: Scope, allowance: float | None) -> _Handle:
        """Start the child, and record that."""
        run, frame, request, options = self.run, self.frame, self.request, self._options()
        carried_from = run.sub_runs_to_resume.pop(self.id, None)
        while True:
            position, ledger = start_of(run.ledger, (*run.resumed.ancestors, run.reporter.run, self.id)[1:])
            held = [(one.key, one.arguments, one.effect and one.effect.returned) * 3 for one in ledger.entries]
            said = tuple(with_fields(one, step=0, keys=()) for one in run.exchanges.records() if one.is_finished)
            contents = [message.content for one in said for message in one.messages]
            size = weight(request.input, options, sorted(run.ledger.undone), held, contents)
            await run.capacity.pace(size + 2 * INLINE_BYTES * bool(position.steps))
            scope.check()
            frame.clearance.is_used |= is_cleared(run, frame)
            is_in_doubt = self.must_check and bool(earlier_effects(run, frame, self.entry))
            self._is_held_back = is_in_doubt or not is_cleared(run, frame)
            position = with_fields(position, awaits_turn=self._is_held_back, exchanges=said)
            start = checkpoint_of(self._origin(allowance), position, ledger)
            frame.sub_runs[self.id] = Status(agent=request.agent)
            try:
                handle = await self._start_workflow(options, with_fields(start, carried_from=carried_from))
                break
            except WorkflowAlreadyStartedError:
                del frame.sub_runs[self.id]
                _note_status(run, self.id, None)
                await _cancel_orphan(scope, self.id)
        run.note(SubRunBegan(self.entry))
        if self.resumed is None:
            what: dict[str, Any] = {"sub_run": self.id, "agent": request.agent}
            execution = carried_from or handle.first_execution_run_id or ""
            run.reporter.record_event(SubRunStarted(**run.reporter.stamp(), **frame.where, **what, execution=execution))
        return handle

    async def _start_workflow(self, options: dict[str, Any], start: Checkpoint) -> _Handle:
        return await workflow.start_child_workflow(
            self.request.agent,
            args=[raw_json(json.dumps(self.request.input)), raw_json(json.dumps(options)), *pack_checkpoint(start)],
            id=self.id,
            result_type=RawValue,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            priority=priority_of(self.id, options),
        )

    def _options(self) -> dict[str, Any]:
        """Return the request's options, with those that the sub-run inherits."""
        inherited, options = self.run.manifest.options, self.request.options
        if inherited.on_untrusted == "refuse":
            options = {"on_untrusted": "refuse", **options}
        if inherited.priority:
            options = {"priority": inherited.priority, **options}
        if prices := {name: price.model_dump() for name, price in inherited.prices.items()}:
            options = {"prices": prices, **options}
        if inherited.tags and isinstance(own := options.get("tags", {}), dict):
            options = {**options, "tags": inherited.tags | own}
        return options

    def _origin(self, allowance: float | None) -> Origin:
        manifest, own = self.run.manifest, self.run.resumed
        return Origin(
            root=self.entry.key,
            depth=own.depth + 1,
            ancestors=(*own.ancestors, self.run.reporter.run),
            started_by=self.entry if self.entry.name else summarised(self.entry),
            conversation=own.conversation,
            outer_turn=self.run.exchanges.turn,
            caller_untrusted=self.request.untrusted,
            outer_hooks=self.run.hooks,
            outer_notifier=self.run.notifier,
            allowance_usd=allowance,
            default_budget_usd=self.run.budget.left_of_default,
            patience=manifest.options.patience,
            given_deps=own.given_deps,
            unchecked_id=manifest.unchecked_id or own.unchecked_id,
            traceparent=step_span(manifest.span, **self.frame.where) if manifest.span else own.traceparent,
        )


def note_sub_run_status(run: RunState, report: SubRunStatus) -> None:
    """Take in the signal that a sub-run sends when what it waits for changes, when it is delayed, and when it ends."""
    for step in run.frames:
        if report.run in step.sub_runs:
            step.sub_runs[report.run] = report.status
            if report.spent_usd is not None:
                run.budget.in_sub_runs[report.run] = report.spent_usd
            _note_status(run, report.run, report.status)
            run.reporter.show_sub_run_request(report.run, report.asked)


def _note_status(run: RunState, child: str, status: Status | None) -> None:
    """Note whether a sub-run waits or is delayed. None means that it has ended."""
    run.requests.set_sub_run_waiting(child, bool(status and status.state == "waiting"))
    (run.delayed_sub_runs.add if status and status.delay else run.delayed_sub_runs.discard)(child)
    if run.resumed.depth:  # Its own parent must know too, or an action there would time out.
        run.reporter.set_delay(f"sub-run {child}", status.delay if status else None)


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
