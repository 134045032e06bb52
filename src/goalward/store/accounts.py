"""What each tenant, and each throttled endpoint, has spent and has under way, over all workers.

A call reserves before it is sent and settles afterwards. Its worker renews the reservation meanwhile. One that runs out
counts as spent in full, since its worker may have died and the provider billed all of it. If its worker was only cut
off, a late settlement puts that right.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

import sqlalchemy as sa

from goalward.store.grants import Grant, Limit, Period, Refusal, Use, Want, decide, period_around
from goalward.store.store import Store
from goalward.store.tables import limits, reservations, spend

_MINUTE = 60
_SECONDS_TO_SETTLE_LATE = 86_400


@dataclass(frozen=True)
class TenantLimit:
    """A tenant's limits and its use of them.

    Attributes:
        tenant: Its name.
        usd: Its cap for each period, or None.
        per: The period: "day", "week", "month" or "total".
        spent_usd: What its model calls have cost in this period.
        reserved_usd: The most that its calls under way may cost.
        resets_at: When the next period begins, or None for "total".
        calls_at_once: How many of its model calls may be under way, or None.
        calls_under_way: How many are.
    """

    tenant: str
    usd: float | None
    per: Period
    spent_usd: float
    reserved_usd: float
    resets_at: datetime | None
    calls_at_once: int | None
    calls_under_way: int


class Claim(NamedTuple):
    """Names one reservation."""

    account: str
    """A tenant's name, or for a throttle a text that no tenant can have."""
    call: str
    worker: str


class Accounts:
    """The accounts of one Temporal namespace. All times are the database's, so that hosts need not agree on them."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store, self._namespace = store, namespace

    async def set_limit(self, tenant: str, limit: Limit) -> None:
        amounts = {"usd": limit.usd, "per": limit.per, "calls_at_once": limit.calls_at_once}
        insert = self._store.insert(limits).values(**self._key(tenant), **amounts)
        upsert = insert.on_conflict_do_update(index_elements=["namespace", "account"], set_=amounts)
        await self._store.run(lambda connection: connection.execute(upsert))

    async def report(self, tenant: str | None) -> list[TenantLimit]:
        """Return this tenant's limits and use, or with None those of all that have either."""

        def read(connection: sa.Connection) -> list[TenantLimit]:
            known = sa.union(*(sa.select(t.c.account).filter_by(namespace=self._namespace) for t in (limits, spend)))
            now = self._now(connection)
            return [
                self._report(connection, one, now) for one in sorted([tenant] if tenant else connection.scalars(known))
            ]

        return await self._store.run(read)

    async def reserve(self, claim: Claim, want: Want, seconds: float, throttle: Limit | None) -> Grant | Refusal:
        """Reserve for a call, for `seconds`, or return why not. The limit is `throttle`, or else the tenant's own."""

        def reserve(connection: sa.Connection) -> Grant | Refusal:
            self._store.lock(connection, f"{self._namespace} {claim.account}")
            now = self._now(connection)
            self._tidy(connection, claim, now)
            limit = throttle or self._limit(connection, claim.account)
            grant = decide(limit, self._use(connection, claim.account, limit.per, now, claim.worker), want)
            if isinstance(grant, Grant):
                row = {**claim._asdict(), "usd": grant.usd, "started_at": now, "expires_at": now + seconds}
                connection.execute(reservations.insert(), {"namespace": self._namespace, **row})
            return grant

        return await self._store.run(reserve)

    async def renew(self, calls: Collection[str], seconds: float) -> None:
        is_open = reservations.c.call.in_(calls) & reservations.c.expires_at.is_not(None)
        renewal = reservations.update().where(is_open).values(expires_at=self._store.now() + seconds)
        await self._store.run(lambda connection: connection.execute(renewal))

    async def settle(self, claim: Claim, usd: float, reply_tokens: int = 0) -> None:
        """End a reservation, and count `usd` as spent. Nothing happens if it was settled before, or never made."""
        own = (reservations.c.call == claim.call) & reservations.c.usd.is_not(None)
        found = sa.select(reservations).filter_by(**self._key(claim.account)).where(own)
        ending = reservations.update().filter_by(**self._key(claim.account)).where(own)

        def settle(connection: sa.Connection) -> None:
            self._store.lock(connection, f"{self._namespace} {claim.account}")
            if row := connection.execute(found).first():
                connection.execute(ending.values(usd=None, expires_at=None))
                charged = row.usd if row.expires_at is None else 0
                self._charge(connection, claim.account, row.started_at, usd - charged, reply_tokens)

        await self._store.run(settle)

    def _key(self, account: str) -> dict[str, str]:
        return {"namespace": self._namespace, "account": account}

    def _now(self, connection: sa.Connection) -> float:
        return float(connection.execute(sa.select(self._store.now())).scalar_one())

    def _limit(self, connection: sa.Connection, tenant: str) -> Limit:
        query = sa.select(limits.c.usd, limits.c.per, limits.c.calls_at_once).filter_by(**self._key(tenant))
        return Limit(*connection.execute(query).first() or ())

    def _tidy(self, connection: sa.Connection, claim: Claim, now: float) -> None:
        """Charge the reservations that have run out, and drop those that count no more.

        The claim's own is there if an earlier try to reserve was committed and not confirmed.
        """
        row, key = reservations.c, self._key(claim.account)
        is_old = row.started_at < now - sa.case((row.usd.is_(None), _MINUTE), else_=_SECONDS_TO_SETTLE_LATE)
        is_gone = (row.expires_at.is_(None) & is_old) | (row.call == claim.call)
        connection.execute(reservations.delete().filter_by(**key).where(is_gone))
        lost = reservations.update().filter_by(**key).where(row.expires_at < now).values(expires_at=None)
        for one in connection.execute(lost.returning(row.usd, row.started_at)).all():
            self._charge(connection, claim.account, one.started_at, one.usd, 0)

    def _use(self, connection: sa.Connection, account: str, per: Period, now: float, worker: str = "") -> Use:
        row, func = reservations.c, sa.func
        is_open = row.expires_at >= now
        held: sa.Select[*tuple[Any, ...]] = sa.select(
            func.sum(row.usd).filter(row.expires_at < now),
            func.sum(row.usd).filter(is_open),
            func.sum(row.usd).filter(is_open & (row.worker == worker)),
            func.count().filter(is_open),
            func.count().filter(row.started_at > now - _MINUTE),
        )
        lost, reserved, here, under_way, started = connection.execute(held.filter_by(**self._key(account))).one()
        totals = sa.select(func.sum(spend.c.usd), func.max(spend.c.reply_tokens)).filter_by(**self._key(account))
        first_day = period_around(per, _day_of(now))[0].toordinal()
        spent, reply_tokens = connection.execute(totals.where(spend.c.day >= first_day)).one()
        return Use((spent or 0) + (lost or 0), reserved or 0, here or 0, under_way, started, reply_tokens or 0)

    def _charge(self, connection: sa.Connection, account: str, at: float, usd: float, reply_tokens: int) -> None:
        if not (usd or reply_tokens):
            return
        row = {**self._key(account), "day": _day_of(at).toordinal(), "usd": usd, "reply_tokens": reply_tokens}
        longest = sa.case((spend.c.reply_tokens < reply_tokens, reply_tokens), else_=spend.c.reply_tokens)
        upsert = self._store.insert(spend).on_conflict_do_update(
            index_elements=["namespace", "account", "day"], set_={"usd": spend.c.usd + usd, "reply_tokens": longest}
        )
        connection.execute(upsert, row)

    def _report(self, connection: sa.Connection, tenant: str, now: float) -> TenantLimit:
        limit = self._limit(connection, tenant)
        use, next_day = self._use(connection, tenant, limit.per, now), period_around(limit.per, _day_of(now))[1]
        return TenantLimit(
            tenant=tenant,
            usd=limit.usd,
            per=limit.per,
            spent_usd=round(use.spent_usd, 12),
            reserved_usd=round(use.reserved_usd, 12),
            resets_at=datetime.combine(next_day, time(), UTC) if next_day else None,
            calls_at_once=limit.calls_at_once,
            calls_under_way=use.under_way,
        )


def _day_of(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()
