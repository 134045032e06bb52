"""The parts of pydantic's core schemas that `_sdk/core_schema.py` relies on."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field, Secret, SecretBytes, SecretStr, TypeAdapter, create_model

from goalward._sdk.core_schema import keeps_extras, lossless_json


class Model(BaseModel):
    data: bytes
    ratio: float
    hidden: Annotated[int, Field(exclude=True)]


@dataclass
class Plain:
    data: bytes
    ratio: float
    hidden: Annotated[int, Field(exclude=True)]


@pytest.mark.parametrize("cls", [Model, Plain])
def test_nested_class_keeps_binary_data_infinity_and_excluded_fields(cls):
    outer = create_model("Outer", inner=(list[cls], ...))
    value = outer(inner=[cls(data=b"\xff", ratio=float("inf"), hidden=7)])
    writer, reader = lossless_json(TypeAdapter(outer))
    text = writer.to_json(value)
    assert text == b'{"inner":[{"data":"base64:/w==","ratio":Infinity,"hidden":7}]}'
    assert reader.validate_json(text) == value


@pytest.mark.parametrize("secret", [SecretStr, SecretBytes, Secret[int]])
def test_secret_is_recognised(secret):
    with pytest.raises(TypeError, match="holds a secret"):
        lossless_json(TypeAdapter(create_model("Login", password=(secret, ...))))


@pytest.mark.parametrize("extra", ["allow", "ignore", "forbid"])
def test_extras_are_noticed_in_a_nested_model(extra):
    inner = create_model("Inner", __config__=ConfigDict(extra=extra))
    assert keeps_extras(TypeAdapter(create_model("Outer", inner=(inner | None, None)))) == (extra == "allow")
