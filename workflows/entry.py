"""The one workflow class, which serves every agent. It finds where the run stands, and hands that to the engine."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import CancelledError

from goalward._sdk.empty_tasks import fill_empty_tasks
from goalward._sdk.temporal_errors import PlainError
from goalward.core.limits import ENGINE, HEARTBEAT_TIMEOUT
from goalward.ledger.releases import read_checkpoint
from goalward.protocol.bridge import EXECUTION_ACTIVITY
from goalward.protocol.calls import FENCE_SIGNAL
from goalward.protocol.checkpoint import Checkpoint, is_checkpoint, pack_checkpoint
from goalward.protocol.failure import Failure
from goalward.protocol.record import kept_inline, pack, raw_json, unpack
from goalward.protocol.result import Result
from goalward.protocol.status import ENGINE_MEMO
from goalward.protocol.upgrade import CARRY_OVER_ACTIVITY, CarriedOver

from .run.engine import Engine
from .run.queries import no_such_query
from .scope import Scope, despite_cancel

_DEFAULT_TASK_TIMEOUT = timedelta(seconds=10)
_NOT_GOALWARDS = Failure(kind="invalid", message="a run takes two inputs: the agent's, then the options")


# No user code runs here, so the sandbox would only cost time. Import rules and replay tests guard it instead.
# The handlers are dynamic, because a named one that is sent the wrong number of inputs makes the run hang.
@workflow.defn(dynamic=True, sandboxed=False)
class RunWorkflow:
    """The workflow of every run. Its workflow type is the agent's name."""

    def __init__(self) -> None:
        self._engine: Engine | None = None
        self._early_signals: list[tuple[str, Sequence[RawValue]]] = []
        self._has_ended = False

    @workflow.run
    async def run(self, args: Sequence[RawValue]) -> RawValue:
        """Carry out the run, and close the workflow in the way that its ending calls for."""
        # No other engine begins with this command, so none can take this one's history for its own.
        workflow.upsert_memo({ENGINE_MEMO: raw_json(str(ENGINE))})
        asyncio.create_task(fill_empty_tasks(self._may_get_answers))  # noqa: RUF006  (The SDK keeps it alive.)
        outcome = await despite_cancel(self._carry_out(args))
        if isinstance(outcome, Checkpoint):
            given = [raw_json("null"), raw_json("null"), *pack_checkpoint(outcome)]
            workflow.continue_as_new(args=given, task_timeout=_task_timeout_for(outcome))
        if outcome.status == "completed":
            return kept_inline(pack(outcome))
        if outcome.status == "cancelled":
            raise CancelledError(outcome.reason or "")
        raise PlainError(
            outcome.reason or "", kept_inline(pack(outcome)), type=outcome.status.title(), non_retryable=True
        )

    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        if self._engine:
            self._engine.signal(name, args)
        else:
            self._early_signals.append((name, args))

    @workflow.update(dynamic=True)
    async def update(self, name: str, args: Sequence[RawValue]) -> RawValue:
        await Scope().until(lambda: self._engine)
        assert self._engine is not None
        return await self._engine.update(name, args)

    @update.validator
    def validate_update(self, name: str, args: Sequence[RawValue]) -> None:
        if self._engine:
            self._engine.validate_update(name, args)

    @workflow.query(dynamic=True)
    def query(self, name: str, args: Sequence[RawValue]) -> RawValue:
        if self._engine is None:
            raise no_such_query(name)
        return self._engine.query(name, args)

    def _may_get_answers(self) -> bool:
        """Answers are a run's only updates, so one that asks nobody need not pay for filling its empty tasks."""
        return not self._has_ended and (self._engine is None or self._engine.may_get_answers)

    async def _carry_out(self, args: Sequence[RawValue]) -> Checkpoint | Result:
        start = await self._starting_point(args)
        self._engine = Engine(start)
        for name, inputs in self._early_signals[start.signals_folded :]:
            self._engine.signal(name, inputs)
        self._early_signals.clear()
        outcome = await self._engine.run(args)
        self._has_ended = True
        return outcome

    async def _starting_point(self, args: Sequence[RawValue]) -> CarriedOver:
        """Return the checkpoint in the arguments, or that of the older engine's execution which this one continues."""
        try:
            checkpoint = read_checkpoint(args)
        except ValueError:
            checkpoint = Checkpoint(ending=_NOT_GOALWARDS)
        if not (checkpoint.carried_from or any(name == FENCE_SIGNAL for name, _ in self._early_signals)):
            if checkpoint.manifest and not is_checkpoint(args):
                # An older engine has continued as new. If it has taken a task since, a replay must fail, as it does
                # for any other older history at the activity that loads the agent.
                await workflow.execute_local_activity(EXECUTION_ACTIVITY, start_to_close_timeout=timedelta(seconds=5))
            return CarriedOver(checkpoint=checkpoint)
        carried = await workflow.execute_activity(
            CARRY_OVER_ACTIVITY,
            result_type=RawValue,
            activity_id=CARRY_OVER_ACTIVITY,
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=2 * HEARTBEAT_TIMEOUT),
            retry_policy=RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10)),
        )
        return unpack(CarriedOver, carried)


def _task_timeout_for(checkpoint: Checkpoint) -> timedelta:
    """Return how long the next execution waits for a worker that has died with one of its workflow tasks.

    A busy loop spends much of its time in those tasks, so it waits less than Temporal's default. That is safe for
    a slow replay too, since the server lengthens the time-out of a task that keeps missing it.
    """
    current = workflow.info().task_timeout
    if not (checkpoint.frames and checkpoint.manifest) or current != _DEFAULT_TASK_TIMEOUT:
        return current
    return min(current, timedelta(seconds=max(checkpoint.manifest.heartbeat_timeout, HEARTBEAT_TIMEOUT)))
