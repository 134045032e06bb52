"""What the commands of a workflow task leave in history. The SDK shows them only in its private form."""

from temporalio.bridge.proto.workflow_commands import WorkflowCommand

_ONE_EVENT_EACH = {
    "modify_workflow_properties",
    "schedule_activity",
    "schedule_local_activity",
    "signal_external_workflow_execution",
    "start_child_workflow_execution",
    "start_timer",
    "update_response",
    "upsert_workflow_search_attributes",
}


def becomes_one_event(command: WorkflowCommand) -> bool:
    """Return whether the command is sure to leave exactly one event."""
    return command.WhichOneof("variant") in _ONE_EVENT_EACH and not command.update_response.HasField("rejected")
