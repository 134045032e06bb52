"""Swaps large values for references to the store, and references for their values.

Clients and activities do this at the edge of the workflow, so a store's error reaches code that can handle it.
"""

import copy
import hashlib
import json
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from goalward.core.limits import INLINE_BYTES
from goalward.core.text.attachments import MARK, attachments_in, replace_attachments
from goalward.core.text.display import outline
from goalward.protocol import events
from goalward.protocol.chat import ChatMessage, ToolCall, tool_content
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.manifest import Message
from goalward.protocol.previews import APPROVAL_CHARACTERS
from goalward.protocol.record import R, raw_json
from goalward.protocol.references import STORED, Summary, as_text, is_reference, is_reference_text, summary_of
from goalward.protocol.result import Result
from goalward.protocol.tenants import tenant_of
from goalward.store.payloads import UNKNOWN_OWNER, Owner, load_payload, save_payload
from goalward.store.store import Store

_MARK = MARK.encode()
_STORED = STORED.encode()


class LargeValues:
    """Each `put_` method returns its argument with references in it, and the matching `get_` method reverses that.

    A small value passes through both unchanged and costs no I/O. The data of an attachment is stored by itself,
    whatever its size, so every value that holds it shares one copy. Stored values go through the user's codec.
    """

    def __init__(self, store: Store, codec: PayloadCodec | None, owner: Owner = UNKNOWN_OWNER) -> None:
        """`owner` is the run for which values are stored. One of a tenant can load only that tenant's values."""
        self._owner = owner
        self._tenants: Collection[str] | None = (tenant,) if (tenant := tenant_of(owner.run)) else None
        self._loads_values = True
        self._store = store
        self._codec = codec
        self._loads_attachments = True
        self._loads_results = True

    def leaving_attachments(self) -> "LargeValues":
        """Return a reader for traces and events, in which the data of an attachment stays a reference."""
        reader = copy.copy(self)
        reader._loads_attachments = False
        return reader

    def leaving_results(self) -> "LargeValues":
        """As `leaving_attachments`, and a tool's stored result stays a reference too. A long loop has many."""
        reader = self.leaving_attachments()
        reader._loads_results = False
        return reader

    def of_tenants(self, tenants: Collection[str] | None) -> "LargeValues":
        """Return a reader that finds only the values of these tenants, or with None all."""
        reader = copy.copy(self)
        reader._tenants = tenants
        return reader

    def leaving_references(self) -> "LargeValues":
        """Return a reader that loads nothing, for those who need a run's events and none of their values."""
        reader = self.leaving_attachments()
        reader._loads_values = False
        return reader

    async def put(self, value: Any, inline_bytes: int = INLINE_BYTES, location: str | None = None) -> Any:
        """Return a reference for a large JSON value, and a small one as it is.

        A small value that looks like a reference is stored too, or a model or a user could forge one.
        A `location` must follow from the value, since what is there already is kept.
        """
        data, sha256 = to_json(value), None
        if _MARK in data:
            sha256 = hashlib.sha256(data).hexdigest()  # Of the whole, since a codec can change where the parts are.
            value = await _change_data(value, self._put_attachment_data)
            data = to_json(value)
        if len(data) < inline_bytes and not _looks_stored(value):
            return value
        sha256, size, payload = sha256 or hashlib.sha256(data).hexdigest(), len(data), raw_json(data).payload
        del data  # It can be 32 MiB, and the payload has a copy.
        if self._codec:
            (payload,) = await self._codec.encode([payload])
        preview = value[:1000] if isinstance(value, str) else outline(value, APPROVAL_CHARACTERS)
        location = await self._save(payload, location)
        return {STORED: Summary(location=location, sha256=sha256, size=size, preview=preview)}

    async def get(self, value: Any) -> Any:
        value = await self._follow(value[STORED]) if is_reference(value) and self._loads_values else value
        return await self.get_attachments(value) if self._loads_attachments else value

    async def get_attachments(self, value: Any) -> Any:
        """Return the value with the data of its attachments loaded. Other references are not followed."""
        try:
            holds_some = isinstance(value, dict | list | tuple) and _MARK in to_json(value)
        except PydanticSerializationError:  # A bad input, which validation goes on to refuse with its reason.
            return value
        return await _change_data(value, self._get_attachment_data) if holds_some else value

    async def get_text(self, text: str) -> str:
        summary = summary_of(text)
        return as_text(await self.get({STORED: summary})) if summary else text

    async def put_message(self, message: Message, inline_bytes: int = INLINE_BYTES) -> Message:
        return _with(message, data=await self.put(message.data, inline_bytes))

    async def get_message(self, message: Message) -> Message:
        return _with(message, data=await self.get(message.data))

    async def get_messages(self, messages: Iterable[Message]) -> tuple[Message, ...]:
        return tuple([await self.get_message(message) for message in messages])

    async def put_chat(self, message: ChatMessage) -> ChatMessage:
        content = message.content
        stored = as_text(await self.put(content)) if isinstance(content, str) else [await self.put(p) for p in content]
        calls = tuple([await self._put_call(call) for call in message.tool_calls])
        return _with(message, content=stored, tool_calls=calls, extra=await self.put(message.extra))

    async def get_chat(self, message: ChatMessage) -> ChatMessage:
        content = message.content
        if not isinstance(content, str):
            content = [await self.get(part) for part in content]
        elif summary := summary_of(content):  # Text, or the JSON value that a tool returned.
            content = tool_content(await self.get({STORED: summary}))
        calls = await self._get_calls(message.tool_calls)
        return _with(message, content=content, tool_calls=calls, extra=await self.get(message.extra))

    async def get_chats(self, messages: Iterable[ChatMessage]) -> list[ChatMessage]:
        """Apply `get_chat` to each message. Those with no reference are skipped, which is much quicker."""
        return [await self.get_chat(m) if _STORED in to_json(m) else m for m in messages]

    async def put_checkpoint(self, state: Checkpoint) -> Checkpoint:
        return await _change_values(state, self.put)

    async def get_checkpoint(self, state: Checkpoint) -> Checkpoint:
        return await _change_values(state, self.get)

    async def get_result(self, result: Result) -> Result:
        return _with(result, result=await self.get(result.result))

    async def get_event(self, event: events.Event) -> events.Event:
        changes: dict[str, Any] = {}
        match event:
            case events.ActionStarted():
                changes = {"inputs": await self.get_messages(event.inputs)}
            case events.ActionCompleted(output=Message() as output):
                changes = {"output": await self.get_message(output)}
            case events.ModelCalled():
                changes = {
                    "text": await self.get_text(event.text),
                    "tool_calls": await self._get_calls(event.tool_calls),
                }
            case events.Waiting(subject=events.Subject() as subject):
                values, parameters = await self.get_messages(subject.values), await self.get(subject.parameters)
                changes = {"subject": _with(subject, values=values, parameters=parameters)}
            case events.ToolCalled():
                result = await self.get(event.result) if self._loads_results else event.result
                changes = {"arguments": await self.get(event.arguments), "result": result}
        whole: events.Event = _with(event, **changes)
        return whole

    async def _put_call(self, call: ToolCall) -> ToolCall:
        """Return the tool call with large arguments stored.

        Arguments that hold an attachment are stored whatever their size, or a model could forge one.
        """
        arguments = json.loads(call.arguments)
        stored = await self.put(arguments, 0 if attachments_in(arguments) else INLINE_BYTES)
        return _with(call, arguments=as_text(stored)) if is_reference(stored) else call

    async def _get_calls(self, calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
        return tuple([_with(call, arguments=await self.get_text(call.arguments)) for call in calls])

    async def _put_attachment_data(self, data: Any) -> Any:
        text = to_json(data)
        summary = await self._store_once(hashlib.sha256(text).hexdigest(), text)
        return {STORED: summary}

    async def _store_once(self, sha256: str, text: bytes) -> Summary:
        """Store an attachment's data. Without a codec, the store itself keeps equal bytes once."""
        payload = raw_json(text).payload
        if self._codec:
            (payload,) = await self._codec.encode([payload])
        return Summary(location=await self._save(payload), sha256=sha256, size=len(text), preview="")

    async def _get_attachment_data(self, data: Any) -> Any:
        return await self._follow(data[STORED]) if is_reference(data) else data

    async def _follow(self, summary: Summary) -> Any:
        return await self.load(summary["location"])

    async def load(self, location: str) -> Any:
        """Return the JSON value at a reference's location."""
        payload = await self._load(location)
        if self._codec:
            (payload,) = await self._codec.decode([payload])
        return from_json(payload.data, cache_strings="keys")

    async def _save(self, payload: Payload, location: str | None = None) -> str:
        return await save_payload(self._store, payload, self._owner, location)

    async def _load(self, location: str) -> Payload:
        return await load_payload(self._store, location, self._tenants)


def stays_inline(value: Any) -> bool:
    """Return whether `LargeValues.put` would store no part of a JSON value."""
    return len(to_json(value)) < INLINE_BYTES and not (_looks_stored(value) or attachments_in(value))


def _looks_stored(value: Any) -> bool:
    return is_reference(value) or is_reference_text(value)


async def _change_data(value: Any, change: Callable[[Any], Awaitable[Any]]) -> Any:
    """Return the value with `change` applied to the data of each attachment in it."""
    changed = iter([await change(attachment["data"]) for attachment in attachments_in(value)])
    return replace_attachments(value, lambda attachment: {**attachment, "data": next(changed)})


async def _change_values(state: Checkpoint, change: Callable[[Any], Awaitable[Any]]) -> Checkpoint:
    async def changed(message: Message) -> Message:
        return _with(message, data=await change(message.data))

    return _with(
        state,
        given=tuple([await changed(message) for message in state.given]),
        steps=tuple([_with(step, output=step.output and await changed(step.output)) for step in state.steps]),
    )


def _with(record: R, **fields: Any) -> R:
    """Return a copy of the record with these fields, or the record itself if none differs, which is usual."""
    same = all(getattr(record, name) == value for name, value in fields.items())
    return record if same else record.model_copy(update=fields)
