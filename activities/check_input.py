"""Runs the hooks' `check_input` on a run's input, or on a steering message."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.find_hooks import FoundHook
from goalward.activities.run_hooks import RunHooks
from goalward.activities.user_code.run_user_code import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import input_maker, text_reader
from goalward.authoring.definition.declared_loop import UserMessage
from goalward.authoring.definition.read_input import read_input
from goalward.authoring.serialization.list_types import is_instance
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from goalward.core.copying import with_fields
from goalward.core.errors import DefinitionError
from goalward.protocol.manifest import Message
from goalward.protocol.references import as_plain
from goalward.protocol.steering import problem_with_steering
from goalward.protocol.untrusted import joined
from goalward.protocol.work import CheckResult, CheckWork


async def check_input(worker: WorkerState, attempt: Attempt, work: CheckWork) -> CheckResult:
    """Return what the hooks leave of the work's messages or its text. Fails as "blocked" if one blocks it."""
    with contextlib.closing(ContextBridge(worker, attempt)) as bridge:
        check = _Check(worker, attempt, bridge)
        checking = check.of_input(work.messages) if work.steering is None else check.of_steering(work.steering)
        return await bridge.unless_set_aside(checking, CheckResult())


class _Check:
    def __init__(self, worker: WorkerState, attempt: Attempt, bridge: ContextBridge) -> None:
        self._worker, self._attempt, self._bridge = worker, attempt, bridge
        self._hooks, self._agent = (
            RunHooks(worker, attempt),
            worker.find_agent(attempt.agent, attempt.work.agent_identity),
        )

    async def of_input(self, messages: tuple[Message, ...]) -> CheckResult:
        """Check the input. That of a sub-run is written by its parent, so only its own agent's hooks see it."""
        values, classes, checked = self._worker.values(self._attempt), self._agent.blueprint().classes, []
        is_top = self._attempt.work.top_ancestor is None
        hooks = [one for one in self._hooks.having("check_input") if is_top or one.owner is self._agent]
        for stored in messages:
            if stored.type not in classes:
                raise CodeNotOnWorker(f"a deploy removed {stored.type}")
            message = given = await values.get_message(stored)
            for found in hooks:
                message = await self._of_message(found, classes[message.type], message)
            checked.append(stored if message is given else await values.put_message(message))
        return CheckResult(messages=tuple(checked))

    async def of_steering(self, text: str) -> CheckResult:
        """Check a steering message. Each hook gets it as its own agent's input, if that can be made of a text."""
        for found in self._hooks.having("check_input"):
            as_input = functools.partial(_as_input, found.owner or self._agent, text)
            cls, message, read_text = await off_loop(as_input, f"the hook {found.name}")
            if (new := await self._of_message(found, cls, message)) is not message:
                text = as_plain(read_text(new.data))
        if problem := problem_with_steering(text):
            raise AttemptFailed("invalid", problem)
        return CheckResult(steering=text)

    async def _of_message(self, found: FoundHook, cls: type, message: Message) -> Message:
        """Return the message as one hook leaves it: the same object, if that is unchanged."""
        kind = message_type(cls)

        def encode(value: Any) -> Message:
            if not is_instance(value, cls):
                raise Invalid(f"it must return a {cls.__name__} or None, not {type(value).__name__}")
            return kind.encode(value, 0)

        given = await off_loop(lambda: kind.decode(message.data), f"reading a {message.type}")
        new: Message = await self._hooks.call(found, "check_input", given, read=encode, bridge=self._bridge)
        if new.data == message.data:
            return message
        self._hooks.note_change(found, "check_input")
        return with_fields(new, untrusted=joined(message.untrusted, self._attempt.mark.sources))


def _as_input(agent: AgentDefinition, text: str) -> tuple[type, Message, Callable[[Any], str]]:
    """Return a text as a message, with its class and the function that takes the text out again."""
    with contextlib.suppress(DefinitionError, Invalid):
        message, *_ = read_input(agent.blueprint(), input_maker(agent)(text, ()))
        return agent.blueprint().classes[message.type], message, text_reader(agent)
    return UserMessage, message_type(UserMessage).encode(UserMessage(text=text), 0), lambda data: str(data["text"])
