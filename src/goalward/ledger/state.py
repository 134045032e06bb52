"""The ledger: its entries, and the indexes that find them. `apply.py` changes it, and the other modules read it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from goalward.core.copying import with_fields
from goalward.protocol import keys
from goalward.protocol.ledger_entries import Entry, LedgerRecord
from goalward.protocol.status import Request
from goalward.protocol.steps import ItemRecord, UndoRecord

_Group = tuple[str, str]


class Ledger:
    """All that one run has asked for and had done, over all its executions."""

    def __init__(self, record: LedgerRecord) -> None:
        self.entries: dict[str, Entry] = {}
        self.position = 0
        """The highest position that an entry has."""
        self.items = {item.key: item for item in record.items}
        self.undos: dict[str, UndoRecord] = {}
        """The run's own undos, its sub-runs', and those of executions that a reset abandoned."""
        self.undone: set[str] = set()
        """The keys of the steps and items whose undo has succeeded."""
        self.unfinished = {step.key: step for step in record.unfinished}
        self.failed_frames = dict.fromkeys(record.failed_frames)
        self.plan: tuple[str, ...] = ()
        self.asked: dict[str, Request] = {}
        """The requests that have no answer yet."""
        self.approved = dict(record.approved)
        self.denials = {denial.request: denial for denial in record.denials}
        self.edits = {edit.request: edit for edit in record.edits}
        self.remains = {one.sub_runs: one for one in record.remains}
        self.unknown_calls = dict.fromkeys(record.unknown_calls)
        self.untrusted = record.untrusted
        self.call_bytes: Counter[str] = Counter()
        """By tool, the size of its calls that have succeeded."""
        self.last_success: dict[str, int] = {}
        """By tool, the position of its latest success in this execution."""
        self._undone_marks: set[str] = set()
        self._groups: defaultdict[_Group, dict[str, None]] = defaultdict(dict)
        for entry in record.entries:
            self.put(entry)
            self.call_bytes[entry.name] += size_as_call(entry)
        for undo in record.undone:
            self.put_undo(undo)

    def record(self) -> LedgerRecord:
        """Return the ledger as data, for a checkpoint."""
        return LedgerRecord(
            entries=tuple(self.entries.values()),
            items=tuple(self.items.values()),
            undone=tuple(self.undos.values()),
            unfinished=tuple(self.unfinished.values()),
            failed_frames=tuple(self.failed_frames),
            approved=self.approved,
            denials=tuple(self.denials.values()),
            edits=tuple(self.edits.values()),
            unknown_calls=tuple(self.unknown_calls),
            remains=tuple(self.remains.values()),
            untrusted=self.untrusted,
        )

    def next_position(self) -> int:
        self.position += 1
        return self.position

    def put(self, entry: Entry) -> None:
        """Add an entry, or replace the one with its key."""
        before = _groups_of(old) if (old := self.entries.get(entry.key)) else []
        after = _groups_of(entry)
        self._leave(entry.key, [group for group in before if group not in after])
        for group in after:
            self._groups[group][entry.key] = None
        self.entries[entry.key] = entry
        self.position = max(self.position, entry.position, entry.outcome.position if entry.outcome else 0)

    def remove(self, entry: Entry) -> None:
        self._leave(entry.key, _groups_of(self.entries.pop(entry.key)))

    def put_undo(self, undo: UndoRecord) -> None:
        """Note an undo. A success replaces an earlier failure, and nothing replaces a success."""
        if undo.key in self.undone:
            return
        self.undos.pop(undo.key, None)
        self.undos[undo.key] = undo
        if undo.error is None:
            self.undone.add(undo.key)
            self._undone_marks.add(keys.step_mark(undo.key))

    def drop_progress(self, sub_runs: tuple[str, ...]) -> None:
        """Have the sub-run at the end of this path start from its beginning next time."""
        if (remains := self.remains.get(sub_runs)) and remains.progress:
            self.remains[sub_runs] = with_fields(remains, progress=None)

    def is_undone(self, entry: Entry) -> bool:
        """Return whether the step or item that the entry belongs to was undone."""
        return entry.frame in self.undone or (
            entry.kind == "effect" and entry.key.partition("-")[2] in self._undone_marks
        )

    def calls_of(self, frame: str) -> list[Entry]:
        """Return the frame's calls of `ctx`, oldest first."""
        return self._group("calls", frame)

    def results_of(self, frame: str) -> list[Entry]:
        """Return the frame's replies, lookups and reports of spend that can still be used."""
        return self._group("results", frame)

    def effects_of(self, frame: str) -> list[Entry]:
        """Return the frame's side effects and sub-runs."""
        return self._group("effects", frame)

    def effects_in_step(self, step_key: str) -> list[Entry]:
        """Return the side effects and sub-runs of a step, or of all the items of its list."""
        return self._group("step", step_key)

    def equal_effects(self, equal: str) -> list[Entry]:
        return self._group("equal", equal)

    def keyed_effects(self, identity: str) -> list[Entry]:
        return self._group("identity", identity)

    def held_for(self, sub_run: str) -> list[Entry]:
        """Return the side effects that this sub-run, or one below it, has told of."""
        return self._group("sub_run", sub_run)

    def items_of(self, step: int) -> list[ItemRecord]:
        """Return a step's ended items in the order of its list."""
        return sorted((one for one in self.items.values() if one.step == step), key=lambda one: one.item)

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self.entries.values()))

    def _group(self, kind: str, name: str) -> list[Entry]:
        return [self.entries[key] for key in self._groups.get((kind, name), ())]

    def _leave(self, key: str, groups: list[_Group]) -> None:
        for group in groups:
            del self._groups[group][key]
            if not self._groups[group]:
                del self._groups[group]


def is_successful_call(entry: Entry) -> bool:
    """Return whether the entry is a tool's call that `ctx.calls` gives, unless it was undone."""
    is_call = entry.name != "" and entry.kind in ("lookup", "effect", "sub_run")
    return is_call and entry.outcome is not None and entry.outcome.failure is None


def size_as_call(entry: Entry) -> int:
    is_kept = is_successful_call(entry)
    return len(entry.model_dump_json(include={"name": True, "arguments": True, "outcome": {"value"}})) if is_kept else 0


def _groups_of(entry: Entry) -> list[_Group]:
    if (effect := entry.effect) is None:
        return [] if entry.is_closed else [("calls" if entry.kind == "call" else "results", entry.frame)]
    groups = [("effects", entry.frame), ("step", effect.step_key), ("equal", effect.equal)]
    groups += [("identity", effect.identity), *(("sub_run", run) for run in effect.sub_runs)]
    return [group for group in dict.fromkeys(groups) if group[1]]
