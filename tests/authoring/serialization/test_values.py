"""A value arrives whole, or is refused by its type and place."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import random
import sqlite3
import types
import uuid
from typing import Literal

import numpy
import pandas
import pytest
from pydantic import BaseModel, SecretStr, create_model

from goalward import Context, tool
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.serialization.values import plain, plain_input
from support.messages import one_action


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Point:
    x: int
    label: str


class Loose(BaseModel):
    anything: object


def rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    found = database.execute("SELECT 1 AS id, 'pen' AS item").fetchall()
    database.close()
    return found


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (rows(), [{"id": 1, "item": "pen"}]),
        (pandas.DataFrame({"n": range(100)}), {"n": list(range(100))}),
        (pandas.Series({"a": 1, "b": 2}), {"a": 1, "b": 2}),
        ([{"paid": pandas.NaT, "sum": pandas.NA}], [{"paid": None, "sum": None}]),
        (pandas.Timestamp("2026-01-01 00:00:00.000000001"), "2026-01-01T00:00:00.000000001"),
        (pandas.Timedelta(1001, "ns"), "P0DT0H0M0.000001001S"),
        (numpy.False_, False),
        (numpy.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
        (numpy.array(["2026-01-02", "NaT"], "datetime64[D]"), ["2026-01-02", None]),
        (numpy.array([2000, "NaT"], "timedelta64[ns]"), ["PT0.000002S", None]),
        (Loose(anything=numpy.int64(3)), {"anything": 3}),
        (types.MappingProxyType({"a": range(2)}), {"a": [0, 1]}),
        (collections.deque([{2, 1}]), [[1, 2]]),
        (float("nan"), "NaN"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_arrives_whole(value, data):
    assert json.dumps(plain(value, "result")) == json.dumps(data)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, object()]}, r"result has at rows\[1\] a value of the type object"),
        ({1: "a", "1": "b"}, 'the key "1" stands twice'),
        (pandas.DataFrame([[1, 2]], columns=["a", "a"]), 'DataFrame, in which the key "a" stands twice'),
        (b"\xff", "a value of the type bytes"),
        (Loose(anything=object()), "a value of the type object"),
        (Loose(anything=[pandas.Timestamp(1)]), r"at anything\[0\] a value of the type .*Timestamp, whose nanoseconds"),
        (numpy.array([1001], "timedelta64[ns]"), "ndarray, which does not fit whole microseconds"),
        (numpy.timedelta64(1, "ns"), "timedelta64, which does not fit whole microseconds"),
    ],
)
def test_value_that_cannot_is_named(value, message):
    with pytest.raises(Invalid, match=message):
        plain(value, "result")


@pytest.mark.parametrize("hint", [datetime.datetime, datetime.datetime | str, int | datetime.datetime | None])
def test_message_keeps_a_tables_time_or_refuses_its_nanoseconds(hint):
    kind = message_type(holder := create_model("Holder", at=(hint, ...)))
    assert kind.encode(holder(at=pandas.Timestamp(1000))).data == {"at": "1970-01-01T00:00:00.000001"}
    with pytest.raises(Invalid, match=r"Holder cannot be stored.*Timestamp"):
        kind.encode(holder(at=pandas.Timestamp(1001)))


def test_secret_is_masked_in_a_result_and_refused_in_an_argument():
    assert "hunter2" not in plain(SecretStr("hunter2"), "result")
    with pytest.raises(Invalid, match="a secret must not reach history"):
        plain_input({"key": SecretStr("hunter2")}, "argument")


def generated(rng, depth=0):
    """Return a type hint, and a function that makes values of it."""
    day = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
    leaves = [
        (int, lambda: rng.choice([0, -1, 2**53 + 1, -(10**30)])),
        (float, lambda: rng.choice([0.1, 1e300, 5e-324, 3.0, rng.random()])),
        (bool, lambda: rng.random() < 0.5),
        (str, lambda: rng.choice(["", "null", "12", " é😀\n", '{"a": 1}'])),
        (decimal.Decimal, lambda: decimal.Decimal(rng.choice(["0.10", "1E+3", "12345678901234567890.123456789"]))),
        (datetime.datetime, lambda: day + datetime.timedelta(microseconds=rng.randrange(10**14))),
        (datetime.date, lambda: day.date() + datetime.timedelta(rng.randrange(999))),
        (datetime.timedelta, lambda: datetime.timedelta(microseconds=rng.randrange(-(10**14), 10**14))),
        (uuid.UUID, lambda: uuid.UUID(int=rng.getrandbits(128))),
        (Colour, lambda: rng.choice(list(Colour))),
        (Literal["a", 1], lambda: rng.choice(["a", 1])),
        (Point, lambda: Point(rng.randrange(9), "p")),
        (set[int], lambda: set(rng.sample(range(99), 3))),
    ]
    if depth == 3 or rng.random() < 0.3:
        return rng.choice(leaves)
    (hint, make), (other, make_other) = generated(rng, depth + 1), generated(rng, depth + 1)
    model = create_model(f"Part{rng.getrandbits(40)}", one=(hint, ...), other=(other, ...))
    return rng.choice(
        [
            (list[hint], lambda: [make() for _ in range(rng.randrange(3))]),
            (tuple[hint, other], lambda: (make(), make_other())),
            (dict[str, hint], lambda: {"k": make(), "1": make()}),
            (dict[int, hint], lambda: {7: make()}),
            (hint | None, lambda: rng.choice([None, make()])),
            (model, lambda: model(one=make(), other=make_other())),
        ]
    )


@pytest.mark.parametrize("seed", range(100))
def test_generated_message_comes_back_equal(seed):
    hint, make = generated(random.Random(seed))
    kind = message_type(holder := create_model("Holder", value=(hint, ...)))
    message = holder(value=make())
    assert kind.decode(json.loads(json.dumps(kind.encode(message).data))) == message


@pytest.mark.slow
async def test_generated_values_pass_through_tools_unchanged(run):
    received = {}

    def echo_for(seed, hint):
        def echo(value):
            received[seed] = value
            return value

        echo.__annotations__ = {"value": hint, "return": hint}
        return tool(name=f"echo_{seed}")(echo)

    cases = [generated(random.Random(seed)) for seed in range(60)]
    sent = {seed: make() for seed, (_, make) in enumerate(cases)}
    tools, returned = [echo_for(seed, hint) for seed, (hint, _) in enumerate(cases)], {}

    async def body(ctx: Context):
        for seed, echo in enumerate(tools):
            returned[seed] = await ctx.call(echo, value=sent[seed])

    outcome = await run(one_action(body), {})
    assert outcome.status == "completed", outcome
    assert received == sent and returned == sent
