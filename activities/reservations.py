"""Holds each model call back until its tenant's limits and the throttles allow it, and settles it afterwards."""

import asyncio
import contextlib
import functools
import random
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from goalward.activities.attempt_rules import AttemptFailed, MustWait
from goalward.activities.attempts import Attempt
from goalward.activities.resources.body_slots import Slots
from goalward.core.cancelling import in_background
from goalward.core.retry_loop import retry
from goalward.core.settings import Settings
from goalward.core.text.display import dollars
from goalward.protocol.record import digest
from goalward.protocol.tenants import tenant_of
from goalward.store.accounts import Accounts, Claim
from goalward.store.grants import Grant, Limit, Refusal, Want
from goalward.store.store import StoreError

_LONGEST_PAUSE = 0.25
_SECONDS_TO_SETTLE = 2
"""How long a reply waits for its settlement, which then goes on in the background."""
_HEARTBEATS_IN_LEASE = 3
_MOST_HELD_BACK = 100
"""Of one tenant's calls on one worker. Each holds its prompt in memory, so further ones wait in Temporal."""


@dataclass
class Reservation:
    """What one call may spend, and what it has. Its caller fills in the latter."""

    grant: Grant
    spent_usd: float = 0
    reply_tokens: int = 0
    """The room to give the tenant's later replies."""


@dataclass
class _Line:
    """One account's calls that wait on this worker. Only the first asks the store."""

    waiting: dict[Attempt, asyncio.Event] = field(default_factory=dict)
    """In the order of their coming, each with what is set once it is first."""
    lent: dict[Attempt, contextlib.ExitStack] = field(default_factory=dict)
    """Those that have lent their slots."""


class Reservations:
    """One worker's reservations."""

    def __init__(self, accounts: Accounts, settings: Settings, slots: Slots) -> None:
        self._accounts, self._slots, self._worker = accounts, slots, secrets.token_hex(8)
        self._seconds = settings.heartbeat_timeout * _HEARTBEATS_IN_LEASE
        throttle = Limit(calls_at_once=settings.calls_at_once, calls_per_minute=settings.calls_per_minute)
        self._throttle = None if throttle == Limit() else throttle
        self._throttle_account = f"endpoint {digest(settings.base_url)}"
        self._lines: dict[str, _Line] = {}
        self._open: set[str] = set()
        self._settling: set[asyncio.Task[None]] = set()
        self._renewing: asyncio.Task[None] | None = None

    @contextlib.asynccontextmanager
    async def hold(self, attempt: Attempt, want: Want, model: str) -> AsyncIterator[Reservation]:
        """Wait until the call may start, and count it as under way for the length of the block.

        Raises:
            AttemptFailed: The tenant's cap does not allow it.
            MustWait: Too many of the tenant's calls wait here already.
        """
        tenant, reservation = tenant_of(attempt.info.workflow_id), Reservation(Grant(0))
        if not (tenant or self._throttle):
            yield reservation
            return
        async with contextlib.AsyncExitStack() as held:
            # It stays first in its tenant's line until the throttle lets it go. So tenants take turns at that.
            async with contextlib.AsyncExitStack() as lines:
                lines.enter_context(attempt.waiting())
                if tenant:
                    await lines.enter_async_context(self._first_in_line(tenant, attempt))
                    answer = await held.enter_async_context(self._reserved(tenant, attempt, want, reservation))
                    if not isinstance(answer, Grant):
                        raise _unpriced(tenant, model) if answer == "unpriced" else await self.cap_is_met(tenant)
                    reservation.grant = answer
                if self._throttle:
                    account = self._throttle_account
                    await lines.enter_async_context(self._first_in_line(account, attempt))
                    await held.enter_async_context(self._reserved(account, attempt, Want(), Reservation(Grant(0))))
            yield reservation

    async def close(self) -> None:
        """Give the last settlements a moment, or they would run out and count in full."""
        if self._settling:
            await asyncio.wait(self._settling, timeout=_SECONDS_TO_SETTLE)
        for task in filter(None, [*self._settling, self._renewing]):
            task.cancel()

    @contextlib.asynccontextmanager
    async def _first_in_line(self, account: str, attempt: Attempt) -> AsyncIterator[None]:
        line = self._lines.setdefault(account, _Line())
        if len(line.lent) >= _MOST_HELD_BACK:
            age = (datetime.now(UTC) - attempt.info.scheduled_time).total_seconds()
            raise MustWait("its tenant has many calls waiting", min(max(5, age / 4), 900))
        line.waiting[attempt] = is_first = asyncio.Event()
        try:
            if line.lent:
                self._hold_back(account)
            if len(line.waiting) > 1:
                await is_first.wait()
            is_first.set()
            yield
        finally:
            del line.waiting[attempt]
            line.lent.pop(attempt, contextlib.ExitStack()).close()
            if not line.waiting:
                del self._lines[account]
            elif is_first.is_set():
                line.waiting[min(line.waiting, key=lambda one: one.info.priority.priority_key or 3)].set()

    def _hold_back(self, tenant: str | None) -> None:
        """Have a tenant's waiting calls lend their slots, so that one tenant that must wait holds up no other."""
        line = self._lines.get(tenant or "", _Line())
        for attempt in line.waiting.keys() - line.lent.keys():
            line.lent[attempt] = contextlib.ExitStack()
            line.lent[attempt].enter_context(self._slots.lend(attempt))

    @contextlib.asynccontextmanager
    async def _reserved(
        self, account: str, attempt: Attempt, want: Want, reservation: Reservation
    ) -> AsyncIterator[Grant | Refusal]:
        claim = Claim(account, secrets.token_hex(8), self._worker)
        throttle = self._throttle if account == self._throttle_account else None
        reserve, pause = functools.partial(self._accounts.reserve, claim, want, self._seconds, throttle), 0.02
        asking = in_background(reserve())  # A cancel does not stop its transaction, so the settlement must follow it.
        try:
            while (answer := await _unless_store_is_down(asking, attempt)) == "wait":
                for tenant in {tenant_of(one.info.workflow_id) for one in self._lines[account].waiting}:
                    self._hold_back(tenant)
                # Chance, and not who has just had a call, decides among the workers that wait.
                await asyncio.sleep((pause := min(pause * 1.5, _LONGEST_PAUSE)) * random.uniform(0.5, 1))
                asking = in_background(reserve())
            self._open.add(claim.call)
            if self._renewing is None or self._renewing.done():
                self._renewing = in_background(self._keep_renewing())
            yield answer
        finally:
            self._settling.add(settling := in_background(self._settle(claim, reservation, asking)))
            settling.add_done_callback(self._settling.discard)
            await asyncio.wait([settling], timeout=_SECONDS_TO_SETTLE)

    async def _settle(self, claim: Claim, reservation: Reservation, asking: "asyncio.Task[Grant | Refusal]") -> None:
        await asyncio.wait([asking])
        settle = functools.partial(self._accounts.settle, claim, reservation.spent_usd, reservation.reply_tokens)
        try:
            await retry(settle, lambda error: isinstance(error, StoreError))
        finally:
            self._open.discard(claim.call)

    async def _keep_renewing(self) -> None:
        while self._open:
            await asyncio.sleep(self._seconds / 5)
            with contextlib.suppress(StoreError):
                await self._accounts.renew(list(self._open), self._seconds)

    async def cap_is_met(self, tenant: str, unsettled_usd: float = 0) -> AttemptFailed:
        """Return the failure of a call for which the tenant's cap leaves too little."""
        figures = ""
        with contextlib.suppress(StoreError):
            (now,) = await self._accounts.report(tenant)
            until = f" until {now.resets_at:%Y-%m-%d} UTC" if now.resets_at else ""
            figures = f" (cap {dollars(now.usd)}{until}, spent {dollars(now.spent_usd + unsettled_usd)})"
        mend = f"raise it with `goalward limit {tenant} --usd`, and retry"
        return AttemptFailed("tenant_limit", f"the tenant {tenant} has reached its spending limit{figures}; {mend}")


async def _unless_store_is_down(asking: "asyncio.Task[Grant | Refusal]", attempt: Attempt) -> Grant | Refusal:
    """Return the store's answer, or "wait" while it is down: a call that cannot be counted is not sent."""
    try:
        answer = await asyncio.shield(asking)
    except StoreError as error:
        attempt.wait_for(f"Waiting for the store. {error}")
        return "wait"
    attempt.wait_for("Waiting for its tenant's limit, or for the throttle." if answer == "wait" else None)
    return answer


def _unpriced(tenant: str, model: str) -> AttemptFailed:
    mend = "give the model a price=, or set the option prices"
    return AttemptFailed("tenant_limit", f"{model} has no known price, so the limit of {tenant} cannot hold; {mend}")
