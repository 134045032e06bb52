"""A handle on one conversation: send to it, and read what was said."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from temporalio.common import RawValue

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import input_maker
from goalward.authoring.definition.check_start import check_start
from goalward.authoring.definition.read_options import merge_options, split_identities
from goalward.authoring.serialization.validation import Invalid
from goalward.client.admitting import save_if_ended
from goalward.client.connection import Connection
from goalward.client.queued_turns import accepted_turns, first_input
from goalward.client.raw_history import latest_execution
from goalward.client.run import Run
from goalward.core.copying import with_fields
from goalward.core.errors import DefinitionError, GoalwardError, NoSuchRun, RunExists, RunIsOver
from goalward.core.span_context import current_traceparent
from goalward.protocol.chat import ChatMessage
from goalward.protocol.conversation_records import (
    CONVERSATION_WORKFLOW,
    PATIENCE_KEY,
    SEND_SIGNAL,
    TRACEPARENT_KEY,
    conversation_key,
    is_valid_id,
    room_for_conversation,
    room_for_message,
    turn_id,
)
from goalward.protocol.inputs import untyped
from goalward.protocol.record import raw_json
from goalward.protocol.said import Exchange, SavedTurn
from goalward.protocol.steering import problem_with_steering
from goalward.protocol.tenants import checked_tenant, priority_of, tenant_of, within
from goalward.protocol.turn_signals import parsed_json
from goalward.store.store import StoreError

_TURNS_THAT_KNOW_STEERING = 10

ToArguments = Callable[[str, Any, dict[str, Any]], Awaitable[tuple[RawValue, dict[str, Any]]]]
"""Turns an input and options that were given in Python into what the run with this id takes."""


class OtherMessage(RunExists):
    """A message's id was used for another message."""

    def __init__(self, id: str, run: Run, input: Any) -> None:
        super().__init__(f'The id "{id}" belongs to another message, so this one is not answered. Give it a new id.')
        self.run, self.input = run, input


@dataclass(frozen=True)
class TurnMessages:
    """What one turn has said.

    Attributes:
        run: The id of its run.
        messages: What it has added to the history that models get, with its prompts.
        input: Its input as JSON data, in which attachments have no data.
        replies: The part of `messages` that a user may see: the text of `chat` calls, tool calls and their results.
        result: Its goal's message as JSON data, or None if it did not complete.
        reply: If a hook has blocked the turn, the text of its `Blocked`. `input` is then None.
    """

    run: str
    messages: list[ChatMessage]
    input: Any
    replies: list[ChatMessage]
    result: Any
    reply: str | None = None


class Conversation:
    """A series of runs of one agent, which share a history. Get one from `Client.conversation`."""

    def __init__(
        self,
        connection: Connection,
        task_queue: str,
        agent: AgentDefinition | str,
        id: str,
        to_arguments: ToArguments,
        is_attended: bool,
        tenant: str | None = None,
    ) -> None:
        """Make the handle. This asks nothing of the server.

        Args:
            connection: The Temporal client and the store.
            task_queue: Where its turns run.
            agent: The agent, or its name.
            id: What names the conversation among that agent's.
            to_arguments: The client's way to encode a run's input and options.
            is_attended: Whether a caller waits for its turns, so that their `patience` is 0 by default.
            tenant: The tenant that it belongs to.

        Raises:
            GoalwardError: The id is empty, too long or not printable.
        """
        name = within(tenant, agent if isinstance(agent, str) else agent.name)
        self.id = _checked(id, "A conversation's", room_for_conversation(name))
        self.workflow_id = conversation_key(name, id)
        """The id of its Temporal workflow. The id of each of its runs starts with this and a slash."""
        self._connection, self._task_queue, self._to_arguments = connection, task_queue, to_arguments
        self._is_attended = is_attended
        self._agent = agent if isinstance(agent, AgentDefinition) else None

    def __repr__(self) -> str:
        return f"Conversation({self.workflow_id!r})"

    async def send(self, input: Any = None, *, id: str | None = None, steer: bool = False, **options: Any) -> Run:
        """Accept a message, and return the run that answers it once the earlier ones are answered. No worker is needed.

        Args:
            input: The agent's input: a message, a list of messages, or the same as JSON data. Text goes into the
                input's one required field, if this conversation was given the agent itself.
            id: Identifies the message, so that sending it again is harmless. If the conversation has ever had this id,
                the earlier message's run is returned. By default a new id.
            steer: If a turn is under way, give it this text as `Run.steer` does, and return that turn's run. If the
                turn ends before its model has read the text, that becomes the next turn.
            **options: Run options for this turn, such as `tags` or `budget_usd`. A `tenant` on the first message makes
                this a handle on that tenant's conversation, as `Client.for_tenant` would have.

        Raises:
            GoalwardError: The id or an option is not valid, or the input cannot travel as JSON. With an `id` and the
                agent itself, also if the input does not fit. Nothing was sent.
            RunExists: A message with this id was erased, or has another input.
        """
        if (tenant := options.pop("tenant", None)) is not None:
            await self._belong_to(checked_tenant(tenant))
        if steer and (steered := await self.steer_open_turn(input, id)):
            return steered
        is_new, id = (
            id is None,
            secrets.token_hex(6) if id is None else _checked(id, "A message's", room_for_message(self.workflow_id)),
        )
        run = self._run(turn_id(self.workflow_id, id))
        if isinstance(input, str) and self._agent:
            with contextlib.suppress(DefinitionError):  # Its input may be text itself. If not, the turn says so.
                input = input_maker(self._agent)(input, ())
        raw_input, options = await self._to_arguments(run.id, input, options)
        given = raw_input.payload.data.decode()
        if not is_new and await self._has_had_its_turn(id, run, given):
            return run
        try:
            merge_options(None, split_identities(options)[0])
            if self._agent and not is_new:  # A turn that refuses its input would use the id up.
                await asyncio.to_thread(check_start, self._agent, input, options)
        except Invalid as error:
            raise GoalwardError(f"Nothing was sent: {error}") from None
        options |= {PATIENCE_KEY: 0} if self._is_attended else {}
        options |= {TRACEPARENT_KEY: traceparent} if (traceparent := current_traceparent()) else {}
        await self._connection.temporal.start_workflow(
            CONVERSATION_WORKFLOW,
            id=self.workflow_id,
            task_queue=self._task_queue,
            priority=priority_of(self.workflow_id),
            start_signal=SEND_SIGNAL,
            start_signal_args=[raw_input, raw_json(json.dumps({**options, "id": id}))],
        )
        # Only now is it certain which of two messages with one id came first.
        if not is_new and (first := await first_input(self._connection, self.workflow_id, run.id)) not in (None, given):
            await self._check_same(id, run, parsed_json(first or ""), given)
        return run

    async def messages(self) -> list[ChatMessage]:
        """Return the messages of all turns that have ended, oldest first.

        They are as they were said, whatever a compaction has left of them for the model.
        """
        return [message for turn in await self.turns() for message in turn.messages]

    async def turns(self) -> list[TurnMessages]:
        """Return what each turn that has ended has said, oldest first."""
        turns = self._connection.turns(self.workflow_id)
        if rows := await turns.rows():
            await save_if_ended(self._connection, self.workflow_id, rows[-1])
        runs = {row.position: row.run for row in rows}
        return [
            await self._load_turn(runs[one.position], one.turn)
            for one in await turns.said(before=max(runs, default=0) + 1)
        ]

    async def runs(self) -> list[Run]:
        """Return the run of each turn, oldest first, including the turns that have not begun."""
        accepted = await accepted_turns(self._connection, self.workflow_id)
        begun = [row.run for row in await self._connection.turns(self.workflow_id).rows()]
        return [self._run(run) for run in dict.fromkeys([*begun, *accepted])]

    async def open_runs(self) -> list[Run]:
        """Return the runs that have not ended, oldest first. Only the first can have begun."""
        accepted = await accepted_turns(self._connection, self.workflow_id)
        begun = [row.run for row in await self._connection.turns(self.workflow_id).rows()]
        never = {*begun, *await self._connection.archive.erased_among(accepted)}
        found = [self._run(run) for run in accepted if run not in never]
        with contextlib.suppress(NoSuchRun):
            if begun and (await (last := self._run(begun[-1])).trace()).is_open:
                found.insert(0, last)
        return found

    async def steer_open_turn(self, text: str, id: str | None = None) -> Run | None:
        """Give the text to the turn that is under way and return that, or return None if it needs a turn of its own.

        Args:
            text: As for `Run.steer`.
            id: Identifies the message, so that sending it again within ten turns is harmless.

        Raises:
            GoalwardError: The text or the id is not valid. Nothing was sent.
        """
        if problem := problem_with_steering(text):
            raise GoalwardError(f"Nothing was sent: {problem}.")
        own_id = (
            turn_id(self.workflow_id, _checked(id, "A message's", room_for_message(self.workflow_id))) if id else ""
        )
        turns = self._connection.turns(self.workflow_id)
        own, last = await turns.find_and_last(own_id)
        if own or last is None:
            return None
        for said in await turns.said(last.position - _TURNS_THAT_KNOW_STEERING) if id else ():
            if id in said.turn.steering_ids:  # It is sent again, after that turn has read it.
                return self._run(next(row.run for row in await turns.rows() if row.position == said.position))
        if (known := await latest_execution(self._connection, last.run)) and not known.HasField("close_time"):
            with contextlib.suppress(RunIsOver):
                await (run := self._run(last.run)).steer(text, id=id)
                return run
        return None

    async def _belong_to(self, tenant: str) -> None:
        """Make this a handle on the tenant's conversation. Raises GoalwardError if it has begun as another's."""
        has_begun = not tenant_of(self.workflow_id) and await self.runs()
        if has_begun or tenant_of(self.workflow_id) not in (None, tenant):
            mend = f'Use client.for_tenant("{tenant}").conversation(...)'
            raise GoalwardError(f"Nothing was sent, since a conversation's tenant cannot change. {mend}.")
        self.workflow_id = within(tenant, self.workflow_id)

    async def _has_had_its_turn(self, id: str, run: Run, given: str) -> bool:
        """Return whether this message has begun its turn. Raises RunExists if its id is erased or another's.

        Such a message is not sent again, or Temporal could get its text just after an erasure.
        """
        with contextlib.suppress(StoreError):  # The turn would not begin anyway, but Temporal would have its text.
            if (await self._connection.turns(self.workflow_id).find_and_last(run.id))[0]:
                with contextlib.suppress(NoSuchRun):
                    if (trace := await run.trace()).execution:
                        await self._check_same(id, run, trace.input, given)
                        return True
            if await self._connection.archive.is_erased(run.id):
                raise RunExists(f'The message "{id}" was erased, and must not be answered again. Choose another id.')
        return False

    async def _check_same(self, id: str, run: Run, first: Any, given: str) -> None:
        """Raise OtherMessage unless both inputs say the same. One may leave out fields that have defaults."""
        old, new = [untyped(await self._connection.values_of(run.id).get(one)) for one in (first, json.loads(given))]
        shared = old.keys() & new.keys() if isinstance(old, dict) and isinstance(new, dict) else None
        if any(old[name] != new[name] for name in shared) if shared else old != new:
            raise OtherMessage(id, run, old)

    async def _load_turn(self, run: str, said: SavedTurn) -> TurnMessages:
        """Return a saved turn with its large values loaded from the store."""
        values, without_files = self._connection.values, self._connection.values.leaving_attachments()
        said = with_fields(said, exchanges=tuple([await self._uncompacted(one) for one in said.exchanges]))
        replies = await without_files.get_chats(message for one in said.exchanges for message in one.replies)
        input, result = await without_files.get(said.input), await without_files.get(said.result)
        return TurnMessages(run, await values.get_chats(said.messages), input, replies, result, said.reply)

    async def _uncompacted(self, exchange: Exchange) -> Exchange:
        """Return an exchange with the messages that its compactions have shortened or summarised."""
        if (originals := exchange.originals) is None:
            return exchange
        parts = [json.loads(await self._connection.values.get(part)) for part in originals.parts]
        first = [ChatMessage.model_validate(data) for part in parts for data in part]
        said = (*(one for one in first if not one.is_instruction), *exchange.messages[originals.stand_ins :])
        prompt_length = sum(not one.is_instruction for one in first[: originals.prompt_length])
        return with_fields(exchange, messages=said, prompt_length=prompt_length)

    def _run(self, id: str) -> Run:
        return Run(self._connection, id, None, self._agent)


def _checked(id: str, whose: str, room: int) -> str:
    if not isinstance(id, str):
        raise GoalwardError(f"{whose} id is text, not {type(id).__name__}. Pass str(...).")
    if not is_valid_id(id, room):
        limit = f"1 to {room} characters once it is encoded for a URL"
        raise GoalwardError(f"{whose} id is printable text of {limit}, unlike {id!r:.80}.")
    return id
