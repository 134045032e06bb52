"""Remembers the traces that pages have been given, so that each can be sent only what has changed since."""

import asyncio
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from goalward.client.connection import Connection
from goalward.client.watching import Watcher
from goalward.observe.trace import Trace

_MOST_RUNS = 32
_MOST_VERSIONS = 3
"""Versions kept of each trace, since several pages may watch a run. A page further behind gets the whole trace."""

Path = list[str | int]


@dataclass
class _Shown:
    watcher: Watcher
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    trace: Trace | None = None
    versions: dict[str, Any] = field(default_factory=dict)
    """The trace as JSON data, oldest first."""


class ShownRuns:
    """The latest versions of the traces of the runs that pages have asked for most recently."""

    def __init__(self) -> None:
        self._runs: dict[tuple[str, str, str | None], _Shown] = {}

    async def news(
        self, connection: Connection, run: str, execution: str | None, since: str | None
    ) -> tuple[Trace, dict[str, Any]]:
        """Return a run's trace, and the fields to send to a page that has the version `since`.

        The fields are the current `version`, and either the `changes` from `since` or, if that version is not kept, the
        whole `trace`.
        """
        id = (connection.temporal.namespace, run, execution)
        shown = self._runs.pop(id) if id in self._runs else _Shown(Watcher(connection, run, execution))
        self._runs[id] = shown  # Inserted last, so the run that was asked for least recently is first.
        if len(self._runs) > _MOST_RUNS:
            del self._runs[next(iter(self._runs))]
        async with shown.lock:
            trace = await shown.watcher.trace()
            known = shown.versions.get(since or "")
            if trace is not shown.trace:
                versions = [*shown.versions.items(), (secrets.token_hex(8), trace.model_dump(mode="json"))]
                shown.trace, shown.versions = trace, dict(versions[-_MOST_VERSIONS:])
            version, now = next(reversed(shown.versions.items()))
        news = {"trace": now} if known is None else {"changes": list(changes(known, now, []))}
        return trace, {"version": version, **news}


def changes(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield the paths and values to set, in order, to turn `old` into `new`.

    A list that has shrunk, or an object that has lost a key, is set whole.
    """
    if old is new or to_json(old) == to_json(new):  # Quicker than a walk, and unlike == it tells 1 from true.
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        for name, value in new.items():
            yield from changes(old[name], value, [*path, name]) if name in old else [([*path, name], value)]
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, value in enumerate(new):
            yield from changes(old[index], value, [*path, index]) if index < len(old) else [([*path, index], value)]
    else:
        yield path, new
