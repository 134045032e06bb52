"""Runs one tool call."""

import hashlib
from typing import Any

from pydantic_core import PydanticSerializationError

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.effects import clear_to_send, with_effect_noted
from goalward.activities.user_code.runner import run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.errors import GoalwardError
from goalward.records.chat import tool_message
from goalward.records.work import ToolResult, ToolWork
from goalward.serialization.validation import Invalid, check_nesting
from goalward.serialization.values import plain
from goalward.text.unicode import clean_json
from goalward.tools.base import Tool
from goalward.tools.function_tools import declared_tools
from goalward.tools.mcp import SOURCE_PREFIX, declared_servers


async def call_tool(worker: WorkerState, attempt: Attempt, work: ToolWork) -> ToolResult:
    worker.agent(attempt.agent)  # Another app on this task queue may have a tool of the same name.
    tool = await find_tool(work.source, work.use.tool)
    running = _run(worker, attempt, work, tool)
    returned = await with_effect_noted(worker, attempt, work, tool.policy.idempotent, ToolResult, running)
    worker.transcript_cache.add(tool_message(work.use.id, returned.text))
    return returned


async def _run(worker: WorkerState, attempt: Attempt, work: ToolWork, tool: Tool) -> ToolResult:
    values = worker.values(attempt)
    arguments, bridge = await values.get(work.use.arguments), ContextBridge(worker, attempt)
    context = bridge.context(worker.agent(attempt.agent), work.key)

    def call() -> Any:
        bound = tool.bind(tool.read_arguments(arguments), context)
        attempt.begin()
        return bound()

    try:
        await clear_to_send(worker, attempt, work, tool.policy.idempotent)
        value = await run_user_code(
            call, is_async=tool.is_async, timeout=work.timeout, label=f"the tool {work.use.tool}"
        )
    finally:
        bridge.close()
    try:
        returned = _within_limits(value, work.max_result_bytes)
    except Invalid as error:
        if not work.side_effect:
            raise AttemptFailed("invalid", str(error)) from None
        returned = ToolResult(value=f"The call succeeded, but {error}")  # It has happened, and must count as done.
    return ToolResult(value=await values.put(returned.value))


async def find_tool(source: str, name: str) -> Tool:
    """Return the tool that a call names, from an MCP server or from those declared in this process."""
    if server := declared_servers.get(source.removeprefix(SOURCE_PREFIX)):
        try:
            return await server.tool(name)
        except GoalwardError as error:
            raise AttemptFailed("error", str(error), retryable=True) from None
    if source in declared_tools:
        return declared_tools[source]
    namesakes = [tool for tool in declared_tools.values() if tool.policy.name == name]
    if len(namesakes) != 1:  # One namesake is the same tool, moved by a deploy.
        raise CodeNotOnWorker(f"no worker has the tool {name}; declare it at module level")
    return namesakes[0]


def _within_limits(value: Any, limit: int) -> ToolResult:
    """Return the value as JSON data, or raise Invalid if it has no JSON or is too large."""
    try:
        value = plain(clean_json(value))
    except (PydanticSerializationError, ValueError, RecursionError) as error:
        raise Invalid(f"its result cannot be stored as JSON: {error}") from None
    check_nesting(value, "its result")
    returned = ToolResult(value=value)
    data = returned.text.encode()
    if len(data) > limit:
        fingerprint = hashlib.sha256(data).hexdigest()
        raise Invalid(
            f"its result was left out: {len(data)} bytes is over the limit of {limit} (SHA-256 {fingerprint})"
        )
    return returned
