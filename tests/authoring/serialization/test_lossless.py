"""Users' classes as JSON that loses nothing. These fail first if pydantic changes how it builds a class's schema."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    create_model,
    model_serializer,
)

from goalward import Attachment
from goalward.authoring.serialization.lossless import keeps_extras, lossless_json


class Model(BaseModel):
    data: bytes
    ratio: float
    hidden: Annotated[int, Field(exclude=True)]


@dataclass
class Plain:
    data: bytes
    ratio: float
    hidden: Annotated[int, Field(exclude=True)]


@pydantic.dataclasses.dataclass
class Checked(Plain):
    pass


@pytest.mark.parametrize("cls", [Model, Plain, Checked])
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


class Tree(BaseModel, extra="allow", str_to_upper=True):
    name: str = Field(alias="Name")
    data: bytes = Field(max_length=1)
    default: "list[Tree]" = []
    _size: int = 0

    def model_post_init(self, _):
        self._size = len(self.data)


class Wrapped(Model):
    @model_serializer(mode="wrap")
    def write(self, usual):
        return usual(self)


class Other(Model):
    more: int


class Polymorphic(Model, polymorphic_serialization=True):
    pass


BINARY = {"data": b"\xff", "ratio": 1.5, "hidden": 7}


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Tree, Tree(Name="a", data=b"\xff", default=[Tree(Name="b", data=b"\xfe", note="extra")])),
        (RootModel[list[bytes]], RootModel[list[bytes]]([b"\xff"])),
        (Model | Annotated[Decimal, PlainSerializer(str)], Model(**BINARY)),
        (Model | Annotated[Decimal, PlainSerializer(str)], Decimal("1.50")),
        (Model | Attachment, Model(**BINARY)),
        (Annotated[Model, BeforeValidator(lambda _: Model(**BINARY))], Model(**BINARY)),
        (Polymorphic, Polymorphic(**BINARY)),
        (Wrapped, Wrapped(**BINARY)),
        (list[Model | Other], [Model(**BINARY), Other(**BINARY, more=1)]),
    ],
)
def test_model_with_binary_data_keeps_its_class_config_and_hooks(hint, value):
    writer, reader = lossless_json(TypeAdapter(hint))
    assert reader.validate_json(writer.to_json(value, warnings="error"), by_name=True) == value
