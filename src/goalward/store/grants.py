"""Decides whether a model call may start under a limit, and how much it must reserve. Pure: no I/O."""

import math
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, get_args

from goalward.core.errors import GoalwardError

Period = Literal["day", "week", "month", "total"]
Refusal = Literal["wait", "spent", "unpriced"]

_SHARE_OF_WORKER = 0.02
"""How much of a cap one worker may hold. If it dies, nobody knows what was billed, so all of that counts as spent."""
_SHARE_OF_REPLY = 0.001
_FEWEST_REPLY_TOKENS = 256
_MOST_REPLY_TOKENS = 16_384
"""A reply may use what its share of the cap buys, or what earlier ones have needed, between these two."""


@dataclass(frozen=True)
class Limit:
    """What a tenant, or a throttle, allows. None means no limit."""

    usd: float | None = None
    per: Period = "month"
    calls_at_once: int | None = None
    calls_per_minute: int | None = None


@dataclass(frozen=True)
class Use:
    """What counts against a limit now."""

    spent_usd: float = 0
    reserved_usd: float = 0
    reserved_here_usd: float = 0
    """The part of that which the asking worker holds."""
    under_way: int = 0
    started_in_minute: int = 0
    reply_tokens: int = 0
    """The room that earlier replies have shown a need for."""


@dataclass(frozen=True)
class Want:
    """What a call would cost."""

    prompt_usd: float = 0
    token_usd: float | None = 0
    """For each token of the reply. None if the model has no known price."""
    least_tokens: int = 1
    most_tokens: int | None = None
    """The cap that the reply has already, from its run's budget."""
    needed_tokens: int = 0
    """What an earlier attempt at this call has shown a need for."""


@dataclass(frozen=True)
class Grant:
    """What a call reserves, and the cap on its reply that keeps it within that."""

    usd: float
    tokens: int | None = None
    is_all_that_is_left: bool = False


def decide(limit: Limit, use: Use, want: Want) -> Grant | Refusal:
    """Return the call's grant, or why it gets none. "wait" means that calls under way, or time, will change that."""
    grant = Grant(want.prompt_usd) if limit.usd is None else _within_cap(limit.usd, use, want)
    counts = ((limit.calls_at_once, use.under_way), (limit.calls_per_minute, use.started_in_minute))
    is_full = any(most is not None and number >= most for most, number in counts)
    return "wait" if is_full and isinstance(grant, Grant) else grant


def _within_cap(cap: float, use: Use, want: Want) -> Grant | Refusal:
    if want.token_usd is None:
        return "unpriced"
    left = max(0.0, cap - use.spent_usd)
    if want.prompt_usd + want.least_tokens * want.token_usd > left:
        return "spent"
    tokens = _room_for_reply(cap, use, want)
    usd = want.prompt_usd + (tokens or 0) * want.token_usd
    if use.reserved_here_usd and usd and use.reserved_here_usd + usd > cap * _SHARE_OF_WORKER:
        return "wait"
    if usd <= max(0.0, left - use.reserved_usd):
        return Grant(usd, None if tokens == want.most_tokens else tokens)
    if use.reserved_usd:
        return "wait"
    return Grant(left, max(1, math.floor((left - want.prompt_usd) / want.token_usd)), is_all_that_is_left=True)


def _room_for_reply(cap: float, use: Use, want: Want) -> int | None:
    if not want.token_usd:
        return None
    share = min(math.floor(cap * _SHARE_OF_REPLY / want.token_usd), _MOST_REPLY_TOKENS)
    tokens = max(
        share, _FEWEST_REPLY_TOKENS, want.least_tokens, want.needed_tokens, min(use.reply_tokens, _MOST_REPLY_TOKENS)
    )
    return min(tokens, want.most_tokens or tokens)


def period_around(per: Period, day: date) -> tuple[date, date | None]:
    """Return the first day of the period that has this day, and that of the next one. A week begins on Monday."""
    if per == "total":
        return date.min, None
    if per == "month":
        return day.replace(day=1), (day.replace(day=28) + timedelta(4)).replace(day=1)
    first = day - timedelta(day.weekday()) if per == "week" else day
    return first, first + timedelta(7 if per == "week" else 1)


def checked_limit(usd: float | None, per: Period, calls_at_once: int | None) -> Limit:
    """Return the limit for a user's arguments, or raise GoalwardError."""
    if usd is not None and not (type(usd) in (int, float) and 0 <= usd < math.inf):
        raise GoalwardError(f"usd is a number of dollars from 0 up, unlike {usd!r:.80}.")
    if per not in get_args(Period):
        raise GoalwardError(f'per is "day", "week", "month" or "total", not {per!r:.80}.')
    if calls_at_once is not None and not (type(calls_at_once) is int and 1 <= calls_at_once < 2**31):
        raise GoalwardError(f"calls_at_once is a whole number from 1 up, unlike {calls_at_once!r:.80}.")
    return Limit(usd, per, calls_at_once)
