"""Reading a history whose last workflow task Temporal has shown, but never stored."""

from types import SimpleNamespace

from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryResponse

from goalward.client.raw_history import raw_history


def page(token, *events):
    history = {"events": [{"event_id": id, "event_type": f"EVENT_TYPE_WORKFLOW_{kind}"} for id, kind in events]}
    return GetWorkflowExecutionHistoryResponse(history=history, next_page_token=token)


async def test_events_that_take_the_ids_of_a_failing_task_are_not_passed_over():
    failing = [(2, "TASK_SCHEDULED"), (3, "TASK_STARTED")]
    ending = [(2, "EXECUTION_SIGNALED"), (3, "EXECUTION_TERMINATED")]
    pages = [page(b"a", (1, "EXECUTION_STARTED"), *failing), page(b"b", *failing), page(b"", *ending)]

    async def next_page(request, retry):
        return pages.pop(0)

    service = SimpleNamespace(get_workflow_execution_history=next_page)
    connection = SimpleNamespace(temporal=SimpleNamespace(namespace="default", workflow_service=service))
    read = [event async for event in raw_history(connection, "run", "execution", wait=True)]

    assert read == list(page(b"", (1, "EXECUTION_STARTED"), *failing, *ending).history.events)
