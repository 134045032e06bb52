"""Stores a result that is too large for a model, and reads it back for the tool `read_result`."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.worker_state import WorkerState
from goalward.authoring.definition.signature import BaseContext
from goalward.authoring.serialization.validation import validate
from goalward.authoring.tools.tool_interface import Tool
from goalward.core.limits import INLINE_BYTES
from goalward.core.text.attachments import OPTIONAL, attachments_in
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.references import STORED
from goalward.protocol.stored_results import READER, READER_SOURCE, excerpt, reader_schema, reading, result_id
from goalward.protocol.tool_work import KeepWork, ToolResult, ToolWork

_AROUND_MATCH = 200
_MOST_EXCERPT_BYTES = INLINE_BYTES // 2
"""An excerpt is never a reference, so it must fit history."""


class _Wanted(BaseModel):
    id: str
    offset: int | None = Field(default=0, ge=0)
    search: str | None = None


_WANTED = TypeAdapter(_Wanted)


class ReaderTool(Tool):
    """`read_result`. It needs the store, so `read_stored` runs it."""

    def __init__(self, name: str) -> None:
        self.policy, self.schema = ToolPolicy(name=name, source=READER_SOURCE), reader_schema(name)

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        raise AssertionError("it runs on the worker's own loop")

    def read_arguments(self, arguments: Any) -> dict[str, Any]:
        return dict(validate(_WANTED, arguments, "the call", "argument"))


async def store_result(worker: WorkerState, attempt: Attempt, id: str, value: Any) -> Any:
    """Keep a value under its `result_id`, and return a reference to it."""
    return await worker.values(attempt).put(value, 0, _location(attempt, id))


async def within_limit(worker: WorkerState, attempt: Attempt, work: ToolWork | KeepWork, value: Any) -> ToolResult:
    """Return a tool's result for the workflow. One whose text is too large for a model is stored, with an excerpt."""
    text = ToolResult(value=value).text
    if len(text.encode()) <= work.max_result_bytes:
        return ToolResult(value=await worker.values(attempt).put(value))
    id = result_id(value)
    shown = excerpt(text, id, work.reader or READER, min(work.max_result_bytes, _MOST_EXCERPT_BYTES))
    return ToolResult(value=await store_result(worker, attempt, id, value), excerpt=shown)


async def read_stored(worker: WorkerState, attempt: Attempt, work: ToolWork, arguments: dict[str, Any]) -> ToolResult:
    """Return a page of a stored result, or the places in it that hold some text. Its first page has its files."""
    values, id, offset = worker.values(attempt), arguments["id"], arguments["offset"] or 0
    try:
        value = await values.get({STORED: {"location": _location(attempt, id)}})
    except CodeNotOnWorker:
        raise AttemptFailed("invalid", f'there is no stored result "{id[:80]}"; copy its id exactly') from None
    text, reader, most = ToolResult(value=value).text, work.use.tool, min(work.max_result_bytes, _MOST_EXCERPT_BYTES)
    if arguments["search"]:
        return ToolResult(value=await values.put(_matches(text, arguments["search"], offset, reader, id, most)))
    if offset > len(text):
        raise AttemptFailed("invalid", f"that result has only {len(text):,} characters")
    page, files = excerpt(text, id, reader, most, offset), [] if offset else attachments_in(value)
    return ToolResult(value=await values.put([page, *({**one, OPTIONAL: True} for one in files)] if files else page))


def _matches(text: str, search: str, offset: int, reader: str, id: str, most_bytes: int) -> str:
    """Return the text around each place from `offset` on that holds `search`, in any case, as far as that fits."""
    found: list[str] = []
    pattern, size = re.compile(re.escape(search), re.IGNORECASE), 0
    while match := pattern.search(text, offset):
        start, end = max(0, match.start() - _AROUND_MATCH), match.end() + _AROUND_MATCH
        line = f"[At offset {start}] {text[start:end]}"
        if found and (size := size + len(line.encode()) + 1) > most_bytes - 4 * _AROUND_MATCH:
            more = (
                f"[There are more. To search on, call it with the same search:]\n{reading(reader, id, match.start())}"
            )
            return "\n".join([*found, more])
        found.append(line)
        offset = max(match.end(), end - len(search) + 1)
    return "\n".join(found) or f"[That text is nowhere in its {len(text):,} characters.]"


def _location(attempt: Attempt, id: str) -> str:
    """Return where a stored result is. A conversation's turns share their ids, and so do a run and its sub-runs."""
    work, info = attempt.work, attempt.info
    scope = work.conversation or work.top_ancestor or info.workflow_id
    return hashlib.sha256(f"{info.namespace}\n{scope}\n{id}".encode(errors="replace")).hexdigest()
