"""The shape that `ctx.llm.create` asks for, and how an answer is read into it."""

import functools
import json
import typing
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

from goalward.serialization.validation import Invalid, explain
from goalward.text.model_output import json_candidates


class Shape:
    def __init__(self, hint: Any) -> None:
        self.name = str(hint) if typing.get_origin(hint) else getattr(hint, "__name__", str(hint))
        self._adapter: TypeAdapter[Any] = TypeAdapter(hint)
        schema = self._adapter.json_schema()
        if "$ref" in schema:  # A recursive model: endpoints want an object at the root.
            schema = {**schema["$defs"][schema["$ref"].rsplit("/", 1)[-1]], "$defs": schema["$defs"]}
        self._wrapper: TypeAdapter[Any] | None = None
        if schema.get("type") != "object":
            self._wrapper = TypeAdapter(create_model("Answer", value=(hint, ...)))
            schema = self._wrapper.json_schema()
        self.schema = schema

    def read(self, text: str) -> Any:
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
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and "value" in value


shape_of: Callable[[Any], Shape] = functools.lru_cache(maxsize=256)(Shape)
