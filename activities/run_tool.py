"""Runs one tool call."""

import contextlib
import functools
import threading
from collections.abc import AsyncIterator
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed, CallUnanswered, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.bridge.read_ahead import read_ahead
from goalward.activities.effect_guard import EffectGuard
from goalward.activities.result_reader import ReaderTool, read_stored, within_limit
from goalward.activities.run_hooks import RunHooks
from goalward.activities.user_code.run_user_code import off_loop, run_user_code
from goalward.activities.worker_state import WorkerState, look_up
from goalward.authoring.serialization.parts import check_no_field_is_lost, holds_records
from goalward.authoring.serialization.validation import check_nesting, check_size
from goalward.authoring.serialization.values import plain, plain_input
from goalward.authoring.tools.function_tools import declared_tools
from goalward.authoring.tools.mcp import SOURCE_PREFIX, declared_servers, find_mcp_tool
from goalward.authoring.tools.tool_interface import Tool
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.core.secrets import scrub
from goalward.core.text.attachments import attachments_in
from goalward.protocol.chat import tool_message
from goalward.protocol.failure import may_have_happened
from goalward.protocol.identity import Identity
from goalward.protocol.mcp_tasks import Unfinished
from goalward.protocol.stored_results import READER_SOURCE
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.untrusted import tool_source


async def call_tool(worker: WorkerState, attempt: Attempt, work: ToolWork) -> ToolResult:
    """Run a tool and return its result, which is also cached for the model's next request."""
    hooks = RunHooks(worker, attempt)  # It finds the agent too: another app may have a tool of the same name.
    try:
        tool = await find_tool(work.source, work.use.tool, work.identity)
    except AttemptFailed:
        if work.unfinished and work.unfinished.task and not work.unfinished.is_abandoned:  # Its server is down.
            return ToolResult(value=None, suspended=True, unfinished=with_fields(work.unfinished, questions=()))
        raise
    arguments = await hooked_arguments(worker, attempt, work, hooks)
    if isinstance(tool, ReaderTool):  # What it reads has been through `after_tool`.
        return await read_stored(
            worker, attempt, work, await off_loop(lambda: tool.read_arguments(arguments), work.use.tool)
        )
    guard = EffectGuard(worker, attempt, work.key, tool.policy.idempotent)
    async with (
        _never_sent_again(attempt, work) if tool.may_write and not work.only_follows else contextlib.nullcontext()
    ):
        returned = await guard.outcome(ToolResult, _run(worker, attempt, work, tool, arguments, guard, hooks))
    worker.transcript_cache.add(tool_message(work.use.id, returned.content))
    return returned


async def hooked_arguments(worker: WorkerState, attempt: Attempt, work: ToolWork, hooks: RunHooks) -> Any:
    """Return the arguments to run the tool on. `before_tool` runs here, unless it has when the call was screened."""
    arguments = await worker.values(attempt).get(work.use.arguments)
    if work.screened is None and not (work.side_effect or work.only_follows):
        return await hooks.before_tool(work.use.tool, arguments)
    attempt.hook_notes = tuple(with_fields(note, value=None) for note in work.screened or ())
    return arguments


def result_as_json(tool: Tool, work: ToolWork, value: Any) -> Any:
    """Return what a tool has returned as JSON data, or raise Invalid if that would lose some of it or be too large."""
    if not work.is_for_code:
        return _checked(plain(value, "its result"))
    data = plain_input(value, "its result")
    if holds_records(value):
        check_no_field_is_lost(value, tool.read_result(data), "its result")
    return _checked(tool.result_with_zones(data, value))


@contextlib.asynccontextmanager
async def _never_sent_again(attempt: Attempt, work: ToolWork) -> AsyncIterator[None]:
    """Fail a call for good once it has been sent and not answered. Unlike a side effect's doubt, this ends no run."""
    doubt = may_have_happened(f"the tool {work.use.tool}", None)
    if attempt.progress.is_sent:
        raise AttemptFailed("error", f"{doubt} (its worker was lost; if it only reads, list it in reads=)")
    attempt.note(is_sent=True)
    await attempt.confirm()  # Temporal now has the note, for any later attempt.
    try:
        yield
    except AttemptFailed as error:
        if isinstance(error, CallUnanswered) or error.kind == "timeout":
            raise AttemptFailed(error.kind, f"{doubt} ({error})") from None
        attempt.note(is_sent=False)
        raise


async def _run(
    worker: WorkerState,
    attempt: Attempt,
    work: ToolWork,
    tool: Tool,
    arguments: Any,
    guard: EffectGuard,
    hooks: RunHooks,
) -> ToolResult:
    """Call the tool's function. A side effect that has returned succeeds even if its result cannot be used."""
    agent, deps = worker.agent(attempt), await worker.deps_of(attempt)
    bridge = ContextBridge(worker, attempt, await read_ahead(worker, attempt, tool.function), guard)
    context = bridge.context(agent, work.key, deps)

    if before := work.unfinished:
        answers = {key: await worker.values(attempt).get(answer) for key, answer in before.answers.items()}
        before = with_fields(before, answers=answers)

    def call() -> Any:
        read = {} if work.only_follows else tool.read_arguments(arguments)
        bound = tool.bind_to_go_on(read, before) if before else tool.bind(read, context)
        attempt.begin()
        attempt.mark.add([tool_source(work.use.tool)] * (work.is_untrusted or tool.policy.untrusted))
        attempt.watch_plain_calls(work.untrusted if tool.policy.can_do_harm else ())
        return bound()

    has_returned, encode = threading.Event(), functools.partial(result_as_json, tool, work)

    def finish(value: Any) -> ToolResult:
        """Convert the result on the tool's own thread, since a database cursor, say, can be read on no other."""
        if isinstance(value, Unfinished):
            return ToolResult(value=None, suspended=True, unfinished=value)
        has_returned.set()
        return ToolResult(value=encode(value))

    try:
        if not work.only_follows:
            await guard.clear()
        running = run_user_code(
            call,
            then=finish,
            is_async=tool.is_async,
            timeout=work.timeout,
            label=f"the tool {work.use.tool}",
            is_paused=bridge.is_waiting,
            on=deps.user_loop if deps else None,
            branch=bridge.channel.body if bridge.channel else None,
        )
        returned: ToolResult = await bridge.unless_set_aside(running, ToolResult(value=None))
        if not returned.suspended:
            value = await hooks.after_tool(work.use.tool, arguments, returned.value, tool.read_result, encode)
            returned = ToolResult(value=value)
    except AttemptFailed as error:
        if not (work.side_effect and has_returned.is_set()):
            raise
        problem = f"reading its result {error}" if error.kind == "timeout" else scrub(str(error))
        returned = ToolResult(value=f"The call succeeded, but {problem}")  # It has happened, and must count as done.
    finally:
        bridge.close()
        await bridge.spend_reports.sent()
    return (
        returned if returned.suspended else attempt.stamped(await within_limit(worker, attempt, work, returned.value))
    )


async def find_tool(source: str, name: str, identity: Identity | None) -> Tool:
    """Return the tool that a call names, from an MCP server or from those declared in this process."""
    if source == READER_SOURCE:
        return ReaderTool(name)
    if source.startswith(SOURCE_PREFIX):
        if server := look_up(declared_servers, source.removeprefix(SOURCE_PREFIX), identity):
            try:
                return await find_mcp_tool(server, identity.member if identity else name)
            except GoalwardError as error:
                raise AttemptFailed("error", str(error), retryable=True) from None
    elif source not in declared_tools:
        moved_to = [tool.policy.source for tool in declared_tools.values() if tool.policy.name == name]
        if len(moved_to) == 1 and not (identity and identity.has_twins):  # One namesake is this tool after a deploy.
            source = moved_to[0]
    if found := look_up(declared_tools, source, identity):
        return found
    raise CodeNotOnWorker(f"no worker has the tool {name}; declare it at module level")


def _checked(value: Any) -> Any:
    """Return a result's JSON data, or raise Invalid if its text or its files are past the limit of any message."""
    check_nesting(value, "its result")
    check_size(len(ToolResult(value=value).text.encode()), "its result")
    check_size(sum(len(str(one["data"])) for one in attachments_in(value)), "its result")
    return value
