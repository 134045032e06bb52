"""Finds what hooks do in a replay and did not do in its recording, and the reverse."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from goalward.core.text.display import one_line
from goalward.protocol.events import InputChecked, ModelCalled, ToolCalled
from goalward.protocol.keys import is_nested
from goalward.replay.texts import Texts

_Hooked = ModelCalled | ToolCalled | InputChecked
_VERBS = {"changed": "changes", "blocked": "blocks", "failed": "fails on"}


def hook_differences(
    old: Sequence[_Hooked], new: Sequence[_Hooked], texts: Texts, ended_at: datetime | None
) -> Iterator[tuple[datetime, str]]:
    """Yield each difference among these events, with its time in the replay.

    What the hooks no longer do counts only if the replay has come to the end of them, at `ended_at`.
    """
    before, now = _doings(old, texts), _doings(new, texts)
    for (hook, doing), (at, why) in now.items():
        if (hook, doing) not in before:
            yield at, f"the hook {hook} now {doing}" + (f": {why}" if why else "")
    for hook, doing in before:
        if ended_at and (hook, doing) not in now:
            yield ended_at, f"the hook {hook} no longer {doing}"


def _doings(events: Sequence[_Hooked], texts: Texts) -> dict[tuple[str, str], tuple[datetime, str | None]]:
    """Return the time and any text of each thing that a hook has done, by the hook and that thing in words."""
    calls = {event.ref for event in events if isinstance(event, ToolCalled)}
    return {
        (f"{note.hook}.{note.method}", f"{_VERBS[note.outcome]} {_in_words(event, texts)}"): (event.at, note.text)
        for event in reversed(events)
        if isinstance(event, InputChecked) or not is_nested(event.ref, calls)
        for note in event.hook_notes
    }


def _in_words(event: _Hooked, texts: Texts) -> str:
    if isinstance(event, ToolCalled):
        return f"the call of {event.tool} with {one_line(texts.of_value(event.arguments), 300)}"
    return f"request {event.turn} to a model" if isinstance(event, ModelCalled) else "the input"
