"""Answers one AG-UI request: it starts or joins a turn, and follows that until it ends or asks a person."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from typing import Any

from ag_ui import core as ui

from goalward.client.client import Client
from goalward.client.conversation import TurnMessages
from goalward.client.event_stream import StreamEvent
from goalward.client.run import Run
from goalward.definition.agent import Agent
from goalward.definition.chat_input import ToInput, text_of_result, text_reader
from goalward.errors import GoalwardError, NoSuchRun, RunExists
from goalward.records import events
from goalward.traces.trace import Trace
from goalward.web import interrupts
from goalward.web.access import Access
from goalward.web.translation import Translator, stored_messages, text_and_files, user_message

_BACKLOG = 100
_TURNS_TO_SEARCH = 10
_ANY = "any"


class TurnStream:
    """The events that answer one AG-UI request.

    The server's history is the one that counts. Of a client's messages, only the newest from its user are read.
    """

    def __init__(self, client: Client, agent: Agent, body: ui.RunAgentInput, access: Access) -> None:
        self._client, self._body, self._access = client, body, access
        self._chat = client.conversation(agent, access.conversation)
        self._typed_in = text_reader(agent)
        self._run: Run | None = None
        self._earlier: list[Any] = []
        """The messages up to the turn's own."""
        self._needs_snapshot = True
        self._has_answered_another = False
        """Whether the request has answered a turn before its own."""
        self._events_sent = 0
        """How many of the turn's events the client has had, before the interrupt that it answers."""

    async def begin(self, to_input: ToInput, options: dict[str, Any]) -> None:
        """Send the message or the answers that the request brings. Raises GoalwardError if one is refused."""
        messages = self._body.messages
        last = max((n for n, message in enumerate(messages) if isinstance(message, ui.UserMessage)), default=None)
        if last is None:
            await self._load()
        else:
            self._earlier, self._needs_snapshot = list(messages[: last + 1]), last + 1 < len(messages)
            together = itertools.takewhile(lambda one: isinstance(one, ui.UserMessage), reversed(self._earlier))
            tags = {**options.get("tags", {}), **self._access.tags}
            for message in reversed(list(together)):
                input = to_input(*text_and_files(message))
                try:
                    self._run = await self._chat.send(input, id=message.id, **options | {"tags": tags})
                except RunExists:  # It was erased. A page that still shows it must be able to send a newer one.
                    if message is messages[last]:
                        raise
        if self._body.resume:
            await self._answer(self._body.resume)

    async def events(self) -> AsyncGenerator[ui.BaseEvent, None]:
        ids = {"thread_id": self._body.thread_id, "run_id": self._body.run_id}
        yield ui.RunStartedEvent.model_validate(ids)
        run, shown = self._run, Translator(self._run.id if self._run else "", self._earlier)
        if self._needs_snapshot and not self._events_sent:
            yield shown.snapshot()
        if run is None:
            yield ui.RunFinishedEvent.model_validate(ids)
            return
        ahead = await self._turns_ahead_of(run)
        for turn in (*ahead, run):
            if turn is run and (ahead or self._has_answered_another):
                before = itertools.takewhile(lambda one: one.run != run.id, await self._chat.turns())
                shown = Translator(run.id, [*self._stored(before), *self._earlier[-1:]])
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
        for one in (*shown.reply(text_of_result(result.result)), *shown.close()):
            yield one
        if result.status == "completed":
            yield ui.RunFinishedEvent.model_validate({**ids, "result": result.result})
        elif result.status == "cancelled":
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
        return [message for turn in turns for message in stored_messages(turn, self._typed_in(turn.input))]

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
        self._earlier = self._stored(turns)
        self._run = next((run for run in runs if run.id not in ended), None)
        if self._run:
            given = (await self._run.trace()).input
            self._earlier.append(user_message(self._run.id, self._typed_in(given)))

    async def _answer(self, entries: list[ui.ResumeEntry]) -> None:
        if self._run is None:
            raise GoalwardError("This conversation waits for no answer.")
        trace = await self._turn_that_asked(self._run, entries[0].interrupt_id)
        for entry in entries:
            await interrupts.apply(self._client, trace, entry, self._access.name)
        self._has_answered_another = trace.run != self._run.id
        waiting = [n for n, moment in enumerate(trace.events, 1) if moment.type in ("waiting", "sub_run_started")]
        self._events_sent = max(waiting, default=0) if trace.is_open and not self._has_answered_another else 0

    async def _turn_that_asked(self, own: Run, interrupt: str) -> Trace:
        if interrupt in interrupts.requests_in(trace := await own.trace()):
            return trace
        with contextlib.suppress(NoSuchRun):
            for run in (await self._chat.runs())[::-1][:_TURNS_TO_SEARCH]:
                if interrupt in interrupts.requests_in(trace := await run.trace()):
                    return trace
        raise GoalwardError("This conversation has no such interrupt.")

    async def _open_requests(self, run: Run, shown: Translator, id: str) -> list[ui.Interrupt]:
        """Return the requests that are open now. There are none if the one with this id has been answered."""
        asked = interrupts.requests_in(await run.trace())
        open_now = {id: (owner, one) for id, (owner, one) in asked.items() if interrupts.is_open(owner, one)}
        if id != _ANY and id not in open_now:
            return []
        found = []
        for id, (owner, one) in open_now.items():
            ref = one.request.tool_call
            is_shown = ref is not None and owner.run == shown.run and shown.shows_call(ref)
            found.append(interrupts.interrupt_of(id, one, shown.id_of(ref) if ref and is_shown else None))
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
