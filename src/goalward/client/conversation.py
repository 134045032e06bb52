"""A handle on one conversation: send to it, and read what was said."""

import contextlib
import json
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from temporalio.common import RawValue

from goalward.client.admitting import save_if_ended
from goalward.client.connection import Connection
from goalward.client.queued_turns import accepted_turns
from goalward.client.run import Run
from goalward.definition.agent import Agent
from goalward.definition.chat_input import input_maker
from goalward.definition.options import merge_options, split_identities
from goalward.errors import DefinitionError, GoalwardError, NoSuchRun, RunExists
from goalward.records.base import raw_json
from goalward.records.chat import ChatMessage
from goalward.records.conversation import (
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
from goalward.records.said import SavedTurn
from goalward.serialization.validation import Invalid
from goalward.span_context import current_traceparent
from goalward.store.store import StoreError

ToArguments = Callable[[str, Any, dict[str, Any]], Awaitable[tuple[RawValue, dict[str, Any]]]]
"""Turns an input and options that were given in Python into what the run with this id takes."""


@dataclass(frozen=True)
class TurnMessages:
    """What one turn has said.

    Attributes:
        run: The id of its run.
        messages: What it has added to the history that models get, with its prompts.
        input: Its input as JSON data, in which attachments have no data.
        replies: The part of `messages` that a user may see: the text of `chat` calls, tool calls and their results.
        result: Its goal's message as JSON data, or None if it did not complete.
    """

    run: str
    messages: list[ChatMessage]
    input: Any
    replies: list[ChatMessage]
    result: Any


class Conversation:
    """A series of runs of one agent, which share a history. Get one from `Client.conversation`."""

    def __init__(
        self,
        connection: Connection,
        task_queue: str,
        agent: Agent | str,
        id: str,
        to_arguments: ToArguments,
        is_attended: bool,
    ) -> None:
        """Make the handle. This asks nothing of the server.

        Args:
            connection: The Temporal client and the store.
            task_queue: Where its turns run.
            agent: The agent, or its name.
            id: What names the conversation among that agent's.
            to_arguments: The client's way to encode a run's input and options.
            is_attended: Whether a caller waits for its turns, so that their `patience` is 0 by default.

        Raises:
            GoalwardError: The id is empty, too long or not printable.
        """
        name = agent if isinstance(agent, str) else agent.name
        self.id = _checked(id, "A conversation's", room_for_conversation(name))
        self.workflow_id = conversation_key(name, id)
        """The id of its Temporal workflow. The id of each of its runs starts with this and a slash."""
        self._connection, self._task_queue, self._to_arguments = connection, task_queue, to_arguments
        self._is_attended = is_attended
        self._agent = agent if isinstance(agent, Agent) else None

    def __repr__(self) -> str:
        return f"Conversation({self.workflow_id!r})"

    async def send(self, input: Any = None, *, id: str | None = None, **options: Any) -> Run:
        """Accept a message, and return the run that answers it once the earlier ones are answered. No worker is needed.

        Args:
            input: The agent's input: a message, a list of messages, or the same as JSON data. Text goes into the
                input's one required field, if this conversation was given the agent itself.
            id: Identifies the message, so that sending it again is harmless. If the conversation has ever had this id,
                the earlier message's run is returned. By default a new id.
            **options: Run options for this turn, such as `tags` or `budget_usd`.

        Raises:
            GoalwardError: The id or an option is not valid, or the input cannot travel as JSON. Nothing was sent.
            RunExists: A message with this id was erased.
        """
        is_new, id = (
            id is None,
            secrets.token_hex(6) if id is None else _checked(id, "A message's", room_for_message(self.workflow_id)),
        )
        run = self._run(turn_id(self.workflow_id, id))
        with contextlib.suppress(StoreError):  # The turn would not begin anyway, but Temporal would have its text.
            if not is_new and await self._connection.archive.is_erased(run.id):
                raise RunExists(f'The message "{id}" was erased, and must not be answered again. Choose another id.')
        if isinstance(input, str) and self._agent:
            with contextlib.suppress(DefinitionError):  # Its input may be text itself. If not, the turn says so.
                input = input_maker(self._agent)(input, ())
        raw_input, options = await self._to_arguments(run.id, input, options)
        try:
            merge_options(None, split_identities(options)[0])
        except Invalid as error:
            raise GoalwardError(f"Nothing was sent: {error}") from None
        options |= {PATIENCE_KEY: 0} if self._is_attended else {}
        options |= {TRACEPARENT_KEY: traceparent} if (traceparent := current_traceparent()) else {}
        await self._connection.temporal.start_workflow(
            CONVERSATION_WORKFLOW,
            id=self.workflow_id,
            task_queue=self._task_queue,
            start_signal=SEND_SIGNAL,
            start_signal_args=[raw_input, raw_json(json.dumps({**options, "id": id}))],
        )
        return run

    async def messages(self) -> list[ChatMessage]:
        """Return the messages of all turns that have ended, oldest first. It includes those that were summarised."""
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
        found: list[Run] = []
        with contextlib.suppress(NoSuchRun):
            for run in reversed(await self.runs()):
                if not (await run.trace()).is_open:
                    break
                found.insert(0, run)
        return found

    async def _load_turn(self, run: str, said: SavedTurn) -> TurnMessages:
        """Return a saved turn with its large values loaded from the store."""
        values, without_files = self._connection.values, self._connection.values.leaving_attachments()
        replies = await without_files.get_chats(message for one in said.exchanges for message in one.replies)
        input, result = await without_files.get(said.input), await without_files.get(said.result)
        return TurnMessages(run, await values.get_chats(said.messages), input, replies, result)

    def _run(self, id: str) -> Run:
        return Run(self._connection, id, None, self._agent)


def _checked(id: str, whose: str, room: int) -> str:
    if not isinstance(id, str):
        raise GoalwardError(f"{whose} id is text, not {type(id).__name__}. Pass str(...).")
    if not is_valid_id(id, room):
        limit = f"1 to {room} characters once it is encoded for a URL"
        raise GoalwardError(f"{whose} id is printable text of {limit}, unlike {id!r:.80}.")
    return id
