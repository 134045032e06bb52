"""An agent's input: from Python values to JSON, and from JSON to its first messages."""

import json
from typing import Any

from pydantic import create_model

from goalward.authoring.definition.blueprint import Blueprint
from goalward.authoring.serialization.form_schema import FormSchema
from goalward.authoring.serialization.list_types import as_hint, class_of
from goalward.authoring.serialization.message_types import message_type, problem_with
from goalward.authoring.serialization.parts import in_zones, without_zones
from goalward.authoring.serialization.validation import Invalid, validate
from goalward.authoring.serialization.values import plain_input
from goalward.core.text.display import choices
from goalward.identity.origins import defined_twice, is_redefinition
from goalward.protocol.inputs import TYPED
from goalward.protocol.manifest import Message


def input_json(value: Any, blueprint: Blueprint | None = None) -> Any:
    """Convert the input that a Python caller gave to the JSON that starts a run.

    A message, or a list of messages of different classes, becomes an object keyed by type name, so that the worker
    knows each one's class. Any other value becomes plain JSON. `blueprint` is the agent's, if the caller has it.

    Raises:
        Invalid: The value cannot arrive whole.
    """
    values = value if isinstance(value, list | tuple) else [value]
    classes = {(cls := class_of(item)).__name__: cls for item in values}
    is_plain = any(cls.__module__ == "builtins" or problem_with(cls) for cls in classes.values())
    if is_plain or not values or len(classes) < len(values):
        return plain_input(value, "input")
    for name, cls in classes.items():
        known = blueprint.classes.get(name, cls) if blueprint else cls
        if is_redefinition(cls, known) and _fields(cls) != _fields(known):
            raise Invalid(defined_twice(cls))
    return {class_of(item).__name__: message_type(class_of(item)).encode(item).data for item in values} | {TYPED: True}


_FORMAT_EXAMPLES = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T12:00:00Z",
    "time": "12:00:00",
    "duration": "PT1H",
    "uri": "http://localhost/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_ONE_OF_EACH = "A run takes one message of each type; to pass several, let an action take a list[X], or use each="


def read_input(blueprint: Blueprint, value: Any) -> tuple[Message, ...]:
    """Validate a run's JSON input, and return the messages that the run starts with.

    The input is the JSON of the agent's one required type, or an object keyed by type name, or what `input_json` made
    of message objects. If a key is both a type's name and a field of the one required type, it is read as the field.

    Raises:
        Invalid: The input is missing or does not fit.
    """
    required, accepted = blueprint.inputs, (*blueprint.inputs, *blueprint.optional_inputs)
    by_name = {name: cls for name, cls in blueprint.classes.items() if issubclass(cls, accepted)}
    if value is None or (value == {} and len(required) != 1):
        if required:
            raise Invalid(f"input is missing. Pass {_describe(required)}")
        return ()
    if isinstance(value, dict) and value.get(TYPED) is True:
        parts = {name: data for name, data in value.items() if name != TYPED}
        if len(parts) == 1 and not parts.keys() & by_name.keys() and f"list[{next(iter(parts))}]" in by_name:
            parts = {f"list[{name}]": [data] for name, data in parts.items()}  # A list of one looks like one message.
        if len(parts) == 1 == len(required) and not parts.keys() & by_name.keys():
            # The caller used a class that this agent does not accept by name, so go by its fields.
            return (_read(required[0], next(iter(parts.values())), "input"),)
        _check_names(parts, by_name)
        kinds = [(message_type(by_name[name]), data) for name, data in parts.items()]
        return tuple(kind.encode(kind.decode(data)) for kind, data in kinds)
    keyed = isinstance(value, dict) and bool(value) and value.keys() <= by_name.keys()
    if len(required) == 1 and not (keyed and not value.keys() & _fields(required[0])):
        try:
            return (_read(required[0], value, "input"),)
        except Invalid as error:
            is_several = isinstance(value, list) and _takes_object(required[0])
            raise Invalid(f"{error}. {_ONE_OF_EACH}") if is_several else error from None
    if not accepted:
        raise Invalid("this agent takes no input")
    if not isinstance(value, dict):
        raise Invalid(f"input must be {_describe(accepted)}" + f". {_ONE_OF_EACH}" * isinstance(value, list))
    _check_names(value, by_name)
    return tuple(_read(by_name[name], data, f"input {name}") for name, data in value.items())


def input_schema(blueprint: Blueprint) -> dict[str, Any]:
    """Return the JSON Schema of the input: that of the one required type, or else of an object keyed by type name."""
    if len(blueprint.inputs) == 1:
        return message_type(blueprint.inputs[0]).adapter.json_schema(schema_generator=FormSchema)
    fields: dict[str, Any] = {cls.__name__: (as_hint(cls), ...) for cls in blueprint.inputs}
    fields |= {cls.__name__: (as_hint(cls) | None, None) for cls in blueprint.optional_inputs}
    schema: dict[str, Any] = create_model("Input", **fields).model_json_schema(schema_generator=FormSchema)
    return schema


def example_input(blueprint: Blueprint) -> str:
    """Return sample input JSON to paste into a command, with each required field's first example or a placeholder."""
    schema = input_schema(blueprint)

    def example(node: dict[str, Any], depth: int) -> Any:
        node = {**schema.get("$defs", {}).get(node.get("$ref", "").rsplit("/", 1)[-1], {}), **node}
        if options := node.get("examples") or node.get("enum"):
            return options[0]
        if "anyOf" in node:
            return example(node["anyOf"][0], depth)
        if "properties" in node and depth < 5:
            return {name: example(node["properties"][name], depth + 1) for name in node.get("required", [])}
        if node.get("format") in _FORMAT_EXAMPLES:
            return _FORMAT_EXAMPLES[node["format"]]
        return {"string": "text", "integer": 1, "number": 1, "boolean": True, "array": []}.get(node.get("type", ""), {})

    return json.dumps(example(schema, 0), ensure_ascii=False)


def _read(cls: type, data: Any, subject: str) -> Message:
    """Validate JSON data as an instance of `cls`, and return it as a stored message."""
    kind = message_type(cls)
    return kind.encode(in_zones(validate(kind.adapter, without_zones(data), subject), data))


def _check_names(parts: dict[str, Any], by_name: dict[str, type]) -> None:
    for name in parts:
        if name not in by_name:
            raise Invalid(f'input is keyed by type name, and has no type "{name}". {choices(name, by_name, "types")}')


def _fields(cls: type) -> list[str]:
    return list(getattr(cls, "model_fields", None) or getattr(cls, "__dataclass_fields__", ()))


def _takes_object(cls: type) -> bool:
    return _fields(cls) not in ([], ["root"])


def _describe(classes: tuple[type, ...]) -> str:
    """Say what input these classes call for, as part of an error message."""
    if len(classes) > 1:
        return f"an object keyed by type name: {', '.join(cls.__name__ for cls in classes)}"
    fields = _fields(classes[0])
    return f"{classes[0].__name__} as JSON" + (f", with the fields {', '.join(fields)}" if fields else "")
