"""An agent as an MCP tool, and a run's ending as that tool's result."""

import json
from typing import Any
from urllib.parse import quote

from mcp import types
from pydantic import PydanticUserError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import text_of_result
from goalward.authoring.definition.read_input import input_schema
from goalward.authoring.serialization.message_types import message_type
from goalward.core.errors import DefinitionError
from goalward.core.text.attachments import attachments_in, label, replace_attachments
from goalward.core.text.root_schema import as_object_schema
from goalward.protocol.chat import name_for_endpoints

RUN_KEY = "goalward/run"
"""In a result's `_meta`: the run's id."""


class AgentTool:
    """The tool that runs one agent towards one goal."""

    def __init__(self, agent: AgentDefinition, goal: str | None, is_plain: bool) -> None:
        """With `is_plain`, a call never becomes a task."""
        blueprint, self.agent, self.is_plain = agent.blueprint(), agent, is_plain
        wanted = blueprint.task(goal).goal
        try:
            inputs, self._wraps_input = as_object_schema(input_schema(blueprint), "input")
        except PydanticUserError:
            raise DefinitionError(f"{agent.name}: to be an MCP tool, its input needs a JSON Schema.") from None
        outputs, self._wraps_result = _result_schema(agent, wanted.type)
        self.listed = types.Tool(
            name=name_for_endpoints(agent.name),
            description=agent.description or wanted.description or f"Runs the agent {agent.name}.",
            input_schema=inputs,
            output_schema=outputs,
        )

    def input_from(self, arguments: dict[str, Any] | None) -> Any:
        return (arguments or {}).get("input") if self._wraps_input else arguments or {}

    def result_of(self, run: str, data: Any) -> types.CallToolResult:
        """Return a completed run's result: as data, as text for a model, and with each file as content of its own."""
        named = replace_attachments(data, label)
        is_only_text = not isinstance(data, dict) or len(data) == 1
        text = (text_of_result(named) if is_only_text else None) or json.dumps(named, ensure_ascii=False)
        return types.CallToolResult(
            content=[types.TextContent(text=text), *map(_file_content, attachments_in(data))],
            structured_content={"result": data} if self._wraps_result or not isinstance(data, dict) else data,
            _meta={RUN_KEY: run},
        )


def error_result(message: str, run: str | None = None) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=message)], is_error=True, _meta={RUN_KEY: run} if run else None
    )


def _result_schema(agent: AgentDefinition, name: str | None) -> tuple[dict[str, Any] | None, bool]:
    """Return what `as_object_schema` does for a goal's class. A schema that results could fail is left out."""
    classes = agent.blueprint().classes
    cls = classes.get(name or "")
    if cls is None or any(other is not cls and issubclass(other, cls) for other in classes.values()):
        return None, False
    try:
        schema = message_type(cls).adapter.json_schema(mode="serialization", by_alias=False)
    except PydanticUserError:
        return None, False
    return as_object_schema(schema, "result")


def _file_content(file: dict[str, Any]) -> types.ContentBlock:
    kind, data = file["media_type"], file["data"]
    if kind.startswith(("image/", "audio/")):
        return (types.ImageContent if kind.startswith("image/") else types.AudioContent)(data=data, mime_type=kind)
    name = f"attachment:///{quote(file['name'], safe='')}"
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=name, mime_type=kind, blob=data))
