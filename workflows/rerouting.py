"""Takes work that one worker cannot do to the next that may, or waits until such a worker starts.

The worker that refuses names the next one (`activities/referrals.py`), since it can see which workers there are.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from goalward.core.copying import with_fields
from goalward.ledger.activity_events import referral_of, was_not_taken
from goalward.protocol.attempt_progress import Progress
from goalward.protocol.failure import FailureError
from goalward.protocol.routing import Routing
from goalward.protocol.work import AnyWork

from .reporting.reporter import Reporter
from .scope import Scope

TIME_TO_TAKE = timedelta(seconds=3)
"""How long work waits on one worker's own queue. A worker always polls that, so one that takes longer is gone."""
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 900.0
_PARKED_PAUSE = 86_400.0


@dataclass(frozen=True)
class Offer:
    """Work to schedule, and where."""

    work: AnyWork
    address: str | None = None
    """The own task queue of the one worker that it is for, or None for any worker."""


async def next_offer(
    scope: Scope, reporter: Reporter, offer: Offer, error: ActivityError, was_signalled: Callable[[], bool]
) -> Offer | None:
    """Return where the work goes after this error, or None if the error is its outcome.

    A parked run asks again once it `was_signalled` since the offer was made, as resuming does.

    Raises FailureError if the scope stops while the work waits for a worker.
    """
    referral, waiter = referral_of(error.cause), f"worker for {error.activity_id}"
    if offer.address and offer.work.routing and was_not_taken(error.cause):
        return _rerouted(offer, _after_silence(offer.work.routing, offer.address, error.cause))
    if referral is None:
        return None
    routing = referral.routing
    if referral.to:
        return _rerouted(offer, routing, referral.to)
    reason = referral.reason if referral.is_parked else f"waiting for another worker: {referral.reason}"
    reporter.set_delay(waiter, reason, is_new=not routing.waited)
    # A pause is a tenth of the wait so far. That is soon enough, and a wait of weeks still fits into history.
    pause = min(max(_FIRST_PAUSE, routing.waited / 10), _LONGEST_PAUSE)
    with contextlib.suppress(TimeoutError, FailureError):
        if referral.is_parked:
            await scope.until(was_signalled, _PARKED_PAUSE, "Parked")
        else:
            await scope.until(lambda: False, pause, "Waiting for a worker")
    reporter.set_delay(waiter, None)
    scope.check()
    return _rerouted(offer, with_fields(routing, refused_by=(), waited=routing.waited + pause))


def _after_silence(routing: Routing, address: str, timeout: BaseException | None) -> Routing:
    """Return the routing after a worker has not taken an attempt. It may have died during an earlier one."""
    beats = timeout.last_heartbeat_details if isinstance(timeout, ActivityTimeout) else ()
    progress = Progress.model_validate(beats[0]) if beats else routing.progress
    return with_fields(routing, refused_by=(*routing.refused_by, address), progress=progress)


def _rerouted(offer: Offer, routing: Routing, address: str | None = None) -> Offer:
    return Offer(with_fields(offer.work, routing=routing), address)
