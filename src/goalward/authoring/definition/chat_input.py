"""How a line that a person types becomes an agent's input, and how its result becomes a line to show."""

from collections.abc import Callable, Sequence
from typing import Any

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.read_input import input_schema
from goalward.core.attachment import Attachment
from goalward.core.errors import DefinitionError, GoalwardError
from goalward.core.text.attachments import MARK

ToInput = Callable[[str, Sequence[Attachment]], Any]


def input_maker(agent: AgentDefinition) -> ToInput:
    """Return a function that makes the agent's input from a message's text and its files.

    The text goes into the input's one required field, or else into "text". The files go into a list of attachments.

    Raises:
        DefinitionError: The input has no such field for the text.
    """
    schema = input_schema(agent.blueprint())
    fields: dict[str, Any] = schema.get("properties", {})
    (name, *others) = schema.get("required") or ["text"]
    if others or fields.get(name, {}).get("type") != "string":
        raise DefinitionError(f"{agent.name}: to be chatted with, its input needs one required field, of the type str.")
    for_files = next((key for key, field in fields.items() if field.get("items", {}).get("format") == MARK), None)

    def make(text: str, files: Sequence[Attachment]) -> Any:
        if files and for_files is None:
            raise GoalwardError(f"{agent.name} takes no files: its input has no field that is a list[Attachment].")
        return {name: text} | ({for_files: list(files)} if files and for_files else {})

    return make


def text_of_result(result: Any) -> str | None:
    """Return a goal's message as a reply: its "text", or its one field if that is text."""
    fields = result if isinstance(result, dict) else {"text": result}
    text = fields.get("text", next(iter(fields.values())) if len(fields) == 1 else None)
    return text if isinstance(text, str) else None


def text_reader(agent: AgentDefinition) -> Callable[[Any], str]:
    """Return a function from an input to what was typed: the field that `input_maker` fills, or else its first text."""
    name = (input_schema(agent.blueprint()).get("required") or ["text"])[0]
    return lambda input: _first_text(input.get(name) if isinstance(input, dict) and name in input else input)


def _first_text(value: Any) -> str:
    if isinstance(value, dict):
        return next(filter(None, map(_first_text, value.values())), "")
    return value if isinstance(value, str) else ""
