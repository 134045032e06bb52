"""What the `replay_saved` fixture gives a test."""

import asyncio
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.replay import ReplayResult, replay


def replay_saved(
    agents: AgentDefinition | Iterable[AgentDefinition],
    path: str | os.PathLike[str],
    *,
    ignore: Iterable[str] | str = (),
    recorded: Iterable[str] | str = (),
    allow_io: Iterable[str] | str = (),
    deps: Any = ...,
) -> list[ReplayResult]:
    """Replay saved runs with today's agents, and return the verdicts. It blocks, in an async test too.

    Args:
        agents: The agents of those runs.
        path: A saved run, or a folder of them.
        ignore: Regular expressions for text that may differ, such as dates and ids.
        recorded: Actions that are not to run. Their recorded outputs take their place.
        allow_io: Actions that may do I/O of their own. Any other that tries is stopped, and taken as recorded.
        deps: What actions get as `ctx.deps`, in place of what `Agent(deps=...)` would open.

    Raises:
        AssertionError: A run differs or cannot be read. The message has each one's first difference.
    """
    __tracebackhide__ = True
    with ThreadPoolExecutor(1) as thread:  # An async test already has an event loop in this thread.
        replaying = replay(agents, Path(path), ignore=ignore, recorded=recorded, allow_io=allow_io, deps=deps)
        results = thread.submit(asyncio.run, replaying).result()
    if others := [str(result) for result in results if result.verdict != "same"]:
        raise AssertionError("\n\n".join([f"{len(others)} of {len(results)} saved runs are not the same.", *others]))
    return results
