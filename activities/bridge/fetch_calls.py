"""Fetches what `ctx.calls` gives: from the run, and for earlier turns from the store."""

from collections.abc import Collection

from goalward.activities.attempts import Attempt
from goalward.activities.turn_history import turns_of
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.protocol.finished_calls import CALLS_QUERY, EVERY_TOOL, CallsPage, CallsQuery, FinishedCall, FinishedCalls

_NOT_KEPT = "ctx.calls: Goalward 0.1 began this run, and kept no record of its calls."


async def fetch_calls(worker: WorkerState, attempt: Attempt, wanted: CallsQuery, parents: bool) -> list[FinishedCall]:
    """Return the tools' calls, whole and oldest first, or raise GoalwardError if they are not all known."""
    values, own = worker.values(attempt), attempt.info.workflow_id or ""
    is_top = attempt.work.top_ancestor is None
    pages = await _pages(
        worker, attempt, None, with_fields(wanted, sub_runs_but=(own,) if parents and is_top else None)
    )
    turn, above = pages[-1].turn, pages[-1].ancestors if parents else ()
    for run in reversed(above):
        query = CallsQuery(tools=wanted.tools, sub_runs_but=(*above, own) if run == above[0] else None)
        theirs = await _pages(worker, attempt, run, query)
        pages, turn = theirs + pages, theirs[-1].turn
    parts: list[FinishedCalls] = list(pages)
    if turn and turn.position > 1:
        parts[:0] = await values.patiently(lambda: turns_of(worker, turn).calls_before(turn.position))
    if parents:
        parts = [one for part in parts for one in (part, part.in_sub_runs) if one]
    unknown = {name for part in parts for name in part.unknown}
    if EVERY_TOOL in unknown:
        raise GoalwardError(_NOT_KEPT)
    for tool in unknown.intersection(wanted.tools):
        raise GoalwardError(f"ctx.calls: the calls of {tool} were too large to keep, so they are not all known.")
    for tool in {name for part in parts for name in part.doubtful}.intersection(wanted.tools):
        raise GoalwardError(
            f"ctx.calls: a call of {tool} in an earlier turn or a sub-run may or may not have happened."
        )
    return [
        with_fields(call, arguments=await values.get(call.arguments), result=await values.get(call.result))
        for part in parts
        for call in part.calls
        if call.tool in wanted.tools
    ]


async def _pages(worker: WorkerState, attempt: Attempt, other_run: str | None, wanted: CallsQuery) -> list[CallsPage]:
    run, pages = WorkflowClient(worker.client, attempt.info, other_run), list[CallsPage]()
    while not pages or pages[-1].more:
        query = with_fields(wanted, offset=sum(len(page.calls) for page in pages))
        pages.append(await run.query(CALLS_QUERY, query, CallsPage))
    return pages


class CallReads:
    """Keeps what `ctx.calls` gives an action the same each time that its body starts again.

    By then the run has calls that the body makes only further on. So before it uses a tool, a body is given none of its
    own calls of that tool. Afterwards it is given them all, and may then use that tool no more.
    """

    def __init__(self, step: str | None) -> None:
        """`step` is None for a tool or a rule, which make no calls."""
        self.tools: dict[str, None] = {}
        """The tools whose calls have been asked for."""
        self._step = step
        self._used: set[str] = set()
        self._read_with_own: set[str] = set()

    def query(self, tools: tuple[str, ...]) -> CallsQuery:
        """Return the query for these tools' calls, and note that they have been read."""
        self.tools.update(dict.fromkeys(tools))
        self._read_with_own |= self._used.intersection(tools)
        unused = tuple(tool for tool in tools if tool not in self._used)
        return CallsQuery(tools=tools, step=self._step, without_own=unused) if self._step else CallsQuery(tools=tools)

    def note_use(self, tools: Collection[str]) -> None:
        """Note that the body calls these tools or offers them to a model, or raise GoalwardError."""
        for tool in self._read_with_own.intersection(tools):
            raise GoalwardError(
                f"This action has read its own calls of {tool} with ctx.calls, so it cannot use {tool} again: after a "
                "crash or a wait it would read other calls. Keep their results in a variable, or use a rule."
            )
        self._used.update(tools)
