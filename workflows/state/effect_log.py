"""What a run knows of the side effects of its tools and sub-runs, and of its keys. Pure: no Temporal calls."""

from collections.abc import Collection, Iterable
from typing import Any

from goalward.derived import keys
from goalward.records.effects import DoneEffect, EffectNote
from goalward.records.failure import Failure
from goalward.records.resume_state import ResumeState


class EffectLog:
    """Notes can arrive twice and in any order, so no answer here depends on their order."""

    def __init__(self, resumed: ResumeState) -> None:
        self.results: dict[str, Any] = dict(resumed.effects)
        """The results of side-effect tools, by key."""
        self.done: dict[str, DoneEffect] = dict(resumed.done_effects)
        self.under_way: set[str] = set()
        self._by_key: dict[str, dict[tuple[str, ...], EffectNote]] = {}
        self._declined: set[str] = set()
        self.add(resumed.effect_notes)

    def notes(self) -> tuple[EffectNote, ...]:
        return tuple(note for notes in self._by_key.values() for note in notes.values())

    def add(self, notes: Iterable[EffectNote]) -> None:
        for note in notes:
            self._by_key.setdefault(note.key, {})[note.kind, note.step_key, note.instead, note.by] = note
            if note.kind == "declined":
                self._declined.add(note.key)

    def key_to_send(self, key: str) -> str:
        """Return the key for the outside system, which is a new one after each `NotApplied`."""
        return keys.after_declines(key, self._declined)

    def begun_by(self, key: str) -> tuple[str, ...]:
        return tuple(note.by for note in self._by_key.get(key, {}).values() if note.kind == "begun")

    def failure_to_repeat(self, step_key: str, key: str) -> Failure | None:
        """Return how this side effect failed, if the step then turned to another one that may stand.

        Say the card was declined and the transfer then went through. A later try at the step must not try the card.
        """
        return next((n.failure for n in self._passing_over(step_key, key) if n.instead not in self._declined), None)

    def is_passed_over_for_good(self, step_key: str, key: str) -> bool:
        """Return whether a side effect that took its place has happened, so that no further note is needed."""
        return any(note.instead in self.results for note in self._passing_over(step_key, key))

    def standing_names(self, undone_steps: Collection[str]) -> list[str]:
        return [name for key, effect in self.done.items() if keys.stands(key, undone_steps) for name in effect.names]

    def _passing_over(self, step_key: str, key: str) -> list[EffectNote]:
        return [n for n in self._by_key.get(key, {}).values() if n.kind == "passed_over" and n.step_key == step_key]
