"""Structured output: the JSON Schema that `ctx.llm.create` sends to a model, and the reading of its answer."""

import functools
import json
import typing
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

from goalward.serialization.validation import Invalid, explain
from goalward.text.model_output import json_candidates


class Shape:
    """The type that a model is asked for, with its JSON Schema.

    Endpoints want an object at the root of a schema, so any other type is asked for as `{"value": ...}`.
    """

    def __init__(self, hint: Any) -> None:
        self.name = str(hint) if typing.get_origin(hint) else getattr(hint, "__name__", str(hint))
        self._adapter: TypeAdapter[Any] = TypeAdapter(hint)
        schema = self._adapter.json_schema()
        if "$ref" in schema:  # A recursive model's root is only a reference, so put its definition there.
            schema = {**schema["$defs"][schema["$ref"].rsplit("/", 1)[-1]], "$defs": schema["$defs"]}
        self._wrapper: TypeAdapter[Any] | None = None
        if schema.get("type") != "object":
            self._wrapper = TypeAdapter(create_model("Answer", value=(hint, ...)))
            schema = self._wrapper.json_schema()
        self.schema = schema

    def read(self, text: str) -> Any:
        """Return the first piece of JSON in an answer that fits the type, with or without the `value` wrapper.

        Raises:
            Invalid: Nothing fits. The message is meant to be sent back to the model.
        """
        problem, longest = "the answer is not JSON", 0
        for candidate in json_candidates(text):
            wrapper = [self._wrapper] if self._wrapper and _is_wrapped(candidate) else []
            for adapter in (*wrapper, self._adapter):
                try:
                    value = adapter.validate_json(candidate)
                except ValidationError as error:
                    # Prose may hold stray JSON, such as "[1]". The longest piece is the one meant as the answer.
                    if error.errors()[0]["type"] != "json_invalid" and len(candidate) > longest:
                        problem, longest = explain(error, adapter, "the answer"), len(candidate)
                else:
                    return value.value if adapter is self._wrapper else value
        raise Invalid(problem)


def _is_wrapped(text: str) -> bool:
    """Return whether the text is a JSON object with the key "value"."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and "value" in value


shape_of: Callable[[Any], Shape] = functools.lru_cache(maxsize=256)(Shape)
