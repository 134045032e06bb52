"""Structured output: the JSON Schema that `ctx.llm.create` sends to a model, and the reading of its answer."""

import functools
import json
import typing
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError, create_model

from goalward.authoring.serialization.validation import Invalid, explain
from goalward.core.text.model_output import answer_candidates
from goalward.core.text.numbers import float_or_text
from goalward.core.text.root_schema import with_root_inlined


class Shape:
    """The type that a model is asked for, with its JSON Schema.

    Endpoints want an object at the root of a schema, so any other type is asked for as `{"value": ...}`.
    """

    def __init__(self, hint: Any) -> None:
        self.name = str(hint) if typing.get_origin(hint) else getattr(hint, "__name__", str(hint))
        self._adapter: TypeAdapter[Any] = TypeAdapter(hint)
        schema = with_root_inlined(self._adapter.json_schema())
        self._wrapper: TypeAdapter[Any] | None = None
        if schema.get("type") != "object":
            self._wrapper = TypeAdapter(create_model("Answer", value=(hint, ...)))
            schema = self._wrapper.json_schema()
        self.schema = schema

    def read(self, text: str) -> Any:
        """Return the JSON in an answer that fits the type, with or without the `value` wrapper.

        Raises:
            Invalid: Nothing fits, or pieces that differ do. The message is meant to be sent back to the model.
        """
        fitting: dict[str, Any] = {}
        problem, longest = "the answer is not JSON", 0
        for candidate in answer_candidates(text):
            try:
                data = json.loads(candidate, parse_float=float_or_text)
                value = self._value_of(data)
            except Invalid as error:
                # Prose may hold stray JSON, such as "[1]". The longest piece is the one meant as the answer.
                if len(candidate) > longest:
                    problem, longest = str(error), len(candidate)
            except (ValueError, RecursionError):
                continue
            else:
                if candidate == text:
                    return value
                fitting[json.dumps(data, sort_keys=True)] = value
        if len(fitting) > 1:
            raise Invalid(f"it holds {len(fitting)} different pieces of JSON that could each be the answer")
        if not fitting:
            raise Invalid(problem)
        return fitting.popitem()[1]

    def _value_of(self, data: Any) -> Any:
        """Return the value of one piece of JSON, or raise Invalid."""
        if self._repeats_schema(data):
            raise Invalid("it is the schema itself, and not a value that fits it")
        is_wrapped = self._wrapper and isinstance(data, dict) and "value" in data
        problems = []
        for adapter in (self._wrapper, self._adapter) if self._wrapper and is_wrapped else (self._adapter,):
            try:
                value = adapter.validate_json(json.dumps(data))
            except ValidationError as error:
                problems.append(explain(error, adapter, "the answer"))
                continue
            if adapter is self._wrapper:
                return value.value
            if isinstance(value, BaseModel) and data and type(value).model_fields and not value.model_fields_set:
                raise Invalid(f"it has none of the fields {', '.join(type(value).model_fields)}")
            return value
        raise Invalid(problems[0])

    def _repeats_schema(self, data: Any) -> bool:
        """Return whether the model wrote the schema back, or put its answer under "properties" as a schema does.

        A type whose fields are all optional would accept either, with every field left empty.
        """
        fields = self.schema.get("properties", {})
        inner = data.get("properties") if isinstance(data, dict) and "properties" not in fields else None
        return bool(data == self.schema or (isinstance(inner, dict) and inner.keys() & fields.keys()))


shape_of: Callable[[Any], Shape] = functools.lru_cache(maxsize=256)(Shape)
