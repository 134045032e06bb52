"""What a run knows of the side effects of its tools and sub-runs, and of its keys. Pure: no Temporal calls."""

from collections.abc import Collection, Iterable
from typing import Any

from goalward.derived import keys
from goalward.records.effects import BegunBy, DoneEffect, EffectNote
from goalward.records.failure import Failure
from goalward.records.resume_state import ResumeState


class EffectLog:
    """The results of side effects, and the notes on each key.

    Notes can arrive twice and in any order, so no answer here depends on their order.
    """

    def __init__(self, resumed: ResumeState) -> None:
        self.results: dict[str, Any] = dict(resumed.effects)
        """The results of side-effect tools, by key."""
        self.done: dict[str, DoneEffect] = dict(resumed.done_effects)
        self.under_way: set[str] = set()
        self._by_key: dict[str, dict[tuple[object, ...], EffectNote]] = {}
        self._declined: set[str] = set()
        self._in_step: dict[str, dict[tuple[int, str], EffectNote]] = {}
        self.add(resumed.effect_notes)

    def notes(self) -> tuple[EffectNote, ...]:
        return tuple(note for notes in self._by_key.values() for note in notes.values())

    def add(self, notes: Iterable[EffectNote]) -> None:
        for note in notes:
            self._by_key.setdefault(note.key, {})[note.kind, note.step_key, note.position, note.by] = note
            if note.kind == "declined":
                self._declined.add(note.key)
            if note.step_key:
                self._in_step.setdefault(note.step_key, {})[note.position, note.key] = note

    def key_to_send(self, key: str) -> str:
        """Return the key for the outside system, which is a new one after each `NotApplied`."""
        return keys.after_declines(key, self._declined)

    def may_be_applied(self, key: str) -> bool:
        """Return whether an earlier use of this key succeeded or ended unknown. No later failure disproves that."""
        return bool(self._of(key, "applied") or self._of(key, "doubtful"))

    def is_doubtful(self, key: str) -> bool:
        return bool(self._of(key, "doubtful"))

    def begun_by(self, key: str) -> BegunBy:
        """Return the attempts that have claimed a side effect that takes no key, and its result if it returned."""
        result = next((note.result for note in self._of(key, "applied")), None)
        return BegunBy(attempts=tuple(note.by for note in self._of(key, "begun")), result=result)

    def next_position(self, step_key: str) -> int:
        """Return the position for the step's next note, which orders it after the earlier ones."""
        return 1 + max((position for position, _ in self._in_step.get(step_key, ())), default=0)

    def failure_to_repeat(self, step_key: str, key: str) -> Failure | None:
        """Return how this side effect failed, if the step then turned to another one that may stand.

        Say the card was declined and the transfer then went through. A later try at the step must not try the card.
        """
        failed = [note for note in self._of(key, "failed") if note.step_key == step_key]
        if not failed:
            return None
        first = min(failed, key=lambda note: note.position)
        later = (n for n in self._in_step[step_key].values() if n.kind == "followed" and n.position > first.position)
        is_replaced = any(n.key not in self._declined and keys.before_declines(n.key) != key for n in later)
        return first.failure if is_replaced else None

    def standing_names(self, undone_steps: Collection[str]) -> list[str]:
        """Return the names of the tools and sub-runs whose side effects were not undone."""
        return [name for key, effect in self.done.items() if keys.stands(key, undone_steps) for name in effect.names]

    def _of(self, key: str, kind: str) -> list[EffectNote]:
        return [note for note in self._by_key.get(key, {}).values() if note.kind == kind]
