"""Keeps a query from changing what a run does.

A query that reaches a worker without the run in its cache comes with the whole history, also the events that no
workflow task has taken yet. Temporal's core runs the workflow on those, and keeps the commands for the next task. If
that task brings an update too, history records the commands in an order that no replay gives, and the run hangs.

A failed activation makes the core drop its copy of the run, so that is the way out.
"""

from collections.abc import Callable

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import UnsandboxedWorkflowRunner, WorkflowInstance, WorkflowInstanceDetails

TOO_EARLY = "The run has news that no worker has taken yet. Ask again."
_READ_AGAIN = "A query may have run ahead of this task, so the worker reads the history again. Nothing is lost."


class RefusingEarlyQueries(UnsandboxedWorkflowRunner):
    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        instance.activate = _Guard(instance.activate)  # type: ignore[method-assign]
        return instance


class _Guard:
    def __init__(self, activate: Callable[[WorkflowActivation], WorkflowActivationCompletion]) -> None:
        self._activate = activate
        self._replayed_to: int | None = None
        self._commanded = False
        self._in_doubt = False

    def __call__(self, act: WorkflowActivation) -> WorkflowActivationCompletion:
        kind = act.jobs[0].WhichOneof("variant")
        if kind == "query_workflow":
            if act.history_length == self._replayed_to:
                if self._commanded:  # Had that task really happened, its commands would follow it in history.
                    return _failed(TOO_EARLY)
                self._in_doubt = True  # A real task without commands looks the same, so this one is answered.
            return self._activate(act)
        if self._in_doubt and kind != "remove_from_cache":
            return _failed(_READ_AGAIN)
        completion = self._activate(act)
        self._replayed_to = act.history_length if act.is_replaying else None
        self._commanded = bool(completion.successful.commands)
        return completion


def _failed(message: str) -> WorkflowActivationCompletion:
    completion = WorkflowActivationCompletion()
    completion.failed.failure.message = message
    return completion
