"""The MCP server for one caller. It keeps nothing between requests: the run has all that a task or a retry needs."""

import contextlib
import functools
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from temporalio.service import RPCError

from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.tools import mcp_task_methods as tasks
from goalward.core.errors import AnswerRefused, GoalwardError, NoSuchRun, RunIsOver
from goalward.core.secrets import scrub
from goalward.core.text.display import choices, one_line
from goalward.protocol.mcp_tasks import TASKS_EXTENSION
from goalward.serving.forms import flat_schema_of, response_to_flat, text_of
from goalward.serving.mcp.agent_tools import RUN_KEY, AgentTool, error_result
from goalward.serving.service import NotAllowed, OpenRequest, Response, RunService, RunView
from goalward.store.store import StoreError

logger = logging.getLogger("goalward")

ID_KEY = "goalward/id"
"""In a call's `_meta`: a name of the caller's choice. The same call with it joins the first one's run."""
_FIRST_STATELESS_VERSION = "2026-07-28"
_POLL_MS = 1000
_Context = ServerRequestContext[Any, Any]


class ToolServer:
    """Answers one caller's requests."""

    def __init__(self, service: RunService, tools: Mapping[str, AgentTool]) -> None:
        self._service, self._tools = service, tools
        self._runs_of_calls: dict[object, str] = {}
        self.server: Server[Any] = Server(
            "goalward", version=version("goalward"), on_list_tools=self._list, on_call_tool=_explained(self._call)
        )
        self.server.extensions[TASKS_EXTENSION] = {}
        self.server.add_method(tasks.GET, _explained(self._get_task))
        self.server.add_method(tasks.UPDATE, _explained(self._update_task))
        self.server.add_method(tasks.CANCEL, _explained(self._cancel_task))
        self.server.add_notification_handler("notifications/cancelled", types.CancelledNotificationParams, self._cancel)

    async def _list(self, ctx: _Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listed for tool in self._tools.values()])

    async def _call(self, ctx: _Context, params: types.CallToolRequestParams) -> Any:
        if (tool := self._tools.get(params.name)) is None:
            problem = f'There is no tool "{one_line(params.name)}". {choices(params.name, self._tools, "tools")}'
            raise MCPError(types.INVALID_PARAMS, problem)
        given = {key: one for key, one in (params.input_responses or {}).items() if isinstance(one, types.ElicitResult)}
        if params.request_state is not None:
            run, keys = _read_state(params.request_state)
            view = await self._service.find([tool.agent], run)
            return await self._wait(ctx, tool, view.id, {keys[key]: one for key, one in given.items() if key in keys})
        name = (ctx.meta or {}).get(ID_KEY)
        id = self._service.own_id(tool.agent, None if name is None else str(name))
        try:
            await self._service.start(tool.agent, tool.input_from(params.arguments), id)
        except Invalid as error:  # The protocol wants this as a result, which a model can read and mend.
            return error_result(f"Nothing was started: {error}")
        if _takes_tasks(ctx) and not tool.is_plain:
            task = await self._task_of(await self._service.find([tool.agent], id))
            return {key: task[key] for key in task.keys() - {"result", "error", "inputRequests"}} | {
                "resultType": "task"
            }
        return await self._wait(ctx, tool, id, given)

    async def _wait(self, ctx: _Context, tool: AgentTool, run: str, given: dict[str, types.ElicitResult]) -> Any:
        """Return the run's result, or a request for input. Losing the connection meanwhile does not end the run."""
        self._runs_of_calls[ctx.request_id], problem, progress = run, "", 0
        async with contextlib.aclosing(self._service.follow(run)) as views:
            settled: set[str] = set()
            async for view in views:
                await ctx.session.report_progress(progress := progress + 1, message=view.message)
                waiting = [one for one in view.requests if one.key not in settled] if _takes_forms(ctx) else []
                for request in list(waiting):
                    while (response := await _response_for(ctx, request, given, problem)) is not None:
                        if response.action == "cancel":
                            del self._runs_of_calls[ctx.request_id]
                            return error_result(f"The request was dismissed, and the run {run} still waits.", run)
                        if not (problem := await self._problem_with(request, response)):
                            settled.add(request.key)
                            waiting.remove(request)
                            break
                if waiting:
                    self._runs_of_calls.pop(ctx.request_id, None)
                    return _input_required(run, waiting, problem)
        self._runs_of_calls.pop(ctx.request_id, None)
        return await self._result(tool, view)

    async def _problem_with(self, request: OpenRequest, response: types.ElicitResult) -> str:
        """Settle the request, or return why the response was refused while it stays open."""
        try:
            is_denied = response.action == "decline"
            said = Response("deny") if is_denied else response_to_flat(request.asked, response.content or {})
            await self._service.respond(request.run, request.asked.request.id, said)
        except (AnswerRefused, Invalid) as error:
            trace = await self._service.client.get_run(request.run).trace()
            if any(one.request.id == request.asked.request.id and not one.answer for one in trace.requests):
                return str(error)
        except RunIsOver:
            pass
        return ""

    async def _cancel(self, ctx: _Context, params: types.CancelledNotificationParams) -> None:
        """Cancel the run of a plain call. Over HTTP none comes: a closed connection may just be a lost one."""
        if run := self._runs_of_calls.pop(params.request_id, None):
            await self._service.cancel(run)

    async def _result(self, tool: AgentTool, view: RunView) -> types.CallToolResult:
        if view.state != "completed":
            return error_result(view.message, view.id)
        return tool.result_of(view.id, await self._service.result(view.id))

    async def _find_task(self, ctx: _Context, params: tasks.TaskParams) -> RunView:
        if not _takes_tasks(ctx):
            wanted: dict[str, Any] = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
            raise MCPError(
                types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {TASKS_EXTENSION}.", wanted
            )
        return await self._service.find([tool.agent for tool in self._tools.values()], params.task_id)

    async def _get_task(self, ctx: _Context, params: tasks.TaskParams) -> Any:
        return await self._task_of(await self._find_task(ctx, params))

    async def _update_task(self, ctx: _Context, params: tasks.UpdateParams) -> types.EmptyResult:
        view = await self._find_task(ctx, params)
        if params.input_responses and not self._service.access.may_answer:
            raise NotAllowed("You may not answer this task's requests.")
        for request in view.requests:
            response = params.input_responses.get(request.key)
            if not isinstance(response, types.ElicitResult | None):
                raise MCPError(types.INVALID_PARAMS, 'The response to a form has an "action", and its "content".')
            if response and response.action != "cancel" and (problem := await self._problem_with(request, response)):
                raise MCPError(types.INVALID_PARAMS, problem)
        return types.EmptyResult()

    async def _cancel_task(self, ctx: _Context, params: tasks.TaskParams) -> types.EmptyResult:
        await self._service.cancel((await self._find_task(ctx, params)).id)
        return types.EmptyResult()

    async def _task_of(self, view: RunView) -> dict[str, Any]:
        """Return a run as a task. It is written by hand, since a `ttlMs` of null must be sent and means "for ever"."""
        times = {"createdAt": view.started_at.isoformat(), "lastUpdatedAt": view.updated_at.isoformat()}
        task = {"taskId": view.id, "statusMessage": view.message, **times, "ttlMs": None, "pollIntervalMs": _POLL_MS}
        if view.requests:
            requests = {one.key: _as_json(_form(one)) for one in view.requests}
            return task | {"status": "input_required", "inputRequests": requests}
        if view.is_open or view.state == "cancelled":
            return task | {"status": "working" if view.is_open else "cancelled"}
        if view.was_terminated:
            return task | {"status": "failed", "error": {"code": types.INTERNAL_ERROR, "message": view.message}}
        tool = next(tool for tool in self._tools.values() if tool.agent.name == view.agent)
        return task | {"status": "completed", "result": _as_json(await self._result(tool, view))}


def _explained(handler: Callable[[_Context, Any], Awaitable[Any]]) -> Callable[[_Context, Any], Awaitable[Any]]:
    """Return the handler with Goalward's errors as the protocol's."""

    @functools.wraps(handler)
    async def handle(ctx: _Context, params: Any) -> Any:
        try:
            return await handler(ctx, params)
        except (StoreError, RPCError) as error:
            logger.warning("MCP: %s", scrub(str(error)))
            raise MCPError(types.INTERNAL_ERROR, "The agent cannot be reached. Its runs are not lost.") from None
        except GoalwardError as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None

    return handle


async def _response_for(
    ctx: _Context, request: OpenRequest, given: dict[str, types.ElicitResult], problem: str
) -> types.ElicitResult | None:
    """Return the caller's response, or None if it must be asked for in the result.

    A question may be answered beforehand by its name. An approval never is, since nobody has seen it yet.
    """
    asked = request.asked.request
    if response := given.pop(request.key, None) or (given.pop(asked.name, None) if asked.kind == "question" else None):
        return response
    if ctx.protocol_version >= _FIRST_STATELESS_VERSION:
        return None
    form = _form(request, problem).params
    assert isinstance(form, types.ElicitRequestFormParams)
    return await ctx.session.elicit_form(form.message, form.requested_schema, ctx.request_id)


def _input_required(run: str, requests: list[OpenRequest], problem: str) -> types.InputRequiredResult:
    names = [one.asked.request.name for one in requests]
    by_key = {name if names.count(name) == 1 else one.key: one for name, one in zip(names, requests, strict=True)}
    return types.InputRequiredResult(
        input_requests={key: _form(one, problem) for key, one in by_key.items()},
        request_state=json.dumps([run, {key: one.key for key, one in by_key.items()}]),
        _meta={RUN_KEY: run},
    )


def _read_state(state: str) -> tuple[str, dict[str, str]]:
    """Return the run and its requests' keys. The state needs no signature: it gives the caller nothing but its own."""
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        run, keys = json.loads(state)
        return str(run), {key: str(value) for key, value in keys.items()}
    raise NoSuchRun("This server has not given that requestState.")


def _form(request: OpenRequest, problem: str = "") -> types.ElicitRequest:
    message = (f"That was refused: {problem}\n\n" if problem else "") + text_of(request.asked)
    form = types.ElicitRequestFormParams(message=message, requested_schema=flat_schema_of(request.asked))
    return types.ElicitRequest(params=form)


def _as_json(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _takes_tasks(ctx: _Context) -> bool:
    able = ctx.session.client_capabilities
    return ctx.protocol_version >= _FIRST_STATELESS_VERSION and TASKS_EXTENSION in ((able and able.extensions) or {})


def _takes_forms(ctx: _Context) -> bool:
    able = (ctx.session.client_capabilities or types.ClientCapabilities()).elicitation
    can_be_asked = ctx.protocol_version >= _FIRST_STATELESS_VERSION or ctx.session.can_send_request
    return able is not None and (able.form is not None or able.url is None) and can_be_asked
