"""The rule that grants a reservation, and the accounts that it works on."""

import asyncio
import random
from datetime import date

import pytest

from goalward import GoalwardError
from goalward.store.accounts import Accounts, Claim
from goalward.store.grants import Grant, Limit, Use, Want, checked_limit, decide, period_around
from goalward.store.store import Store
from goalward.store.tables import reservations, spend

CAP, CALL = Limit(usd=1_000_000), Want(prompt_usd=100, token_usd=1)


@pytest.mark.parametrize(
    ("limit", "use", "want", "answer"),
    [
        (Limit(), Use(spent_usd=9e9), CALL, Grant(100)),
        (Limit(), Use(), Want(token_usd=None), Grant(0)),
        (CAP, Use(), Want(token_usd=None), "unpriced"),
        (CAP, Use(), CALL, Grant(1100, 1000)),
        (CAP, Use(reply_tokens=5000), CALL, Grant(5100, 5000)),
        (CAP, Use(reply_tokens=10**7), CALL, Grant(16_484, 16_384)),
        (CAP, Use(), Want(100, 1, needed_tokens=50_000), Grant(50_100, 50_000)),
        (CAP, Use(), Want(100, 1, most_tokens=40), Grant(140)),
        (Limit(usd=1e9), Use(), CALL, Grant(16_484, 16_384)),
        (Limit(usd=10_000), Use(), CALL, Grant(356, 256)),
        (CAP, Use(reserved_usd=19_000, reserved_here_usd=19_000), CALL, "wait"),
        (CAP, Use(reserved_usd=19_000), CALL, Grant(1100, 1000)),
        (CAP, Use(spent_usd=999_000, reserved_usd=1), CALL, "wait"),
        (CAP, Use(spent_usd=999_000), CALL, Grant(1000, 900, is_all_that_is_left=True)),
        (CAP, Use(spent_usd=999_900, reserved_usd=50), CALL, "spent"),
        (Limit(usd=0), Use(spent_usd=1), Want(), Grant(0)),
        (Limit(calls_at_once=2), Use(under_way=2), CALL, "wait"),
        (Limit(usd=0, calls_at_once=2), Use(under_way=2), CALL, "spent"),
        (Limit(calls_per_minute=2), Use(started_in_minute=2), CALL, "wait"),
        (Limit(calls_per_minute=2), Use(started_in_minute=1), CALL, Grant(100)),
    ],
)
def test_grant(limit, use, want, answer):
    assert decide(limit, use, want) == answer


@pytest.mark.parametrize("seed", range(20))
def test_calls_in_any_order_never_pass_the_cap_and_never_wait_for_nothing(seed):
    chance, cap, spent, held, answer = random.Random(seed), 100_000, 0, [], None
    while answer != "spent":
        want, worker = Want(chance.randint(1, 300), chance.choice([0.5, 1, 3])), chance.randrange(3)
        use = Use(spent, sum(usd for _, usd in held), sum(usd for who, usd in held if who == worker))
        if isinstance(answer := decide(Limit(usd=cap), use, want), Grant):
            assert want.prompt_usd + answer.tokens * want.token_usd <= answer.usd
            held.append((worker, answer.usd))
        assert held or answer != "wait"
        assert spent + sum(usd for _, usd in held) <= cap
        if held and chance.random() < 0.4:
            spent += chance.randint(0, int(held.pop(chance.randrange(len(held)))[1]))
    assert spent > cap - 303


@pytest.mark.parametrize(
    ("per", "day", "first", "following"),
    [
        ("day", "2028-02-29", "2028-02-29", "2028-03-01"),
        ("week", "2027-01-03", "2026-12-28", "2027-01-04"),
        ("month", "2026-12-31", "2026-12-01", "2027-01-01"),
        ("month", "2027-02-01", "2027-02-01", "2027-03-01"),
        ("total", "2027-02-01", "0001-01-01", "None"),
    ],
)
def test_period(per, day, first, following):
    assert tuple(map(str, period_around(per, date.fromisoformat(day)))) == (first, following)


@pytest.mark.parametrize(
    "given", [(-1, "day", None), (float("nan"), "day", None), ("5", "day", None), (1, "year", None), (1, "day", 0)]
)
def test_bad_limit_is_refused(given):
    with pytest.raises(GoalwardError):
        checked_limit(*given)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else f"sqlite:///{tmp_path}/store.db"
    yield (opened := Store(url))
    opened.close()


async def test_workers_that_reserve_at_once_share_one_cap(store):
    accounts = Accounts(store, "default")
    await accounts.set_limit("acme", Limit(usd=3600))
    claims = [Claim("acme", f"call-{n}", f"worker-{n}") for n in range(30)]
    answers = await asyncio.gather(*(accounts.reserve(claim, CALL, 60, None) for claim in claims))
    assert answers.count(Grant(356, 256)) == 10
    for claim in claims * 2:
        await accounts.settle(claim, 110)
    (now,) = await accounts.report(None)
    assert (now.spent_usd, now.reserved_usd, now.calls_under_way) == (1100, 0, 0)
    assert await Accounts(store, "other").report(None) == []


async def test_reservation_that_has_run_out_counts_in_full_until_it_is_settled(store):
    accounts, lost = Accounts(store, "default"), Claim("acme", "lost", "dead")
    await accounts.set_limit("acme", Limit(usd=3600, calls_at_once=1))
    await accounts.reserve(lost, CALL, -1, None)
    assert (await accounts.report("acme"))[0].spent_usd == 356
    for _ in range(2):  # As after a commit whose answer was lost.
        assert await accounts.reserve(Claim("acme", "next", "alive"), CALL, -1, None) == Grant(356, 256)
    await accounts.renew(["next", "lost"], 60)
    for spent in (356, 110, 110):
        (now,) = await accounts.report("acme")
        assert (now.spent_usd, now.reserved_usd) == (spent, 356)
        await accounts.settle(lost, 110)


async def test_time_frees_a_rate_and_a_cap(store):
    accounts, rate = Accounts(store, "default"), Limit(calls_per_minute=1)
    await accounts.set_limit("acme", Limit(usd=3600, per="day"))
    await accounts.reserve(first := Claim("acme", "1", "w"), CALL, 60, rate)
    await accounts.settle(first, 3600)
    second = Claim("acme", "2", "w")
    assert [await accounts.reserve(second, CALL, 60, limit) for limit in (rate, None)] == ["wait", "spent"]
    earlier = reservations.update().values(started_at=reservations.c.started_at - 61), spend.update().values(day=1)
    await store.run(lambda connection: [connection.execute(one) for one in earlier])
    assert [await accounts.reserve(second, CALL, 60, limit) for limit in (rate, None)] == [Grant(100), Grant(356, 256)]
