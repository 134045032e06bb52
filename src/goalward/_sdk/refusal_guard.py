"""Keeps a refused update from changing what a run does.

The SDK runs a workflow once for a task's signals and updates, and again for its results and timers. A refused update
leaves no event, so a replay has no first pass for it. If that pass checks the workflow's conditions, code can wake
before the results are in, and issue commands that no replay gives. The run then hangs.

The SDK skips the conditions only if the whole task holds nothing but refused updates. Here each pass is judged by its
own jobs, which is what a replay sees.
"""

from collections.abc import Sequence
from typing import Any

from temporalio.bridge.proto.workflow_activation import WorkflowActivationJob
from temporalio.worker import UnsandboxedWorkflowRunner, WorkflowInstance, WorkflowInstanceDetails


class RefusalGuard(UnsandboxedWorkflowRunner):
    """A workflow runner that checks no conditions in a pass that only refused updates."""

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        _judge_first_pass_alone(instance)
        return instance


def _judge_first_pass_alone(instance: Any) -> None:
    """Wrap the instance's private `_run_once`, so that the pass for signals and updates is shown only those jobs."""
    run_once, last_completion = instance._run_once, None

    def run_pass(*, check_conditions: bool, jobs: Sequence[WorkflowActivationJob]) -> None:
        nonlocal last_completion
        # Each activation has a completion of its own. With `_single_batch_activation` it has only one pass.
        if check_conditions and instance._current_completion is not last_completion:
            last_completion = instance._current_completion
            if not instance._single_batch_activation:
                jobs = [job for job in jobs if job.WhichOneof("variant") in ("signal_workflow", "do_update")] or jobs
        run_once(check_conditions=check_conditions, jobs=jobs)

    instance._run_once = run_pass
