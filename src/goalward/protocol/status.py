"""What a run shows of itself, so that it can be listed and answered with no worker."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from goalward.core.text.unicode import clean
from goalward.protocol.failure import FailureKind
from goalward.protocol.hook_records import HookNotes
from goalward.protocol.record import Flag, Rare, Record
from goalward.protocol.result import Ending
from goalward.protocol.steps import UndoRecord
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Spend

STATUS_MEMO = "goalward"
EVENT_MEMO = "goalward_event"
ENGINE_MEMO = "goalward_engine"
"""The number of the engine that runs an execution, from the third on."""
ATTENDED_MEMO = "goalward_attended"
"""Set on a run whose caller is waiting for it."""
NEW_ID_MEMO = "goalward_new_id"
"""Set on a run whose id was drawn at random, and so cannot be that of an erased run."""
CHECKED_ID_MEMO = "goalward_checked_id"
"""Set on a run whose client has made sure that no earlier run had its id."""
TRACEPARENT_MEMO = "goalward_traceparent"
"""Set on a run whose caller was inside an OpenTelemetry span."""
SEARCH_ATTRIBUTES = ("GoalwardAgent", "GoalwardGoal", "GoalwardState")

State = Literal["running", "waiting", Ending]
OPEN_STATES = ("running", "waiting")


class Counts(Record):
    """How many model calls and tool calls a run has made."""

    model_calls: int = 0
    tool_calls: int = 0


class Request(Record):
    """Something that a run waits for: a person's approval or answer, or a message."""

    id: str
    """What `Run.approve`, `Run.deny` and `Run.answer` take as `request`."""
    kind: Literal["approval", "question", "message"]
    step: int
    """The number of the step that waits."""
    item: Rare[int] = None
    """If one item of the step's list waits, its position, from 1."""
    name: str
    """The name of the action or the tool."""
    text: str
    """What a person is shown."""
    answer_schema: dict[str, Any] | None = None
    """For a question or a wait, the JSON Schema of the answer or the message."""
    deadline: datetime | None = None
    """When the request times out, or None if it never does."""
    message: Rare[str] = None
    """For a wait, the name of the class of the message to send."""
    tool_call: Rare[str] = None
    """For a tool's approval, the call's `ref`. Such an approval can edit the arguments."""
    on_denial: Rare[Literal["tell_model", "skip"]] = None
    """Set if a denial does not end the run: the model is told of it instead, or the item is left out."""
    untrusted: Sources = ()
    """For an approval, the sources of untrusted text that its caller has read."""


class Status(Record):
    """A run's state and open requests, as kept in its workflow's memo."""

    agent: str
    goal: str | None = None
    state: State = "running"
    headline: str = ""
    reason: str | None = None
    cause: FailureKind | None = None
    spares_parent: bool = False
    """Whether the cause concerns this sub-run alone: its own budget is spent, or its question has timed out."""
    spend: Spend = Spend()
    counts: Counts = Counts()
    waiting: tuple[Request, ...] = ()
    """The oldest few of the open requests."""
    more_waiting: bool = False
    """Whether there are others, which only the run's events list."""
    undone: tuple[UndoRecord, ...] = ()
    unsettled: str | None = None
    """The action whose outcome is unknown. A retry must see it succeed."""
    more_unsettled: tuple[str, ...] = ()
    """Further actions whose outcome is unknown, which ran beside `unsettled`."""
    is_sub_run: bool = False
    delay: str | None = None
    """What the run is outwaiting, if that is no person."""
    standing: tuple[str, ...] = ()
    """Once it has ended: the names of its side effects that stand."""
    tags: Rare[dict[str, str]] = None
    untrusted: Sources = ()
    """Once it has ended: its `Result.untrusted`."""
    hook_notes: HookNotes = ()
    """If a hook has blocked it, what that has said."""
    wants_turn: Flag = False
    """In a sub-run: whether a side effect waits until the parent lets it go."""

    @property
    def all_unsettled(self) -> tuple[str, ...]:
        """All the actions whose outcome is unknown."""
        return (self.unsettled, *self.more_unsettled) if self.unsettled else ()


def unsettled_fields(actions: Iterable[str]) -> dict[str, Any]:
    """Return the fields in which a `Status` names the actions whose outcome is unknown."""
    first, *more = *actions, None
    return {"unsettled": first, "more_unsettled": tuple(more[:-1])}


def tags_in(options: object) -> dict[str, str] | None:
    """Return the tags among options that nothing has validated yet. A run that refuses its input is found by them."""
    tags = options.get("tags") if isinstance(options, dict) else None
    pairs = list(tags.items())[:32] if isinstance(tags, dict) else []
    return {clean(str(name))[:100]: clean(str(value))[:500] for name, value in pairs} or None


class SubRunRequest(Record):
    run: str
    request: Request


class SubRunStatus(Record):
    run: str
    status: Status
    asked: Rare[SubRunRequest] = None
    """The oldest request that is open in the sub-run, or else in one of its own sub-runs."""
    spent_usd: Rare[float] = None
    """Under the default budget: what the sub-run has spent so far, with its own open sub-runs."""
