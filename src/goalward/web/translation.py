"""Turns a turn's events into AG-UI's, and keeps the messages that a client has once it has applied them. Pure."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from ag_ui import core as ui

from goalward.attachment import Attachment
from goalward.client.conversation import TurnMessages
from goalward.client.event_stream import StreamEvent
from goalward.definition.chat_input import text_of_result
from goalward.errors import GoalwardError
from goalward.records import events
from goalward.records.work import ToolResult

_TOOL_FAILED = "Error: this call did not succeed."
"""What a client gets for a failed tool call. The real error can quote any exception, or an approver's note."""


class Translator:
    """Turns the events of one turn into AG-UI's.

    Only what `ctx.conversation` says is shown. An action's other calls of models and tools stay on the server.
    """

    def __init__(self, run: str, earlier: Sequence[Any]) -> None:
        self.run = run
        self._earlier = list(earlier)
        self._messages: dict[str, Any] = {}
        self._writing: set[str] = set()
        self._calls: set[str] = set()
        self._steps: dict[int, str] = {}
        self._made_by: dict[str, int] = {}
        """The step of each message."""
        self._last_reply: str | None = None

    def id_of(self, ref: str) -> str:
        """Return the id of a message or a tool call. A model's own ids are not unique in a conversation."""
        return f"{self.run}#{ref}"

    def shows_call(self, ref: str) -> bool:
        return self.id_of(ref) in self._calls

    def snapshot(self) -> ui.MessagesSnapshotEvent:
        return ui.MessagesSnapshotEvent(messages=[*self._earlier, *(m.model_copy() for m in self._messages.values())])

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
            yield from self._write(self.id_of("result"), text)
            yield from self._end(self.id_of("result"))

    def translate(self, event: StreamEvent) -> Iterator[ui.BaseEvent]:
        yield from self._translate(event)
        if isinstance(event, events.StepEvent):
            self._made_by = dict.fromkeys(self._messages, event.step) | self._made_by
        if isinstance(event, events.Discarded):
            yield from self._take_back([id for id in self._messages if self._made_by[id] == event.step])

    def _take_back(self, ids: list[str]) -> Iterator[ui.BaseEvent]:
        """Remove these messages, and yield a snapshot without them. AG-UI has no event that removes a message."""
        for id in ids:
            yield from self._end(id)
            del self._messages[id]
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
                yield from self._write(self.id_of(event.ref), event.text)
            case events.TextReset(purpose="chat"):
                yield from self._take_back([self.id_of(event.ref)])
            case events.ModelCalled(purpose="chat" | "create", ran=True):
                yield from self._end(self.id_of(event.ref))
                self._last_reply = event.text if event.purpose == "chat" else self._last_reply
                yield from self._tool_calls(event)
            case events.ToolCalled() if self.shows_call(event.ref):
                call, id = self.id_of(event.ref), self.id_of(f"{event.ref}.result")
                content = _TOOL_FAILED if event.error else ToolResult(value=event.result).text
                self._messages[id] = ui.ToolMessage(id=id, tool_call_id=call, content=content)
                yield ui.ToolCallResultEvent(message_id=id, tool_call_id=call, content=content, role="tool")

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
        parent = self.id_of(event.ref)
        for position, call in enumerate(event.tool_calls, 1):
            self._calls.add(id := self.id_of(f"{event.ref}.{position}"))
            message = self._messages.setdefault(parent, ui.AssistantMessage(id=parent))
            message.tool_calls = [*(message.tool_calls or ()), _tool_call(id, call.name, call.arguments)]
            yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=call.name, parent_message_id=parent)
            yield ui.ToolCallArgsEvent(tool_call_id=id, delta=call.arguments)
            yield ui.ToolCallEndEvent(tool_call_id=id)


def stored_messages(turn: TurnMessages, typed: str) -> list[Any]:
    """Return a turn that has ended as AG-UI's messages. They hold nothing that its live stream has not shown."""
    shown: list[Any] = [user_message(turn.run, typed)] if turn.input is not None else []
    for position, message in enumerate(turn.replies):
        id = f"{turn.run}#{position}"
        if message.role == "assistant":
            calls = [_tool_call(f"{turn.run}#{call.id}", call.name, call.arguments) for call in message.tool_calls]
            shown.append(ui.AssistantMessage(id=id, content=message.text or None, tool_calls=calls or None))
        else:
            content = _TOOL_FAILED if message.text.startswith("Error: ") else message.text
            shown.append(ui.ToolMessage(id=id, tool_call_id=f"{turn.run}#{message.tool_call_id}", content=content))
    if (text := text_of_result(turn.result)) and not (turn.replies and turn.replies[-1].text == text):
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
            files.append(Attachment.from_json({"data": part.source.value, "media_type": part.source.mime_type}))
        else:
            raise GoalwardError("A message's files must be sent as data, and not as links.")
    return "\n".join(texts), files


def _tool_call(id: str, name: str, arguments: str) -> ui.ToolCall:
    return ui.ToolCall(id=id, function=ui.FunctionCall(name=name, arguments=arguments))
