"""What an execution starts from: after continue-as-new, a retry or an upgrade, and as a sub-run or a turn."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field
from temporalio.common import RawValue

from goalward._sdk.fence import FENCE, is_fence
from goalward.core.limits import REPEATED
from goalward.protocol.calls import AskModel, RunAgent
from goalward.protocol.conversation_records import Turn
from goalward.protocol.failure import Failure
from goalward.protocol.hook_records import HookNames
from goalward.protocol.identity import AgentName
from goalward.protocol.ledger_entries import Entry, LedgerRecord
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.record import Rare, Record, pack, raw_json, unpack
from goalward.protocol.said import Exchange
from goalward.protocol.sent import Sent
from goalward.protocol.status import Counts, Request
from goalward.protocol.steering import Steer
from goalward.protocol.steps import ItemRecord, StepRecord
from goalward.protocol.tool_work import ToolWork
from goalward.protocol.untrusted import Sources
from goalward.protocol.usage import Spend
from goalward.protocol.work import ActionWork, UndoWork

_CHUNK = 250


class Origin(Record):
    """Where a run comes from. All its executions share this."""

    root: str = ""
    """The seed of idempotency keys. If it is empty, the id of the run's first execution is."""
    depth: int = 0
    ancestors: tuple[str, ...] = ()
    """In a sub-run: the ids of the runs above it."""
    started_by: Rare[Entry] = None
    """In a sub-run: its entry in its parent's ledger."""
    conversation: Rare[str] = None
    """The conversation in which it, or the top run above it, is a turn."""
    allowance_usd: float | None = None
    default_budget_usd: Rare[float] = None
    """In a sub-run: what its parent had left of the default budget, if that holds."""
    patience: float | None = None
    """Its default patience. In a sub-run, that is its parent's."""
    unchecked_id: str | None = None
    """In a sub-run: the `Manifest.unchecked_id` of the top run."""
    given_deps: str | None = None
    """What names the object that `agent.run` was given as `deps=`, in the process that has it."""
    traceparent: Rare[str] = None
    """The OpenTelemetry span of its caller, if the first execution had one."""
    retry_of: str | None = None
    turn_options: Rare[str] = None
    """In a turn: its options as JSON text, for a steering message that becomes the next turn."""
    outer_turn: Rare[Turn] = None
    """In a sub-run: the turn that the top run above it is, whose history it reads."""
    caller_untrusted: Sources = ()
    """In a sub-run: its caller's mark. All its steps have that, since the caller has chosen to start it."""
    outer_hooks: HookNames = ()
    """In a sub-run: the hooks of the runs above it."""
    outer_notifier: Rare[AgentName] = None
    """In a sub-run: the nearest agent above it that has an `on_request`."""


class OpenStep(Record):
    """A step that has started and has not taken effect."""

    step: StepRecord
    """Its number, action, key and sources."""
    hoped: str | None
    approval_inputs: tuple[Message, ...] | None = None
    is_binding: bool = False
    next_item: int = 1
    has_counted_items: bool = False
    request: Request | None = None
    """Set if it is a wait that has begun."""


class OpenSubRun(Record):
    """A sub-run that its parent has not seen end."""

    entry: Entry
    request: RunAgent
    allowance_usd: float | None = None


class OpenFrame(Record):
    """A body that has begun, and whose step, item or undo has not been concluded.

    It starts again from its top, and the ledger answers its calls. An open tool loop so comes back to where it stood.
    """

    work: Annotated[ActionWork | UndoWork, Field(discriminator="kind")]
    """What starts its next round."""
    is_at_work: bool = True
    """False if it was set aside, or has asked its question."""
    failure: Failure | None = None
    """Set if it has failed, and only its supervision is left to do."""
    numbers: dict[str, int] = Field(default_factory=dict)
    """By key, the number that each of its calls has in the trace."""
    reported: tuple[str, ...] = ()
    """The `ref` of each reply and tool call that the trace has."""
    failures: dict[str, Failure] = Field(default_factory=dict)
    """By `ref`, how its tools have failed."""
    silent_repeats: tuple[str, ...] = ()
    """The `ref` of each call that got an equal call's result and no word of that, as it did before 0.3."""
    effects: tuple[ToolWork, ...] = ()
    """The side effects of its tools that are in flight."""
    sub_runs: tuple[OpenSubRun, ...] = ()


class Position(Record):
    """How far a run has come."""

    manifest: Manifest | None = None
    """Without it the run loads today's definition."""
    given: tuple[Message, ...] = ()
    has_unchecked_input: bool = False
    """Whether its hooks' `check_input` has yet to pass `given`."""
    steps: tuple[StepRecord, ...] = ()
    next_number: int = 1
    """Steps that do not count have used numbers too."""
    plan: tuple[tuple[str, str | None], ...] | None = None
    is_plan_exact: bool = True
    """False if it was read from a history, which does not say what outputs were hoped for."""
    ahead: tuple[StepRecord, ...] = ()
    """The steps that have ended before their clearance."""
    open_steps: tuple[OpenStep, ...] = ()
    step_starts: tuple[tuple[int, int | None, datetime], ...] = ()
    """When the open steps began."""
    frames: tuple[OpenFrame, ...] = ()
    requests: tuple[Request, ...] = ()
    """The approvals and questions that are open, with their deadlines."""
    ending: Failure | None = None
    """Set if the run was cancelled, or has begun to end for another reason."""
    unsettled: tuple[str, ...] = ()
    """The actions whose outcome is unknown."""
    spend: Spend = Spend()
    counts: Counts = Counts()
    outwaited: float = 0
    """Seconds of patience that the present outage has used."""
    awaits_turn: bool = False
    """In a sub-run: its side effects must wait until its parent lets them go."""
    unread: tuple[Sent, ...] = ()
    message_ids: tuple[str, ...] = ()
    taken: dict[int, Sent] = Field(default_factory=dict)
    """The message that each wait took, by its step, in case that step is done again."""
    turn: Turn | None = None
    """Set if the run is a turn of a conversation."""
    exchanges: tuple[Exchange, ...] = ()
    steering: tuple[Steer, ...] = ()
    """The steering messages that no loop has read."""
    steering_ids: tuple[str, ...] = ()
    briefs: dict[str, AskModel] = Field(default_factory=dict)
    """By name, the prompt and the tools of each declared agent that has had the loop."""


class Checkpoint(Origin, Position, LedgerRecord):
    """All that an execution needs in order to go on with a run. It is the workflow's third argument."""

    carried_from: Rare[str] = None
    """In a sub-run whose parent was carried over: the execution whose history has all the rest."""


def checkpoint_of(origin: Origin, position: Position, ledger: LedgerRecord) -> Checkpoint:
    """Return the checkpoint with these three parts. Each may be another checkpoint, of which that part is taken."""
    parts = ((Origin, origin), (Position, position), (LedgerRecord, ledger))
    return Checkpoint(**{name: getattr(part, name) for kind, part in parts for name in kind.model_fields})


class _Chunk(Record):
    steps: tuple[StepRecord, ...] = ()
    items: tuple[ItemRecord, ...] = ()
    entries: tuple[Entry, ...] = ()


def pack_checkpoint(checkpoint: Checkpoint) -> list[RawValue]:
    """Return the checkpoint as workflow arguments: first all but the steps, items and entries, then those in chunks.

    A full chunk seldom changes, so the store keeps it once for all later executions, and history only names it. The
    last argument keeps an older worker from taking the execution.
    """
    chunks = [
        _lean(_Chunk.model_validate({name: records[start : start + _CHUNK]}))
        for name in _Chunk.model_fields
        for records in [getattr(checkpoint, name)]
        for start in range(0, len(records), _CHUNK)
    ]
    for chunk in chunks:
        chunk.payload.metadata[REPEATED] = b"true"
    emptied: dict[str, Any] = dict.fromkeys(_Chunk.model_fields, ())
    return [pack(checkpoint.model_copy(update=emptied)), *chunks, RawValue(FENCE)]


def is_checkpoint(args: Sequence[RawValue]) -> bool:
    """Return whether `pack_checkpoint` has made these arguments, and not an earlier release."""
    return bool(args) and is_fence(args[-1].payload)


def unpack_checkpoint(args: Sequence[RawValue]) -> Checkpoint:
    chunks = [unpack(_Chunk, chunk) for chunk in args[1:-1]]
    joined = {name: tuple(one for chunk in chunks for one in getattr(chunk, name)) for name in _Chunk.model_fields}
    return unpack(Checkpoint, args[0]).model_copy(update=joined)


def _lean(chunk: _Chunk) -> RawValue:
    return raw_json(chunk.model_dump_json(exclude_defaults=True))
