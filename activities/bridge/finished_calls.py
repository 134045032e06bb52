"""Fetches what `ctx.calls` gives: from the run, and for earlier turns from the store."""

from goalward.activities.attempts import Attempt
from goalward.activities.conversation import turns_of
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.errors import GoalwardError
from goalward.records.finished_calls import CALLS_QUERY, EVERY_TOOL, CallsPage, CallsQuery, FinishedCall, FinishedCalls

_FIRST_ENGINE = "ctx.calls: Goalward 0.1 began this run, and kept no record of its calls."


async def fetch_calls(worker: WorkerState, attempt: Attempt, tools: tuple[str, ...]) -> list[FinishedCall]:
    """Return the tools' calls, whole and oldest first, or raise GoalwardError if they are not all known."""
    if attempt.work.engine == 1:
        raise GoalwardError(_FIRST_ENGINE)
    run, values = WorkflowClient(worker.client, attempt.info), worker.values(attempt)
    pages: list[CallsPage] = []
    while not pages or pages[-1].more:
        query = CallsQuery(tools=tools, offset=sum(len(page.calls) for page in pages))
        pages.append(await run.query(CALLS_QUERY, query, CallsPage))
    parts: list[FinishedCalls] = list(pages)
    if (turn := pages[-1].turn) and turn.position > 1:
        parts[:0] = await values.patiently(lambda: turns_of(worker, turn).calls_before(turn.position))
    unknown = {name for part in parts for name in part.unknown}
    if EVERY_TOOL in unknown:
        raise GoalwardError(_FIRST_ENGINE)
    for tool in unknown.intersection(tools):
        raise GoalwardError(f"ctx.calls: the calls of {tool} were too large to keep, so they are not all known.")
    return [
        FinishedCall(tool=call.tool, arguments=await values.get(call.arguments), result=await values.get(call.result))
        for part in parts
        for call in part.calls
        if call.tool in tools
    ]
