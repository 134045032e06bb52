"""The fields that the inputs and results of all activities share."""

from goalward.protocol.events import Answered
from goalward.protocol.failure import Tries
from goalward.protocol.hook_records import HookNames, HookNotes
from goalward.protocol.identity import AgentName, Identity
from goalward.protocol.record import Count, Flag, Rare, Record
from goalward.protocol.routing import Routing
from goalward.protocol.supervision import ONCE, Retry
from goalward.protocol.untrusted import Sources


class Work(Record):
    """The input of an activity."""

    retry: Retry = ONCE
    timeout: float = 60
    routing: Rare[Routing] = None
    """Set once a worker could not do it."""
    agent_identity: Rare[Identity] = None
    handed_to: Rare[AgentName] = None
    """After a hand-off: the agent whose deps, models and facts the work uses."""
    tags: Rare[dict[str, str]] = None
    conversation: Rare[str] = None
    """The conversation in which this run, or the top one above it, is a turn."""
    top_ancestor: Rare[str] = None
    """In a sub-run: the id of the top run above it."""
    given_deps: Rare[str] = None
    unchecked_id: Rare[str] = None
    """The id of this run, or of the top one above it, if the store could not yet say whether it was used before."""
    traceparent: Rare[str] = None
    """The OpenTelemetry span under which this work's own spans belong, in W3C's form."""
    untrusted: Sources = ()
    """The mark of all that the work is given."""
    hooks: HookNames = ()
    """Those that the run has, innermost first."""


class EffectWork(Work):
    """Work that may be a side effect."""

    side_effect: bool = False
    retry_not_applied: bool = False
    ancestors: tuple[str, ...] = ()
    """The ids of the runs above this one, which must hear of its effects."""
    in_doubt: Flag = False
    """Whether an earlier round or execution was cut off or failed, so that its effect may have happened."""
    idempotent: Rare[bool] = None
    """What the code said when the run began, or the effect did. It counts where today's code says nothing."""
    round: Count = 0
    """How often its function has been set aside while its calls waited."""
    earlier_failures: Count = 0
    """How often it failed in those rounds."""
    has_earlier_calls: Flag = False
    """Whether the ledger has calls of an earlier try at its frame."""
    is_only_own_time: Flag = False
    """Whether its time-out leaves out the time in its calls."""
    approval: Rare[Answered] = None
    """For an action, or a tool that takes `ctx`: the approval that has let it run."""


class WorkResult(Record):
    """The result of an activity."""

    tries: Tries = Tries()
    untrusted: Sources = ()
    """The work's mark, with that of all that it has read."""
    hook_notes: HookNotes = ()


class RoundResult(WorkResult):
    """The result of a function that may make calls."""

    suspended: Flag = False
    """It was set aside, since its calls wait for long."""
    seen: Count = 0
    """The version of the outbox that it had seen by then."""
    failures: Count = 0
    """How often it has failed. It becomes the next round's `EffectWork.earlier_failures`."""
    in_doubt: Flag = False
    """Whether its effect may have happened. It becomes the next round's `EffectWork.in_doubt`."""
