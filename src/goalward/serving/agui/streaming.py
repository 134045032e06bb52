"""Answers one AG-UI request: it starts or joins a turn, and follows that until it ends or asks a person."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from typing import Any

from ag_ui import core as ui

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import ToInput, text_of_result, text_reader
from goalward.client.conversation import OtherMessage, TurnMessages
from goalward.client.event_stream import StreamEvent
from goalward.client.run import Run
from goalward.core.errors import GoalwardError, NoSuchRun, RunExists, RunIsOver
from goalward.observe.trace import Asked, Trace
from goalward.protocol import events
from goalward.protocol.conversation_records import turn_id
from goalward.protocol.identity import REQUEST_OPTION
from goalward.protocol.steering import NEXT_TURN
from goalward.serving.agui import interrupts
from goalward.serving.agui.translation import (
    STEERING,
    Translator,
    stored_messages,
    text_and_files,
    tools_shown,
    user_message,
)
from goalward.serving.service import RunService

_BACKLOG = 100
_TURNS_TO_SEARCH = 10
_LONGEST_ID = 200
_ANY = "any"
_ANSWERED = "This message has been answered, and its reply stands. To get another, send a new message."


class TurnStream:
    """The events that answer one AG-UI request.

    The server's history is the one that counts. Of a client's messages, only the newest from its user are read.
    """

    def __init__(self, service: RunService, agent: AgentDefinition, body: ui.RunAgentInput) -> None:
        client, access = service.client, service.access
        self._service, self._client, self._body, self._access = service, client, body, access
        self._chat = client.conversation(agent, access.conversation)
        self._agent, self._typed_in = agent, text_reader(agent)
        self._tools = tools_shown(agent, access.may_answer)
        self._run: Run | None = None
        self._earlier: list[Any] = []
        """The messages up to the turn's own."""
        self._needs_snapshot = True
        self._has_answered_another = False
        """Whether the request has answered a turn before its own."""
        self._events_sent = 0
        """How many of the turn's events the client has had, before the interrupt that it answers."""
        self._is_regenerating = False
        """Whether it is another request for a message that has its reply."""
        self._steering: str | None = None
        """The id of the steering message that it has sent."""

    async def begin(self, to_input: ToInput) -> None:
        """Send the answers and then the messages that the request brings. Raises GoalwardError if one is refused."""
        messages = self._body.messages
        last = max((n for n, message in enumerate(messages) if isinstance(message, ui.UserMessage)), default=-1)
        self._earlier, self._needs_snapshot = list(messages[: last + 1]), last + 1 < len(messages) or last < 0
        wishes = self._body.forwarded_props if isinstance(self._body.forwarded_props, dict) else {}
        options = self._service.options | {REQUEST_OPTION: self._body.run_id[:_LONGEST_ID]}
        if wishes.get("stop") is True:
            return await self._stop()
        together = list(itertools.takewhile(self._is_to_be_sent, reversed(self._earlier)))
        if wishes.get("steer") is True and together and await self._steer(together[0]):
            return None
        inputs = [(message, to_input(*text_and_files(message))) for message in reversed(together)]
        if not inputs:
            await self._load()
        answered = await self._answer(self._body.resume or [])
        has_ended = bool(inputs) and not self._body.resume and await self._has_ended(inputs[-1][0].id)
        for message, input in inputs:
            await self._send(message, input, options, is_newest=message is messages[last])
        if has_ended and self._run:
            await self._ask_again(self._run)
        if answered and self._run:
            self._has_answered_another = answered.run != self._run.id
            waiting = [n for n, one in enumerate(answered.events, 1) if one.type in ("waiting", "sub_run_started")]
            self._events_sent = max(waiting, default=0) if answered.is_open and not self._has_answered_another else 0

    async def events(self) -> AsyncGenerator[ui.BaseEvent, None]:
        ids = {"thread_id": self._body.thread_id, "run_id": self._body.run_id}
        yield ui.RunStartedEvent.model_validate(ids)
        async with contextlib.aclosing(self._turn_events(ids)) as turn_events:
            async for event in turn_events:
                yield event

    async def _turn_events(self, ids: dict[str, str]) -> AsyncGenerator[ui.BaseEvent, None]:
        run, shown = (
            self._run,
            Translator(self._run.id if self._run else "", self._earlier, self._tools, self._access.may_answer),
        )
        if self._needs_snapshot and not self._events_sent:
            yield shown.snapshot()
        if run is None:
            yield ui.RunFinishedEvent.model_validate(ids)
            return
        ahead = await self._turns_ahead_of(run)
        for turn in (*ahead, run):
            if turn is run and (ahead or self._has_answered_another):
                before = itertools.takewhile(lambda one: one.run != run.id, await self._chat.turns())
                stored = self._stored(before)
                # A client adds the messages that it lacks at its end, so the one that is to follow them must go first.
                yield ui.MessagesSnapshotEvent(messages=stored)
                shown = Translator(run.id, [*stored, *self._earlier[-1:]], self._tools, self._access.may_answer)
                yield shown.snapshot()
            async with contextlib.aclosing(self._events_of(turn)) as all_events:
                async for translated, may_ask in self._translated(run, shown, all_events):
                    for one in translated:
                        yield one
                    asked = await self._open_requests(turn, shown, may_ask) if may_ask else []
                    if asked and not self._access.may_answer:
                        yield ui.CustomEvent(name="waiting", value={"for": "approval or answer"})
                    elif asked:
                        for one in shown.close():
                            yield one
                        outcome = ui.RunFinishedInterruptOutcome(interrupts=asked)
                        yield ui.RunFinishedEvent.model_validate({**ids, "outcome": outcome})
                        return
        result = await run.result()
        for one in (*shown.reply(result.reply or text_of_result(result.result)), *shown.close()):
            yield one
        if await self._has_become_a_turn(run):
            await self._load()
            async with contextlib.aclosing(self._turn_events(ids)) as next_turn:
                async for one in next_turn:
                    yield one
        elif self._is_regenerating:  # It has the reply all the same, in case it has only lost its connection.
            yield ui.RunErrorEvent(message=_ANSWERED, code="answered")
        elif result.status in ("completed", "blocked"):
            yield ui.RunFinishedEvent.model_validate({**ids, "result": result.result})
        elif result.status in ("cancelled", "stopped"):
            yield ui.RunFinishedEvent.model_validate({**ids, "outcome": ui.RunFinishedCancelledOutcome()})
        else:  # The reason can quote any exception, so it is for operators only.
            yield ui.RunErrorEvent(message=f"The agent could not finish. Its run is {run.id}.", code=result.status)

    async def _turns_ahead_of(self, run: Run) -> list[Run]:
        """Return the open turns that this one waits for. Their requests are shown, or it would seem to hang."""
        if self._events_sent:
            return []
        open_runs = await self._chat.open_runs()
        ids = [one.id for one in open_runs]
        return open_runs[: ids.index(run.id)] if run.id in ids else []

    def _stored(self, turns: Iterable[TurnMessages]) -> list[Any]:
        return [message for turn in turns for message in stored_messages(turn, self._typed_in(turn.input), self._tools)]

    async def _translated(
        self, run: Run, shown: Translator, all_events: AsyncIterator[StreamEvent]
    ) -> AsyncIterator[tuple[list[ui.BaseEvent], str | None]]:
        """Yield AG-UI's events for each of the run's, and the id of the interrupt that this may be.

        Those that the client has had become one snapshot. After it, any request may still be open.
        """
        left = self._events_sent
        async for event in all_events:
            translated = list(shown.translate(event)) if event.run == run.id else []
            if not left:
                yield translated, f"{event.run}#{event.request.id}" if isinstance(event, events.Waiting) else None
            elif event.run == run.id and not isinstance(event, events.TextEvent) and not (left := left - 1):
                yield [shown.snapshot(), *shown.reopen()], _ANY

    async def _load(self) -> None:
        """Take the history from the store, for a client that has none, and join the first turn that is not over."""
        runs, turns = await self._chat.runs(), await self._chat.turns()
        ended = {turn.run for turn in turns}
        self._earlier, self._needs_snapshot = self._stored(turns), True
        self._run = next((run for run in runs if run.id not in ended), None)
        if self._run:
            given = (await self._run.trace()).input
            self._earlier.append(user_message(self._run.id, self._typed_in(given)))

    def _is_to_be_sent(self, message: Any) -> bool:
        """Return whether this is a user's message, and not one that a turn has read as steering and shown."""
        return isinstance(message, ui.UserMessage) and not (
            message.id.startswith(self._chat.workflow_id) and STEERING in message.id
        )

    async def _steer(self, message: Any) -> bool:
        """Give the message to the turn that is under way, and join that. Return False if it needs a turn of its own."""
        text, files = text_and_files(message)
        if files or not await self._chat.steer_open_turn(text, message.id):
            return False
        self._steering = message.id
        await self._load()
        return True

    async def _has_become_a_turn(self, run: Run) -> bool:
        """Return, once at most, whether this request's steering came too late for the run."""
        id, self._steering = self._steering, None
        return bool(id) and any(one.id == id and one.dropped == NEXT_TURN for one in (await run.trace()).steering)

    async def _stop(self) -> None:
        """Stop the turn that is under way, if any, and join it."""
        await self._load()
        if self._run:
            with contextlib.suppress(RunIsOver):
                await self._run.stop()

    async def _send(self, message: ui.UserMessage, input: Any, options: dict[str, Any], is_newest: bool) -> None:
        """Start or join the message's turn. An older message that was erased or edited does not hold the newest up."""
        try:
            self._run = await self._chat.send(input, id=message.id, **options)
        except RunExists as error:
            if isinstance(error, OtherMessage) and message.content == self._typed_in(error.input):
                self._run = error.run  # A reload has shown it so, with less than its input had.
            elif is_newest:
                raise

    async def _has_ended(self, message: str) -> bool:
        """Return whether the turn of the message with this id had ended before this request."""
        run = turn_id(self._chat.workflow_id, message) if message.isprintable() else ""
        row, _ = await self._client.connection.turns(self._chat.workflow_id).find_and_last(run)
        return bool(row and row.is_saved)

    async def _ask_again(self, run: Run) -> None:
        """Retry a turn that has failed, unless a person has ended it. Note if one that has its reply is asked anew."""
        trace = await run.trace()
        if trace.status == "completed":
            first = trace.options.get(REQUEST_OPTION) if isinstance(trace.options, dict) else None
            self._is_regenerating = not self._needs_snapshot and first != self._body.run_id[:_LONGEST_ID]
        answers = (asked.answer for one in trace.with_sub_runs for asked in one.requests if not asked.request.on_denial)
        is_denied = any(answer and answer.verdict in ("denied", "timed out") for answer in answers)
        if trace.status in ("failed", "stuck") and trace.declared and not is_denied:
            try:
                request: dict[str, Any] = {REQUEST_OPTION: self._body.run_id[:_LONGEST_ID]}
                self._run = await self._client.retry(run.id, agent=self._agent, **request)
            except GoalwardError:
                if (await run.trace()).execution == trace.execution:  # Else another request was quicker.
                    raise

    async def _answer(self, entries: list[ui.ResumeEntry]) -> Trace | None:
        """Give these answers, and return the turn that has asked for the first, as it was before."""
        first = None
        for entry in entries:
            if found := await self._turn_that_asked(entry.interrupt_id, first):
                first = first or found[0]
                await interrupts.apply(self._service, *found[1], entry)
            elif entry.status != "cancelled":
                raise GoalwardError("This conversation has no such interrupt.")
        return first

    async def _turn_that_asked(self, interrupt: str, likely: Trace | None) -> tuple[Trace, tuple[Trace, Asked]] | None:
        """Return the turn that has this interrupt, with the run or sub-run that has asked, and its request."""
        if likely and (found := interrupts.requests_in(likely).get(interrupt)):
            return likely, found
        for row in (await self._client.connection.turns(self._chat.workflow_id).rows())[::-1][:_TURNS_TO_SEARCH]:
            with contextlib.suppress(NoSuchRun):
                if found := interrupts.requests_in(trace := await self._client.get_run(row.run).trace()).get(interrupt):
                    return trace, found
        return None

    async def _open_requests(self, run: Run, shown: Translator, id: str) -> list[ui.Interrupt]:
        """Return the requests that are open now. There are none if the one with this id has been answered."""
        asked = interrupts.requests_in(await run.trace())
        open_now = {id: (owner, one) for id, (owner, one) in asked.items() if interrupts.is_open(owner, one)}
        if id != _ANY and id not in open_now:
            return []
        found = []
        for id, (owner, one) in open_now.items():
            ref = one.request.tool_call
            call = shown.id_of_call(ref) if ref and owner.run == shown.run else None
            found.append(interrupts.interrupt_of(id, one, call))
        return found

    async def _events_of(self, run: Run) -> AsyncGenerator[StreamEvent, None]:
        """Yield the run's events with its text, and the requests of its sub-runs at any depth."""
        queue: asyncio.Queue[StreamEvent | Exception | None] = asyncio.Queue(_BACKLOG)

        async def follow(one: Run) -> None:
            try:
                async for event in one.events(text=one is run):
                    if one is run or isinstance(event, events.Waiting):
                        await queue.put(event)
                    if isinstance(event, events.SubRunStarted):
                        following.append(asyncio.create_task(follow(self._client.get_run(event.sub_run))))
            except Exception as error:
                await queue.put(error)
            if one is run:
                await queue.put(None)

        following = [asyncio.create_task(follow(run))]
        try:
            while (event := await queue.get()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
        finally:
            for task in following:
                task.cancel()
