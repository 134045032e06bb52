"""What a run's ledger holds: all that a later start of the same code must know of the earlier ones."""

from typing import Any, Literal

from pydantic import Field

from goalward.protocol.chat import TranscriptNode
from goalward.protocol.edits import Edit
from goalward.protocol.events import Answered
from goalward.protocol.failure import Failure
from goalward.protocol.record import Record
from goalward.protocol.sent import Sent
from goalward.protocol.steps import ItemRecord, StepRecord, UndoRecord
from goalward.protocol.untrusted import Sources

Mark = Literal[
    "read_key",  # Its function has read its idempotency key, so a repeat is harmless.
    "applied",  # It has returned.
    "doubtful",  # Its outcome is unknown.
    "unasked",  # It was not asked for again, and a changed call has ended the run.
    "same",  # A person has said that the changed call is this effect in other words.
    "new",  # A person has said that the changed call is another effect.
    "try_again",  # It has failed, and a person wants it tried although another effect took its place.
    "shared",  # Its frame may never run again, so an equal call of any frame gets it back.
]


class Outcome(Record):
    """How an entry ended."""

    value: Any = None
    remark: str = ""
    """What the model was told before a tool's result."""
    excerpt: str = ""
    """What the model was given in place of a result that is too large."""
    failure: Failure | None = None
    untrusted: Sources = ()
    position: int = 0
    """When it ended, on the scale of `Entry.position`."""


class Effect(Record):
    """The state of a side effect."""

    step_key: str = ""
    """The key of its step. For an item, that is its list's."""
    equal: str = ""
    """The key that equal calls share. The first of them has it as its idempotency key."""
    arguments_key: str = ""
    """The key of all the arguments, where `key=` makes only some of them its identity."""
    identity: str = ""
    """Set if it has `key=`: a hash of what that names, which is the same in every run."""
    key_number: int = 1
    """Rises with each `NotApplied`, since a provider may remember the decline of a key."""
    marks: tuple[Mark, ...] = ()
    begun_by: tuple[str, ...] = ()
    """The attempts that may have sent it."""
    returned: str | None = None
    """The JSON of its activity's result, if it must not be sent again to get that."""
    names: tuple[str, ...] = ()
    """Once it has happened: what a run's reason calls it. A sub-run can have several."""
    sub_runs: tuple[str, ...] = ()
    """The ids of the sub-run that it happened in, and of the sub-runs above that."""


class Asked(Record):
    """How a body made a call, by which its next start finds that call again."""

    likeness: str = ""
    """What a call that counts as the same shares with it, though its key differs."""
    branch: str | None = None
    """The task of the body that made it. None if that was not recorded."""
    text: str = ""
    """The start of the request, for people."""
    opening: TranscriptNode | None = None
    """For a model, the transcript as it was first asked. The keys of its replies are made from this."""
    untrusted: Sources = ()
    """The caller's mark when it was first made. A later start that gets its outcome has that mark too."""


class Entry(Record):
    """One thing that a frame has asked for, and what came of it.

    - "call": a call of `ctx`. That of `ctx.once` has its value as its outcome, and a sleep its deadline.
    - "reply", "lookup": one request to a model, and one call of a tool that has no side effect.
    - "effect", "sub_run": a side effect of a tool or an action, and a sub-agent's run.
    - "spend": a report of `ctx.spend` that has been counted.
    - "steering": the texts from a person that one tool loop has read. "loop": a `LoopState`.
    - "hooked": the arguments that `before_tool` first made of a side effect's.
    """

    kind: Literal["call", "reply", "lookup", "effect", "sub_run", "spend", "steering", "loop", "hooked"]
    key: str
    frame: str = ""
    """The key of the frame that it belongs to."""
    call: str = ""
    """For an effect or a sub-run: the key of its call, and after a slash which of that call's equal ones it is."""
    name: str = ""
    """The tool's name. For a call, its kind."""
    arguments: Any = None
    position: int = 0
    """Orders the entries by when they began. It is 0 for an effect that has a key and has not been sent."""
    outcome: Outcome | None = None
    effect: Effect | None = None
    asked: Asked | None = None
    is_correction: bool = False
    """For a reply: whether its request told the model that an answer did not fit."""
    is_closed: bool = False
    """Whether it is only kept for `ctx.calls`, and is not used again."""


class Unfinished(Record):
    """A step that has begun and has not succeeded."""

    key: str
    number: int
    action: str
    planned: tuple[str, ...] = ()
    """The actions of the plan that it was part of. One that is not among them may be taking over from it."""


class SubRunProgress(Record):
    """What a retry would keep of a sub-run."""

    steps: tuple[StepRecord, ...]
    next_number: int
    taken: dict[int, Sent]
    ledger: "LedgerRecord"


class Remains(Record):
    """What a sub-run that has failed leaves with the runs above it, in case they start it again."""

    sub_runs: tuple[str, ...]
    """Its id, after those of the sub-runs above it."""
    messages: tuple[Sent, ...]
    """All that were sent to it."""
    progress: SubRunProgress | None = None
    """Set if a side effect of it may stand. What led to that effect must be the same when it starts again."""


class LedgerRecord(Record):
    """A whole ledger, as data."""

    entries: tuple[Entry, ...] = ()
    items: tuple[ItemRecord, ...] = ()
    undone: tuple[UndoRecord, ...] = ()
    unfinished: tuple[Unfinished, ...] = ()
    failed_frames: tuple[str, ...] = ()
    """The frames that have failed by their own fault, and so ask anew if the run tries them again."""
    approved: dict[str, Answered | None] = Field(default_factory=dict)
    """By request, the approval. Of one that 0.2 carried into a new execution, nothing more is known."""
    denials: tuple[Answered, ...] = ()
    """The denials that did not end the run, which are not asked for again."""
    edits: tuple[Edit, ...] = ()
    unknown_calls: tuple[str, ...] = ()
    """The tools whose calls were too many to keep."""
    remains: tuple[Remains, ...] = ()
    untrusted: Sources = ()
    """The sources of all the untrusted text that any part of the run has read."""
