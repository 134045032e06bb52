"""Remembers the traces that pages have been given, so that each can be sent only what has changed since."""

import asyncio
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from goalward.client.connection import Connection
from goalward.client.watching import Watcher
from goalward.observe.trace import Trace
from goalward.serving.cockpit.brief_traces import Briefer

_MOST_RUNS = 32
_MOST_VERSIONS = 3
"""Versions kept of each trace, since several pages may watch a run. A page further behind gets the whole trace."""

Path = list[str | int]


@dataclass
class _Shown:
    watcher: Watcher
    briefer: Briefer | None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    trace: Trace | None = None
    versions: dict[str, Any] = field(default_factory=dict)
    """The trace as JSON data, oldest first."""


class ShownRuns:
    """The latest versions of the traces of the runs that pages have asked for most recently."""

    def __init__(self) -> None:
        self._runs: dict[tuple[str, str, str | None, bool], _Shown] = {}

    async def news(
        self, connection: Connection, run: str, execution: str | None, since: str | None, is_brief: bool
    ) -> tuple[Trace, dict[str, Any]]:
        """Return a run's trace, and the fields to send to a page that has the version `since`.

        The fields are the current `version`, and either the `changes` from `since` or, if that version is not kept, the
        `trace`. With `is_brief`, stored results are not loaded, and the page's trace is a `Briefer`'s.
        """
        shown = self._shown(connection, run, execution, is_brief)
        async with shown.lock:
            trace = await shown.watcher.trace()
            known = shown.versions.get(since or "")
            if trace is not shown.trace:
                data = shown.briefer.data_of(trace) if shown.briefer else trace.model_dump(mode="json")
                versions = [*shown.versions.items(), (secrets.token_hex(8), data)]
                shown.trace, shown.versions = trace, dict(versions[-_MOST_VERSIONS:])
            version, now = next(reversed(shown.versions.items()))
        news = {"trace": now} if known is None else {"changes": list(changes(known, now, []))}
        return trace, {"version": version, **news}

    def has_read(self, connection: Connection, run: str) -> bool:
        """Return whether `news` has only to read on in the run's brief trace."""
        shown = self._runs.get((connection.temporal.namespace, run, None, True))
        return bool(shown and shown.trace)

    async def brief_trace(self, connection: Connection, run: str, execution: str | None) -> Trace:
        """Return the trace in which stored results are still references."""
        shown = self._shown(connection, run, execution, is_brief=True)
        async with shown.lock:
            return await shown.watcher.trace()

    def _shown(self, connection: Connection, run: str, execution: str | None, is_brief: bool) -> _Shown:
        id = (connection.temporal.namespace, run, execution, is_brief)
        values, briefer = (connection.values.leaving_results(), Briefer()) if is_brief else (None, None)
        shown = self._runs.pop(id, None) or _Shown(Watcher(connection, run, execution, values), briefer)
        self._runs[id] = shown  # Inserted last, so the run that was asked for least recently is first.
        if len(self._runs) > _MOST_RUNS:
            del self._runs[next(iter(self._runs))]
        return shown


def changes(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield the paths and values to set, in order, to turn `old` into `new`.

    A list that has shrunk, or an object that has lost a key, is set whole.
    """
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        for name, value in new.items():
            yield from changes(old[name], value, [*path, name]) if name in old else [([*path, name], value)]
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, value in enumerate(new):
            yield from changes(old[index], value, [*path, index]) if index < len(old) else [([*path, index], value)]
    elif type(old) is not type(new) or old != new:  # == alone does not tell 1 from true.
        yield path, new
