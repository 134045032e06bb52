"""A handle on one run: follow it, answer it, send to it, steer it, stop it."""

import contextlib
import json
import re
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Literal, overload

from temporalio.client import (
    WorkflowFailureError,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from goalward.authoring.serialization.values import plain_input
from goalward.client.connection import Connection
from goalward.client.delivery import Delivery
from goalward.client.event_stream import EventStream, StreamEvent
from goalward.client.histories import Follower
from goalward.client.listeners import Listener, Listeners
from goalward.client.outcome import Completed, Failed, Outcome, Stuck
from goalward.client.parking import unpark
from goalward.client.pending_activities import Activity, pending_activities
from goalward.client.presence import warn_if_unserved
from goalward.client.queued_turns import find_turn
from goalward.client.raw_history import latest_execution
from goalward.client.sending import to_send
from goalward.core.copying import with_fields
from goalward.core.errors import AnswerRefused, GoalwardError, RunIsOver
from goalward.core.settings import own_task_queue
from goalward.observe.trace import Trace
from goalward.protocol.build_result import build_result
from goalward.protocol.conversation_records import WITHDRAW_SIGNAL, conversation_of
from goalward.protocol.events import Answered, Event
from goalward.protocol.record import pack, raw_json, unpack
from goalward.protocol.result import Result
from goalward.protocol.sent import MAX_ID_LENGTH
from goalward.protocol.steering import STEER_SIGNAL, STOP_SIGNAL, problem_with_steering
from goalward.store.store import StoreError


class Run:
    """A handle on one run. Get one from `Client.start` or `Client.get_run`."""

    def __init__(
        self, connection: Connection, id: str, execution: str | None = None, agent: AgentDefinition | None = None
    ) -> None:
        """Make the handle. This asks nothing of the server.

        Args:
            connection: The Temporal client and the store.
            id: The run's id.
            execution: The Temporal run id to read from. By default the latest.
            agent: The run's agent, whose classes give the result its type.
        """
        self.id = id
        """The run's id, which is its Temporal workflow id."""
        self._connection = connection
        self._execution = execution
        self._agent = agent
        self._handle = connection.temporal.get_workflow_handle(id)
        self._delivery = Delivery(connection, id, self.trace)

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    @property
    def ui_url(self) -> str | None:
        """The run's page in Temporal UI, if that UI's address is known."""
        return self._connection.ui_url_of(self.id)

    async def trace(self) -> Trace:
        """Return the run's trace as it stands now. No worker is needed."""
        return await self._follower().read()

    @overload
    def events(self, *, text: Literal[False] = False, offset: str | None = None) -> EventStream[Event]: ...

    @overload
    def events(self, *, text: bool, offset: str | None = None) -> EventStream[StreamEvent]: ...

    def events(self, *, text: bool = False, offset: str | None = None) -> EventStream[Any]:
        """Yield every event from the start, and then each new one until the run ends.

        Args:
            text: Also yield models' text while it is written, as `TextDelta`, and a `TextReset` when a call starts
                again. After its last reset, a reply's deltas add up to the text of its `ModelCalled`.
            offset: The `offset` of an earlier stream of this run, in any process. This one goes on from there.
        """
        return EventStream(self._connection, self.id, self._follower(), text, offset)

    async def outcome(self, *, listeners: Iterable[Listener] = ()) -> Outcome:
        """Wait for the end, and return `Completed`, `Stuck` or `Failed`.

        Args:
            listeners: Functions that get each of the run's events, from its start.
        """
        follower = self._follower()
        async with Listeners(listeners) as delivery:
            async for event in self._follow(follower):
                delivery.deliver(event)
        trace, result = await follower.trace(), follower.reader.result
        if trace.status != "completed" or result is None:
            return (Stuck if trace.status == "stuck" else Failed)(trace.reason or trace.status, trace)
        cls = self._agent.blueprint().classes.get(result.result_type or "") if self._agent else None
        data = (await self._with_attachments(result)).result
        return Completed(message_type(cls).decode(data) if cls else data, trace)

    async def result(self) -> Result:
        """Wait for the end, and return the `Result` that the Temporal CLI shows.

        It is cheaper than `outcome`, because it builds no trace.
        """
        with warn_if_unserved(self._connection, self.id):
            result = await self._result_from_last_event()
            if result is None and await find_turn(self._connection, self.id, wait=True):
                result = await self._result_from_last_event()
        return result or await self._result_from_history()

    async def activities(self) -> list[Activity]:
        """Return the actions, model calls and tools that are under way."""
        return await pending_activities(self._connection, self.id)

    async def approve(
        self,
        request: str | None = None,
        *,
        by: str | None = None,
        note: str | None = None,
        edit: Mapping[str, Any] | None = None,
    ) -> Answered:
        """Approve an action or a tool call that waits for it.

        Args:
            request: The request's id. It may be left out while only one is open.
            by: Who answers, for the trace. By default this process's user.
            note: A remark for the trace.
            edit: For a tool call, new values for some of its arguments. The model is told of them.

        Raises:
            AnswerRefused: No such approval is open, or the edit does not fit. The request then stays open.
            RunIsOver: The run has ended.
        """
        try:
            changes = {} if edit is None else {"edit": plain_input(edit, "the edit")}
        except Invalid as error:
            raise AnswerRefused(str(error)) from None
        return await self._delivery.update("approve", {"request": request, "by": by, "note": note, **changes})

    async def deny(self, request: str | None = None, *, by: str | None = None, note: str | None = None) -> Answered:
        """Deny an approval or refuse a question. That ends the run, which undoes its side effects.

        For a tool with `on_denial="tell_model"`, the model is told instead, with the note. An item of a list
        with `on_denial="skip"` is left out.

        Args:
            request: The request's id. It may be left out while only one is open.
            by: Who answers, for the trace. By default this process's user.
            note: A remark for the trace.

        Raises:
            AnswerRefused: No such request is open.
            RunIsOver: The run has ended.
        """
        return await self._delivery.update("deny", {"request": request, "by": by, "note": note})

    async def answer(self, value: Any, request: str | None = None, *, by: str | None = None) -> Answered:
        """Answer a question.

        Args:
            value: A message of the question's type, or the same as JSON data.
            request: The request's id. It may be left out while only one is open.
            by: Who answers, for the trace. By default this process's user.

        Raises:
            AnswerRefused: No such question is open, or the value does not fit. The question then stays open.
            RunIsOver: The run has ended.
        """
        try:
            data = plain_input(value, "the answer")
        except Invalid as error:
            raise AnswerRefused(str(error)) from None
        return await self._delivery.update(
            "answer", {"request": request, "by": by, "value": await self._connection.values_of(self.id).put(data)}
        )

    async def send(self, message: Any, *, id: str | None = None, type: str | None = None) -> None:
        """Send a message, for a wait to take now or later. No worker is needed.

        The run checks the message. If it does not fit, it is dropped, and the trace says why.

        Args:
            message: An instance of a class that the agent waits for, or with `type` the same as JSON data.
            id: What tells a repeat, such as a webhook's delivery id. A second message with the same id is dropped.
            type: The name of the message's class, for JSON data.

        Raises:
            GoalwardError: The message cannot travel as JSON, or the id is empty or too long.
            RunIsOver: The run has ended.
        """
        name, data, envelope = to_send(message, id, type)
        args = [raw_json(json.dumps(await self._connection.values_of(self.id).put(data))), pack(envelope)]
        await self._delivery.signal(name, args)

    async def steer(self, text: str, *, id: str | None = None) -> None:
        """Tell the run's model something while it works. It gets that as a user's message before its next request.

        No worker is needed. If the run ends first, the trace says so, and in a conversation the text is the next turn.

        Args:
            text: What to tell the model, in up to 32,000 characters.
            id: What tells a repeat. A second message with the same id is dropped.

        Raises:
            GoalwardError: The text is empty or too long, or the id is. Or the run is a turn that has not begun.
            RunIsOver: The run has ended.
        """
        if id is not None and not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH):
            raise GoalwardError(f"An id is text of 1 to {MAX_ID_LENGTH} characters. Nothing was sent.")
        if problem := problem_with_steering(text):
            raise GoalwardError(f"Nothing was sent: {problem}.")
        await self._delivery.signal(
            STEER_SIGNAL, [raw_json(json.dumps({"text": text, "id": id or secrets.token_hex(6)}))]
        )

    async def stop(self) -> None:
        """Ask the run to stop where it is, and return without waiting for that. `Client.retry` goes on from there.

        Model calls are cut off, side effects that are running finish, and nothing is undone. The run then ends with the
        status "stopped". A turn that has not begun is cancelled.

        Raises:
            RunIsOver: The run has already ended.
        """
        known = await latest_execution(self._connection, self.id)
        if known is None:
            return await self.cancel()
        await self._delivery.signal(STOP_SIGNAL, [])
        await self._unpark(known.task_queue, known.type.name)

    async def cancel(self) -> None:
        """Ask the run to end, and return without waiting for that. The run undoes its side effects first.

        Raises:
            RunIsOver: The run has already ended.
        """
        trace = await self.trace()
        if not trace.is_open:
            raise RunIsOver(f'The run "{self.id}" has already ended.')
        if not trace.execution:  # It is a turn that has not begun.
            conversation = self._connection.temporal.get_workflow_handle(conversation_of(self.id) or "")
            try:
                return await conversation.signal(WITHDRAW_SIGNAL, raw_json(json.dumps(self.id)))
            except RPCError as error:
                raise await self._delivery.not_open() if error.status == RPCStatusCode.NOT_FOUND else error from None
        await self._delivery.across_upgrade(self._handle.cancel)
        await self._unpark(trace.task_queue, trace.agent)

    async def _unpark(self, task_queue: str, agent: str) -> None:
        """Let a run go on that its own process has parked, so that it can end."""
        if task_queue == own_task_queue(agent):
            with contextlib.suppress(StoreError):
                await unpark(self._connection, self.id)

    async def _with_attachments(self, result: Result) -> Result:
        """Return a result that was read from history with the data of its attachments, which a trace leaves out."""
        return with_fields(result, result=await self._connection.values.get_attachments(result.result))

    async def _result_from_last_event(self) -> Result | None:
        """Wait for the end, and return its result. None if it has none, or Temporal does not have the run."""
        handle = self._connection.temporal.get_workflow_handle(self.id, run_id=self._execution, result_type=RawValue)
        with contextlib.suppress(RPCError):
            try:
                return await self._connection.values.get_result(unpack(Result, await handle.result()))
            except WorkflowFailureError as error:
                if details := [d for d in getattr(error.cause, "details", ()) if isinstance(d, dict)]:
                    return Result.model_validate(details[0])
        return None

    async def _result_from_history(self) -> Result:
        """Return the result of a run that only the archive has, or make one for a cancelled or terminated run."""
        follower = self._follower()
        await follower.catch_up(wait=True)
        if follower.reader.result:
            return await self._with_attachments(follower.reader.result)
        trace = await follower.trace()
        return build_result(
            agent=trace.agent,
            status="cancelled" if trace.status == "cancelled" else "failed",
            reason=trace.reason,
            goal=trace.goal.name if trace.goal else None,
            steps=[(step.action, step.status, step.error) for step in trace.steps],
            usage=trace.usage,
        )

    def _follower(self) -> Follower:
        return Follower(self._connection, self.id, self._execution)

    async def _follow(self, follower: Follower) -> AsyncIterator[Event]:
        with warn_if_unserved(self._connection, self.id):
            async for event in follower.events(wait=True):
                yield event


def split_id(id: str) -> tuple[str, str | None]:
    """Return the run and the execution that "ID@EXECUTION" names, or a plain id and None."""
    run, at, execution = id.rpartition("@")
    return (
        (run, execution) if at and re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", execution) else (id, None)
    )
