"""How a running body and its workflow talk: calls go up in a signal, and results come back in a delivery.

The frame's outbox gives each result a version, counting up. A body says which version it has seen, and is sent all
that is newer. docs/architecture.md follows one call.

Where one worker has both the run and the body, the workflow hands results over in memory. A delivery then follows only
if the body has not shown within a second that it has them.

A query can see events that no workflow task has taken yet. The task that takes them, together with later ones, may
number their results in another order. So a version from a query is only a hint: a body names each call that it waits
for, and fetches the results that a delivery left out from that delivery's own version.
"""

from pydantic import Field

from goalward.protocol.calls import AnyCall, CallResult
from goalward.protocol.failure import Failure
from goalward.protocol.record import Record

CHANGES_QUERY = "journal_changes"
DELIVERY_ACTIVITY = "deliver results"
"""No tool can have this name, since it holds a space."""
DELIVERY_ID_PREFIX = "delivery-"
EXECUTION_ACTIVITY = "name execution"
"""Returns the id of the execution that runs it."""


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
    """The request's hash, and which of the equal requests it is."""
    likeness: str = ""
    branch: str | None = None
    """These two are kept in the ledger's `Asked`."""
    peers: int = 1
    """How many paid calls the body has under way, for sharing a budget."""
    request: AnyCall


class CallBatch(Record):
    """The signal that a body sends. With no calls, it only asks for the results of those that are under way."""

    caller: Caller
    frame: str = ""
    number: int
    """Counts this attempt's batches from 1."""
    seen: int = 0
    calls: tuple[NewCall, ...] = ()
    awaits: tuple[str, ...] = ()
    """The keys of calls that a query showed as under way, and that the body has made again."""
    reused: tuple[tuple[int, int], ...] = ()
    """Which of its earlier calls the body has made again: ranges of their places in `Changes.earlier`."""
    is_settled: bool = False
    """Whether the body can make no further call before it gets a result."""
    is_beside_run: bool = False
    """Whether its worker seems to have the run's workflow too."""
    awaits_no_others: bool = False
    """Whether it waits for this batch's calls alone, so that no earlier result need be sent."""


class ChangesQuery(Record):
    """Asks a body's outbox for the results after a version."""

    body: str
    failures: int = 0
    after: int = 0
    wants_earlier: bool = False


class EarlierCall(Record):
    """A call that the body made in an earlier start."""

    key: str
    likeness: str = ""
    branch: str | None = None


class Changes(Record):
    """The results between two versions of an outbox."""

    results: dict[str, CallResult] = Field(default_factory=dict)
    version: int = 0
    """The version that the reader has seen once it has these."""
    more: bool = False
    """Whether newer results were left out for their size. A query fetches them."""
    under_way: tuple[str, ...] = ()
    """In the answer to a query: the keys of the calls that have not ended."""
    earlier: tuple[EarlierCall, ...] = ()
    """In the answer to a query that wants them: all the frame's calls so far, oldest first."""


class Delivery(Record):
    ticket: str
    changes: Changes
    idle_since_batch: int | None = None
    """Set while all calls up to this batch wait for people, so that the body may be set aside."""
    refusal: Failure | None = None
    """Set once the step can take no more calls, so that the body sends none."""
    wants_report: bool = False
    """Set while a side effect is held back until the body has said which of its earlier calls it makes again."""


class Deliveries(Record):
    """The input of the activity that takes results to one worker."""

    address: str
    deliveries: tuple[Delivery, ...]
