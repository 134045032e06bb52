"""What a Context needs from the worker: a line to its own run."""

from collections.abc import Sequence
from typing import Protocol

from goalward.records.calls import AskModel, CallResult, CallTool, MailboxQuery, RunAgent
from goalward.records.chat import ChatMessage
from goalward.records.manifest import Message


class ContextBackend(Protocol):
    async def call(self, request: CallTool | RunAgent) -> CallResult: ...

    async def ask(self, request: AskModel) -> tuple[CallResult, Sequence[ChatMessage]]:
        """The result, and the whole transcript."""

    def mailbox(self, query: MailboxQuery) -> list[Message]: ...
