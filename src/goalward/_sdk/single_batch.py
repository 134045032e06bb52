"""Has the SDK apply all of a workflow task's events before any workflow code runs.

By default it runs signal handlers first. The signals that a reset has copied would then be handled before the run can
know of the reset. And a refused update, which no replay sees, could wake the workflow before its results are in.

The switch is private, and each history records it, so any replay follows it.
"""

from temporalio._workflow_context import _WorkflowLogicFlag
from temporalio.worker import Worker


def apply_tasks_whole(worker: Worker) -> None:
    flag = _WorkflowLogicFlag.PROCESS_WORKFLOW_ACTIVATION_JOBS_AS_SINGLE_BATCH
    worker._set_default_workflow_logic_flag(flag, enabled=True)
