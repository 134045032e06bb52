"""Turns a turn's events into AG-UI's, and keeps the messages that a client has once it has applied them. Pure."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from ag_ui import core as ui

from goalward.analysis.tools import tools_named_by
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import text_of_result
from goalward.authoring.tools.function_tools import declared_tools
from goalward.client.conversation import TurnMessages
from goalward.client.event_stream import StreamEvent
from goalward.core.attachment import Attachment
from goalward.core.errors import GoalwardError
from goalward.protocol import events
from goalward.protocol.chat import ToolCall
from goalward.protocol.tool_work import ToolResult

_TOOL_FAILED = "Error: this call did not succeed."
"""What a client gets for a failed tool call. The real error can quote any exception, or an approver's note."""
_TOOL_RAN = "Done."
_NO_ARGUMENTS = "{}"
STEERING = "#steering-"
"""What the id of a steering message has, between its turn's id and its number."""


def tools_shown(agent: AgentDefinition, may_answer: bool) -> set[str]:
    """Return the tools whose arguments and results a client gets: the visible ones, and those that it approves.

    Events know a tool by its name. If the agent's code does not tell which is meant, all namesakes must agree.
    """
    own = tools_named_by(agent)
    names = {tool.policy.name for tool in own}
    tools = [*own, *(tool for tool in declared_tools.values() if tool.policy.name not in names)]
    hidden = {tool.policy.name for tool in tools if not (tool.is_visible or (may_answer and tool.approval is True))}
    return {tool.policy.name for tool in tools} - hidden


class Translator:
    """Turns the events of one turn into AG-UI's.

    Only what `ctx.conversation` says is shown. An action's other calls of models and tools stay on the server.
    Replies are numbered, as in `stored_messages`, since a client orders its messages by the ids that it knows.
    """

    def __init__(self, run: str, earlier: Sequence[Any], tools: Collection[str] = (), may_answer: bool = False) -> None:
        """`tools` is what `tools_shown` returns."""
        self.run = run
        self._earlier = list(earlier)
        self._may_answer, self._tools_shown = may_answer, tools
        self._messages: dict[str, Any] = {}
        self._ids: dict[str, str] = {}
        """By ref, the ids of the replies and the tool calls that are shown."""
        self._hidden: dict[str, tuple[ui.ToolCall, str]] = {}
        """By ref, the calls that are shown without their arguments, and those arguments."""
        self._writing: set[str] = set()
        self._steps: dict[int, str] = {}
        self._made_by: dict[str, int] = {}
        """The step of each message."""
        self._last_reply: str | None = None
        self._steering = itertools.count(1)

    def id_of_call(self, ref: str) -> str | None:
        """Return the id of a tool call that is shown. A model's own ids are not unique in a conversation."""
        return self._ids.get(ref)

    def snapshot(self) -> ui.MessagesSnapshotEvent:
        return ui.MessagesSnapshotEvent(
            messages=[*self._earlier, *(m.model_copy(deep=True) for m in self._messages.values())]
        )

    def reopen(self) -> Iterator[ui.BaseEvent]:
        """Yield what starts the open steps and messages, for a client that has had only a snapshot so far."""
        for id in sorted(self._writing):
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
        for name in self._steps.values():
            yield ui.StepStartedEvent(step_name=name)

    def close(self) -> Iterator[ui.BaseEvent]:
        """Yield what ends the open messages and steps, since AG-UI lets no run finish with any."""
        for id in sorted(self._writing):
            yield ui.TextMessageEndEvent(message_id=id)
        for name in self._steps.values():
            yield ui.StepFinishedEvent(step_name=name)

    def reply(self, text: str | None) -> Iterator[ui.BaseEvent]:
        """Yield the turn's result as a message, unless that is what the model has just said."""
        if text and text != self._last_reply:
            yield from self._write(f"{self.run}#result", text)
            yield from self._end(f"{self.run}#result")

    def translate(self, event: StreamEvent) -> Iterator[ui.BaseEvent]:
        yield from self._translate(event)
        if isinstance(event, events.StepEvent):
            self._made_by = dict.fromkeys(self._messages, event.step) | self._made_by
        if isinstance(event, events.Discarded):
            yield from self._take_back([id for id in self._messages if self._made_by.get(id) == event.step])

    def _take_back(self, ids: list[str]) -> Iterator[ui.BaseEvent]:
        """Remove these messages, and yield a snapshot without them. AG-UI has no event that removes a message."""
        for id in ids:
            yield from self._end(id)
            del self._messages[id], self._made_by[id]
        self._ids = {ref: id for ref, id in self._ids.items() if id not in ids}
        if ids:
            self._last_reply = None
            yield self.snapshot()

    def _translate(self, event: StreamEvent) -> Iterator[ui.BaseEvent]:
        match event:
            case events.ActionStarted(item=None):
                name = event.action if event.action not in self._steps.values() else f"{event.action} {event.step}"
                self._steps[event.step] = name
                yield ui.StepStartedEvent(step_name=name)
            case events.ActionCompleted(item=None) | events.ActionFailed(item=None) | events.Discarded():
                if ended := self._steps.pop(event.step, None):
                    yield ui.StepFinishedEvent(step_name=ended)
            case events.TextDelta(purpose="chat"):
                yield from self._write(self._id_of_reply(event.ref), event.text)
            case events.TextReset(purpose="chat") if event.ref in self._ids:
                yield from self._take_back([self._ids[event.ref]])
            case events.ModelCalled(purpose="chat" | "create", ran=True):
                yield from self._end(self._ids.get(event.ref, ""))
                self._last_reply = event.text if event.purpose == "chat" else self._last_reply
                yield from self._tool_calls(event)
            case events.Waiting() if self._may_answer and event.request.tool_call in self._hidden:
                call, arguments = self._hidden.pop(event.request.tool_call or "")
                call.function.arguments = arguments
                yield self.snapshot()
            case events.Steered(dropped=None):
                id = f"{self.run}{STEERING}{next(self._steering)}"
                self._messages[id] = ui.UserMessage(id=id, content=event.text)
                yield self.snapshot()
            case events.ToolCalled() if event.ref in self._ids:
                called, id = self._ids[event.ref], f"{self._ids[event.ref]}.result"
                content = _TOOL_RAN if event.ref in self._hidden else ToolResult(value=event.result).text
                content = _TOOL_FAILED if event.error else content
                self._messages[id] = ui.ToolMessage(id=id, tool_call_id=called, content=content)
                yield ui.ToolCallResultEvent(message_id=id, tool_call_id=called, content=content, role="tool")

    def _id_of_reply(self, ref: str) -> str:
        """Return the id of a reply, which for a new one has the lowest number that no message has."""
        ids = (f"{self.run}#{number}" for number in itertools.count(1))
        return self._ids.get(ref) or self._ids.setdefault(ref, next(id for id in ids if id not in self._messages))

    def _write(self, id: str, text: str) -> Iterator[ui.BaseEvent]:
        if id not in self._writing:
            self._writing.add(id)
            self._messages[id] = ui.AssistantMessage(id=id, content="")
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
        self._messages[id].content += text
        yield ui.TextMessageContentEvent(message_id=id, delta=text)

    def _end(self, id: str) -> Iterator[ui.BaseEvent]:
        if id in self._writing:
            self._writing.remove(id)
            yield ui.TextMessageEndEvent(message_id=id)

    def _tool_calls(self, event: events.ModelCalled) -> Iterator[ui.BaseEvent]:
        for position, call in enumerate(event.tool_calls, 1):
            parent, ref = self._id_of_reply(event.ref), f"{event.ref}.{position}"
            id = self._ids[ref] = f"{parent}.{position}"
            shown = _tool_call(id, call, self._tools_shown)
            if call.name not in self._tools_shown:
                self._hidden[ref] = (shown, call.arguments)
            message = self._messages.setdefault(parent, ui.AssistantMessage(id=parent))
            message.tool_calls = [*(message.tool_calls or ()), shown]
            yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=call.name, parent_message_id=parent)
            yield ui.ToolCallArgsEvent(tool_call_id=id, delta=shown.function.arguments)
            yield ui.ToolCallEndEvent(tool_call_id=id)


def stored_messages(turn: TurnMessages, typed: str, tools: Collection[str]) -> list[Any]:
    """Return a turn that has ended as AG-UI's messages, which are those of its live stream, with the same ids.

    `tools` is what `tools_shown` returns.
    """
    shown: list[Any] = [user_message(turn.run, typed)] if turn.input is not None else []
    numbers, calls = itertools.count(1), dict[str | None, ui.ToolCall]()
    steering = itertools.count(1)
    for message in turn.replies:
        if message.origin == "steering":
            shown.append(ui.UserMessage(id=f"{turn.run}{STEERING}{next(steering)}", content=message.text))
        elif message.role == "assistant" and (message.text or message.tool_calls):
            id = f"{turn.run}#{next(numbers)}"
            calls = {call.id: _tool_call(f"{id}.{n}", call, tools) for n, call in enumerate(message.tool_calls, 1)}
            shown.append(ui.AssistantMessage(id=id, content=message.text or None, tool_calls=[*calls.values()] or None))
        elif call := calls.get(message.tool_call_id):
            content = message.text if call.function.name in tools else _TOOL_RAN
            content = _TOOL_FAILED if message.text.startswith("Error: ") else content
            shown.append(ui.ToolMessage(id=f"{call.id}.result", tool_call_id=call.id, content=content))
    if (text := turn.reply or text_of_result(turn.result)) and not (turn.replies and turn.replies[-1].text == text):
        shown.append(ui.AssistantMessage(id=f"{turn.run}#result", content=text))
    return shown


def user_message(run: str, text: str) -> ui.UserMessage:
    """Return the user's message of a turn. It has its original id, so a client that sends it back joins the turn."""
    return ui.UserMessage(id=unquote(run.rpartition("/")[2]), content=text)


def text_and_files(message: ui.UserMessage) -> tuple[str, list[Attachment]]:
    """Return what a user's message holds. A link to a file is refused, since the server would have to fetch it."""
    if isinstance(message.content, str):
        return message.content, []
    texts, files = [], []
    for part in message.content:
        if isinstance(part, ui.TextPart):
            texts.append(part.text)
        elif isinstance(part.source, ui.DataSource):
            about = part.metadata if isinstance(part.metadata, dict) else {}
            file = {"name": about.get("filename") or about.get("name"), "media_type": part.source.mime_type}
            files.append(Attachment.from_json({**file, "data": part.source.value}))
        else:
            raise GoalwardError("A message's files must be sent as data, and not as links.")
    return "\n".join(texts), files


def _tool_call(id: str, call: ToolCall, tools: Collection[str]) -> ui.ToolCall:
    arguments = call.arguments if call.name in tools else _NO_ARGUMENTS
    return ui.ToolCall(id=id, function=ui.FunctionCall(name=call.name, arguments=arguments))
