"""Tool calls."""

import hashlib
import inspect
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from goalward.activities.attempts import Attempt, AttemptFailed, CodeNotOnWorker
from goalward.activities.beliefs import as_verdict
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.user_code.runner import off_loop, run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.errors import GoalwardError
from goalward.records.chat import tool_message
from goalward.records.work import ScreenResult, ScreenWork, ToolResult, ToolWork
from goalward.serialization.validation import Invalid, check_nesting
from goalward.serialization.values import plain
from goalward.text.unicode import clean_json
from goalward.tools.base import Tool
from goalward.tools.function_tools import declared_tools
from goalward.tools.mcp import SOURCE_PREFIX, declared_servers


async def call_tool(host: WorkerState, attempt: Attempt, work: ToolWork) -> ToolResult:
    tool, line = await _find(work.source, work.use.tool), ContextBridge(host, attempt, may_call=False)
    context = line.context(host.agent(attempt.agent), work.key)

    def call() -> Any:
        bound = tool.bind(tool.read_arguments(work.use.arguments), context)
        attempt.begun = True
        return bound()

    try:
        value = await run_user_code(
            call, is_async=tool.is_async, timeout=work.timeout, label=f"the tool {work.use.tool}"
        )
    finally:
        line.close()
    try:
        returned = _within_limits(value, work.max_result_bytes)
    except Invalid as error:
        if not work.side_effect:
            raise AttemptFailed("invalid", str(error)) from None
        returned = ToolResult(value=f"The call succeeded, but {error}")  # It has happened, and must count as done.
    host.items.add(tool_message(work.use.id, returned.text))
    return returned


async def screen(host: WorkerState, attempt: Attempt, work: ScreenWork) -> ScreenResult:
    tool, label = await _find(work.source, work.use.tool), f"the approval predicate of {work.use.tool}"
    arguments = await off_loop(lambda: tool.read_arguments(work.use.arguments), label)
    is_async = inspect.iscoroutinefunction(tool.approval)
    verdict = await run_user_code(
        lambda: tool.needs_approval(arguments), is_async=is_async, timeout=work.timeout, label=label
    )
    return ScreenResult(arguments=_one_spelling(arguments), needs_approval=as_verdict(verdict, label))


async def _find(source: str, name: str) -> Tool:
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


def _one_spelling(value: Any) -> Any:
    """40, 40.0 and Decimal("40.00") are one amount, so they must be one payment."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if isinstance(value, dict):
        return {str(key): _one_spelling(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_one_spelling(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_one_spelling, value), key=repr)
    if isinstance(value, Decimal):
        return format(value.normalize(), "f")
    return int(value) if isinstance(value, float) and value.is_integer() else plain(value)
