"""How a running body and its workflow talk: calls go up in a signal, and results come back in a delivery.

The step's journal gives each result a version, counting up. A body says which version it has seen, and is sent all
that is newer. docs/architecture.md has a diagram.

A query can see events that no workflow task has taken yet. The task that takes them, together with later ones, may
number their results in another order. So a version from a query is only a hint: a body names each call that it waits
for, and fetches the results that a delivery left out from that delivery's own version.
"""

from pydantic import Field

from goalward.records.base import Record
from goalward.records.calls import CallOrSleep, CallResult
from goalward.records.failure import Failure

CALLS_SIGNAL = "calls"
CHANGES_QUERY = "journal_changes"
DELIVERY_ACTIVITY = "deliver results"
"""No tool can have this name, since it holds a space."""
DELIVERY_ID_PREFIX = "delivery-"


class Caller(Record):
    """One attempt at a body, and where its results go."""

    execution: str
    """The Temporal run id that scheduled the body."""
    body: str
    """The id of the body's activity."""
    attempt: int
    failures: int = 0
    """How often the body has failed, as opposed to losing its worker."""
    address: str
    """The task queue that only this attempt's worker polls."""
    ticket: str
    """Names this attempt on that worker."""


class NewCall(Record):
    key: str
    """The request's hash and occurrence: where the journal keeps its result."""
    peers: int = 1
    """How many paid calls the body has under way, for sharing a budget."""
    request: CallOrSleep


class CallBatch(Record):
    """The signal that a body sends. With no calls, it only asks for the results of those that are under way."""

    caller: Caller
    number: int
    """Counts this attempt's batches from 1."""
    seen: int = 0
    calls: tuple[NewCall, ...] = ()
    awaits: tuple[str, ...] = ()
    """The keys of calls that a query showed as under way, and that the body has made again."""


class ChangesQuery(Record):
    """Asks a body's journal for the results after a version."""

    body: str
    failures: int = 0
    after: int = 0


class JournalChanges(Record):
    """The results between two versions of a journal."""

    results: dict[str, CallResult] = Field(default_factory=dict)
    version: int = 0
    """The version that the reader has seen once it has these."""
    more: bool = False
    """Whether newer results were left out for their size. A query fetches them."""
    under_way: tuple[str, ...] = ()
    """In the answer to a query: the keys of the calls that have not ended."""


class Delivery(Record):
    ticket: str
    changes: JournalChanges
    idle_since_batch: int | None = None
    """Set while all calls up to this batch wait for people, so that the body may be set aside."""
    refusal: Failure | None = None
    """Set once the step can take no more calls, so that the body sends none."""


class Deliveries(Record):
    """The input of the activity that takes results to one worker."""

    address: str
    deliveries: tuple[Delivery, ...]
