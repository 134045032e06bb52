from __future__ import annotations

import datetime
import enum
import random
import uuid
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field

from goalward import Agent, Completed, DefinitionError, Expression
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid

agent = Agent("rich")


@agent.action(requires=[])
def copy_it(parcel: Parcel) -> Receipt:  # Both classes are declared further down.
    return Receipt(parcel)


class Colour(enum.Enum):
    RED = "red"


class ContextBackend(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    price: Decimal = Field(alias="unitPrice")
    day: datetime.date

    @computed_field
    def double(self) -> Decimal:
        return self.price * 2


class Parcel(BaseModel):
    id: uuid.UUID
    at: datetime.datetime
    colour: Colour
    blob: bytes
    lines: list[ContextBackend]
    tags: set[str]
    by_number: dict[int, float]
    internal: str = Field("", exclude=True)
    type: str = Field("", serialization_alias="kind")


@dataclass
class Receipt:
    parcel: Parcel


agent.goal("copied", Receipt, requires=[Expression(Parcel, "lines[0].price > 1 && colour == 'red'")])

PARCEL = Parcel(
    id=uuid.UUID(int=7),
    at=datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC),
    colour=Colour.RED,
    blob=b"\xff\x00\xfe",
    lines=[ContextBackend(unitPrice=Decimal("1.10"), day=datetime.date(2026, 1, 2))],
    tags={"é🙂"},
    by_number={1: float("inf"), 2: 0.1},
    internal="kept",
    type="box",
)


async def test_rich_message_arrives_as_it_was_sent(run):
    outcome = await run(agent, PARCEL.model_copy(update={"by_number": {2: 0.1}}))
    assert outcome.result == Receipt(PARCEL.model_copy(update={"by_number": {2: 0.1}}))


async def test_plain_json_input_may_use_aliases(run):
    given = {"id": str(PARCEL.id), "at": "2026-01-02T03:04:00Z", "colour": "red", "blob": "hi", "tags": []}
    outcome = await run(agent, {**given, "by_number": {}, "lines": [{"unitPrice": "1.10", "day": "2026-01-02"}]})
    assert isinstance(outcome, Completed)
    assert (outcome.result.parcel.blob, outcome.result.parcel.lines) == (b"hi", PARCEL.lines)


def test_any_bytes_survive():
    kind, rng = message_type(Parcel), random.Random(1)
    for blob in [b"", b"base64:AAAA", *(rng.randbytes(rng.randrange(6)) for _ in range(200))]:
        parcel = PARCEL.model_copy(update={"blob": blob, "by_number": {}})
        assert kind.decode(kind.encode(parcel).data).blob == blob


def test_number_that_json_lacks_is_refused_and_not_changed():
    class Score(BaseModel):
        value: float | None

    for message in (PARCEL, Score(value=float("nan"))):
        with pytest.raises(Invalid, match="JSON"):
            message_type(type(message)).encode(message)


def test_secret_in_a_message_is_refused_rather_than_masked():
    class Login(BaseModel):
        password: SecretStr

    with pytest.raises(DefinitionError, match="it holds a secret"):
        Agent("a").goal("in", Login)
