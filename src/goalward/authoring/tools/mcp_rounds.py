"""One round of a call of an MCP server's tool. It ends with the result, or with what the next round goes on from."""

import asyncio
import contextlib
import time
from typing import Any

from mcp import MCPError, types
from mcp.client.extension import ClientExtension, ResultClaim

from goalward.authoring.tools import mcp_task_methods as tasks
from goalward.authoring.tools.tool_interface import NoAnswer
from goalward.core.errors import NotApplied, ToolError
from goalward.core.text.display import one_line
from goalward.protocol.mcp_tasks import TASKS_EXTENSION, ServerQuestion, Unfinished

_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_SECONDS_TO_POLL = 5
"""After that, the run keeps a timer, and no worker is held."""


class TakesTasks(ClientExtension):
    identifier = TASKS_EXTENSION

    def claims(self) -> list[ResultClaim[Any]]:
        async def never(*_: object) -> types.CallToolResult:
            raise AssertionError("`call_round` follows a task itself")

        return [ResultClaim(result_type="task", model=tasks.CreatedTask, resolve=never)]


async def offer_forms(message: Any, call_next: Any) -> Any:
    """Middleware that says that forms are answered, where that can wait for a person: from the version of 2026 on."""
    if able := message.meta.get(_CAPABILITIES):
        message = message.with_meta({_CAPABILITIES: {**able, "elicitation": {"form": {}}}})
    return await call_next(message)


async def call_round(client: Any, name: str, arguments: dict[str, Any], before: Unfinished | None) -> Any:
    """Return the SDK's result, an `Unfinished`, or the error with which the call has ended."""
    responses = {key: _response(value) for key, value in before.answers.items()} if before else {}
    if before and before.task:
        return await _poll(client, before.task, before, responses)
    state = before.request_state if before else None
    result = await client.session.call_tool(
        name,
        arguments,
        input_responses=responses or None,
        request_state=state,
        allow_input_required=True,
        allow_claimed=True,
    )
    if isinstance(result, tasks.CreatedTask):  # The run must know its id before anything else can go wrong.
        return Unfinished(task=result.task_id, poll_seconds=0)
    if isinstance(result, types.InputRequiredResult):
        if (questions := _questions(result.input_requests)) is None:
            return NotApplied("the server wants input other than a form, which Goalward does not give")
        return Unfinished(request_state=result.request_state, questions=questions)
    return result


async def _poll(client: Any, task_id: str, before: Unfinished, responses: dict[str, types.ElicitResult]) -> Any:
    id, until = tasks.TaskParams(task_id=task_id), time.monotonic() + _SECONDS_TO_POLL
    if before.is_abandoned:
        with contextlib.suppress(MCPError):
            await client.request(tasks.CANCEL, id)
        if (task := await client.request(tasks.GET, id)).status == "completed":  # During the last pause.
            return types.CallToolResult.model_validate(task.result)
        return ToolError("the run has stopped waiting, and has asked the server to cancel its task")
    if responses:
        with contextlib.suppress(MCPError):  # If they were refused, and not just sent twice, the task asks again.
            await client.request(tasks.UPDATE, tasks.UpdateParams(task_id=task_id, input_responses=responses))
    while True:
        try:
            task = await client.request(tasks.GET, id)
        except MCPError as error:
            if error.code != types.INVALID_PARAMS:
                raise
            return NoAnswer(f"the server no longer knows its task: {one_line(str(error))}; it may have done its work")
        seconds = max(0.1, (task.poll_interval_ms or 1000) / 1000)
        if task.status == "completed":
            return types.CallToolResult.model_validate(task.result)
        if task.status in ("failed", "cancelled"):
            why = (task.error or {}).get("message") or task.status_message or "the server gave no reason"
            return ToolError(
                f"its task has {'failed' if task.status == 'failed' else 'been cancelled'}: {one_line(str(why))}"
            )
        if (questions := _questions(task.input_requests)) is None:
            await client.request(tasks.CANCEL, id)
            return ToolError("its task wants input other than a form, which Goalward does not give")
        unanswered = tuple(one for one in questions if one.key not in responses)  # An answer takes a moment to show.
        if unanswered or time.monotonic() + seconds > until:
            return Unfinished(task=task_id, questions=unanswered, poll_seconds=seconds)
        await asyncio.sleep(seconds)


def _questions(requests: types.InputRequests | None) -> tuple[ServerQuestion, ...] | None:
    """Return the requests as questions, or None if one is no form."""
    questions = []
    for key, request in (requests or {}).items():
        if not isinstance(form := request.params, types.ElicitRequestFormParams):
            return None
        questions.append(
            ServerQuestion(key=key, text=one_line(form.message, 4000), answer_schema=form.requested_schema)
        )
    return tuple(questions)


def _response(answer: Any) -> types.ElicitResult:
    return (
        types.ElicitResult(action="decline") if answer is None else types.ElicitResult(action="accept", content=answer)
    )
