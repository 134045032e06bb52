"""Keeps a query from changing what a run does.

A query can bring a worker events that no workflow task has taken yet, and even those of a task that is never
recorded. Temporal's core applies them to its copy of the run and goes on from there. The next task then issues
commands in an order that no replay gives, or skips the real events that took those numbers. Either way the run hangs.

So a copy that a query has taken past the last recorded task is dropped, and the next task reads history afresh.
"""

from collections.abc import Callable

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkflowInstance, WorkflowInstanceDetails

from .commands import becomes_one_event

_WITHOUT_A_TASK = "legacy_query"
"""The id that Temporal's core gives to a query that arrives by itself, not as part of a workflow task."""


class QueryGuard(UnsandboxedWorkflowRunner):
    """A workflow runner that evicts a cached run once a query has taken it past its last recorded task.

    Pass it to a worker as its runner, and then pass that worker to `watch`.
    """

    def watch(self, worker: Worker) -> None:
        self.drop = worker._bridge_worker.request_workflow_eviction  # The SDK has no public way.

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        instance.activate = _Copy(instance.activate, self.drop)  # type: ignore[method-assign]
        return instance


class _Copy:
    """Wraps the `activate` of one cached copy of a run, and drops that copy when a query has taken it too far."""

    def __init__(
        self, activate: Callable[[WorkflowActivation], WorkflowActivationCompletion], drop: Callable[[str], None]
    ) -> None:
        self._activate, self._drop = activate, drop
        self._task = 0
        """The history length at which the workflow last ran."""
        self._was_live = False
        self._countable: list[bool] = []
        """Whether each command of that task leaves exactly one event. Keeping the commands would keep payloads too."""

    def __call__(self, act: WorkflowActivation) -> WorkflowActivationCompletion:
        completion, job = self._activate(act), act.jobs[0]
        if not job.HasField("query_workflow"):
            earlier = self._countable if act.history_length == self._task else []
            self._task, self._was_live = act.history_length, not act.is_replaying
            self._countable = [*earlier, *map(becomes_one_event, completion.successful.commands)]
        elif job.query_workflow.query_id == _WITHOUT_A_TASK and not self._ends_with_last_task(act.history_length):
            self._drop(act.run_id)
        return completion

    def _ends_with_last_task(self, length: int) -> bool:
        """Return whether a history of this length holds nothing after the last task. A wrong no costs only a replay."""
        if not all(self._countable):
            return False
        return (self._was_live and length == self._task) or length == self._task + 1 + len(self._countable)
