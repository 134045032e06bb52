"""The mark on text that may come from anyone.

The mark is on data: on each message, result, failure, exchange and fact. Code or a model that is given marked data is
marked from then on, and so is all that it makes. Code that starts again is given the same data, and so the same mark.
"""

import itertools
from collections.abc import Iterable
from operator import not_
from typing import Annotated

from pydantic import Field

Sources = Annotated[tuple[str, ...], Field(exclude_if=not_)]
"""Where untrusted text has come from, such as "the tool read_mail". Empty if there is none."""

MEMORY = "ctx.memory"
"""The name of an approval for changing a fact. No tool can have it, since it holds a dot."""

_MOST_SOURCES = 8


def joined(*marks: Iterable[str]) -> tuple[str, ...]:
    """Return the mark of something that is made from all of these. It names the first few sources."""
    return tuple(dict.fromkeys(itertools.chain(*marks)))[:_MOST_SOURCES] if any(marks) else ()


class GrowingMark:
    """The mark of code that is running. Any of its threads may add to it."""

    def __init__(self, sources: Iterable[str] = ()) -> None:
        self._sources = dict.fromkeys(sources)

    @property
    def sources(self) -> tuple[str, ...]:
        return joined(self._sources.copy()) if self._sources else ()

    def add(self, *marks: Iterable[str]) -> None:
        self._sources.update(dict.fromkeys(itertools.chain(*marks)))


def tool_source(name: str) -> str:
    return f"the tool {name}"


def action_source(name: str) -> str:
    return f"the action {name}"


def input_source(agent: str) -> str:
    return f"the input of {agent}"


def asking(question: str, sources: Sources) -> str:
    """Return the text of an approval, with any untrusted text that has led to it."""
    return f"{question} This follows untrusted text from {' and '.join(sources)}." if sources else question


def why_refused(sources: Sources) -> str:
    """Say why `on_untrusted="refuse"` does not let something run."""
    return f"it follows untrusted text from {' and '.join(sources)}, and nobody is there to approve it"
