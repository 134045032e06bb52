"""A2A's requests for one caller. A task is a run and a context a conversation, so there is no store of tasks."""

import base64
import contextlib
import logging
import secrets
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NoReturn

from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from temporalio.service import RPCError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import ToInput, input_maker, text_of_result
from goalward.authoring.serialization.validation import Invalid
from goalward.core.attachment import Attachment
from goalward.core.errors import GoalwardError, NoSuchRun
from goalward.core.secrets import scrub
from goalward.core.text.attachments import attachments_in, label, replace_attachments
from goalward.protocol.conversation_records import conversation_id, conversation_of
from goalward.serving.forms import response_to, schema_of, text_of
from goalward.serving.service import OpenRequest, RunService, RunView
from goalward.store.store import StoreError

logger = logging.getLogger("goalward")

_ENDINGS = {
    "completed": a2a.TASK_STATE_COMPLETED,
    "cancelled": a2a.TASK_STATE_CANCELED,
    "stopped": a2a.TASK_STATE_CANCELED,
    "blocked": a2a.TASK_STATE_REJECTED,
}
_EXACT_INTEGERS = 2**53


class TaskHandler(RequestHandler):
    """Answers one caller's requests."""

    def __init__(self, service: RunService, agent: AgentDefinition, to_input: ToInput | None) -> None:
        self._service, self._agent, self._to_input = service, agent, to_input

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: object) -> a2a.Task:
        with _explained():
            async with contextlib.aclosing(self._service.follow(await self._take(params))) as views:
                async for view in views:
                    if params.configuration.return_immediately or view.requests:
                        break
            return await self._task_of(view)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: object
    ) -> AsyncGenerator[Any, None]:
        with _explained():
            async with contextlib.aclosing(self._updates(await self._take(params))) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: object
    ) -> AsyncGenerator[Any, None]:
        with _explained():
            if not (view := await self._find(params.id)).is_open:
                raise errors.UnsupportedOperationError("The task has ended. GetTask has its result.")
            async with contextlib.aclosing(self._updates(view.id)) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: object) -> a2a.Task:
        with _explained():
            return await self._task_of(await self._find(params.id))

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: object) -> a2a.Task:
        """Return the task once it has undone its side effects and ended."""
        with _explained():
            if not await self._service.cancel(id := (await self._find(params.id)).id):
                raise errors.TaskNotCancelableError("The task has ended.")
            return await self._task_of([view async for view in self._service.follow(id)][-1])

    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: object) -> a2a.ListTasksResponse:
        """Return a context's tasks, newest first."""
        if not params.context_id or params.status or params.HasField("status_timestamp_after"):
            raise errors.UnsupportedOperationError("Tasks are listed by their contextId alone.")
        if not (params.page_token or "0").isdecimal() or not 0 <= params.page_size <= 100:
            raise errors.InvalidParamsError("pageSize is from 1 to 100, and pageToken one that this agent has given.")
        with _explained():
            runs = (await self._service.own_conversation(self._agent, params.context_id).runs())[::-1]
            start, size = int(params.page_token or 0), params.page_size or 50
            tasks = [await self._task_of(await self._find(run.id)) for run in runs[start : start + size]]
        following = str(start + size) if start + size < len(runs) else ""
        return a2a.ListTasksResponse(tasks=tasks, next_page_token=following, page_size=size, total_size=len(runs))

    async def _no_push(self, params: object, context: object) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: object, context: object) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    async def _find(self, id: str) -> RunView:
        if not conversation_of(id):
            raise errors.TaskNotFoundError
        return await self._service.find([self._agent], id)

    async def _take(self, params: a2a.SendMessageRequest) -> str:
        """Start a task, answer one or steer one, as the message says, and return its id."""
        message, service = params.message, self._service
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        text, files, data = _parts_of(message)
        if not message.task_id:
            # A message that is sent again, with no context, must find the same one.
            chat = service.own_conversation(self._agent, message.context_id or message.message_id)
            if data and (files or len(data) > 1):
                raise errors.InvalidParamsError("Send the input as one data part, or as text and files.")
            input = data[0] if data else (self._to_input or input_maker(self._agent))(text, files)
            return (await service.send(self._agent, chat, input, message.message_id)).id
        view = await self._find(message.task_id)
        if message.context_id not in ("", _context_of(view.id)):
            raise errors.InvalidParamsError("That task belongs to another context.")
        if not view.is_open:
            raise errors.UnsupportedOperationError("The task has ended. Send the message without its id.")
        if not (data or files or view.requests):
            await service.steer(view.id, text, message.message_id)
            return view.id
        answer = data[0] if len(data) == 1 and isinstance(data[0], dict) and not files else {}
        request = next((one for one in view.requests if one.key == answer.get("request")), None)
        if request is None:
            form = '{"request": KEY, "answer": VALUE}, with the key of an open request that you may answer'
            raise errors.InvalidParamsError(f"Answer with one data part: {form}.")
        await service.respond(request.run, request.asked.request.id, response_to(request.asked, answer.get("answer")))
        return view.id

    async def _updates(self, id: str) -> AsyncGenerator[Any, None]:
        """Yield the task, and then its changes, until it has ended or needs the caller's input."""
        shown: a2a.Task | None = None
        async with contextlib.aclosing(self._service.follow(id)) as views:
            async for view in views:
                task = await self._task_of(view)
                ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
                if shown is None:
                    yield task
                elif (task.status.state, task.status.message.parts) != (shown.status.state, shown.status.message.parts):
                    for artifact in task.artifacts:
                        yield a2a.TaskArtifactUpdateEvent(**ids, artifact=artifact, last_chunk=True)
                    yield a2a.TaskStatusUpdateEvent(**ids, status=task.status)
                if view.requests:
                    return
                shown = task

    async def _task_of(self, view: RunView) -> a2a.Task:
        state = a2a.TASK_STATE_WORKING if view.is_open else _ENDINGS.get(view.state, a2a.TASK_STATE_FAILED)
        parts = [part for request in view.requests for part in _request_parts(request)] or [a2a.Part(text=view.message)]
        ids: dict[str, Any] = {"task_id": view.id, "context_id": _context_of(view.id)}
        message = a2a.Message(message_id=secrets.token_hex(8), role=a2a.ROLE_AGENT, parts=parts, **ids)
        status = a2a.TaskStatus(state=a2a.TASK_STATE_INPUT_REQUIRED if view.requests else state, message=message)
        status.timestamp.FromDatetime(view.updated_at)
        artifacts = [_artifact(await self._service.result(view.id))] if view.state == "completed" else []
        return a2a.Task(id=view.id, context_id=ids["context_id"], status=status, artifacts=artifacts)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Raise Goalward's errors as the protocol's."""
    try:
        yield
    except NoSuchRun:
        raise errors.TaskNotFoundError from None
    except (StoreError, RPCError) as error:
        logger.warning("A2A: %s", scrub(str(error)))
        raise errors.InternalError("The agent cannot be reached. Send the same request again.") from None
    except (GoalwardError, Invalid) as error:
        raise errors.InvalidParamsError(str(error)) from None


def _context_of(task: str) -> str:
    return conversation_id(conversation_of(task) or "").partition(":")[2]


def _parts_of(message: a2a.Message) -> tuple[str, list[Attachment], list[Any]]:
    """Return a message's text, its files and its data. A file's address is refused, and never fetched."""
    by_kind: dict[str | None, list[a2a.Part]] = {"text": [], "raw": [], "data": []}
    for part in message.parts:
        if (kind := part.WhichOneof("content")) not in by_kind:
            raise errors.ContentTypeNotSupportedError("A part holds text, data or a file's bytes, and not an address.")
        by_kind[kind].append(part)
    files = [
        Attachment(part.raw, part.media_type or "application/octet-stream", part.filename or "file")
        for part in by_kind["raw"]
    ]
    data = [_with_integers(MessageToDict(part.data)) for part in by_kind["data"]]
    return "\n".join(part.text for part in by_kind["text"]), files, data


def _with_integers(value: Any) -> Any:
    """Return data with whole numbers as integers. The protocol has only floats, which hold 53 bits."""
    if isinstance(value, dict | list):
        return (
            {k: _with_integers(v) for k, v in value.items()}
            if isinstance(value, dict)
            else [*map(_with_integers, value)]
        )
    if isinstance(value, float) and abs(value) >= _EXACT_INTEGERS:
        raise errors.InvalidParamsError("A number of 2^53 or more does not travel exactly. Send it as text.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _exact(value: Any) -> Any:
    """Return data with the integers that a float cannot hold as text."""
    if isinstance(value, dict | list):
        return {key: _exact(one) for key, one in value.items()} if isinstance(value, dict) else [*map(_exact, value)]
    return str(value) if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS else value


def _data_part(value: Any) -> a2a.Part:
    return ParseDict({"data": _exact(value), "mediaType": "application/json"}, a2a.Part())


def _request_parts(request: OpenRequest) -> list[a2a.Part]:
    about = {"request": request.key, "kind": request.asked.request.kind, "schema": schema_of(request.asked)}
    return [a2a.Part(text=text_of(request.asked)), _data_part(about)]


def _artifact(result: Any) -> a2a.Artifact:
    text, parts = text_of_result(result), [_data_part(replace_attachments(result, label))]
    for file in attachments_in(result):
        parts.append(a2a.Part(raw=base64.b64decode(file["data"]), filename=file["name"], media_type=file["media_type"]))
    return a2a.Artifact(artifact_id="result", name="result", parts=[a2a.Part(text=text), *parts] if text else parts)
