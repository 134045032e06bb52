"""What a Context needs from the worker in order to reach its own run."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from goalward.records.calls import AskModel, CallResult, CallTool, MailboxQuery, RunAgent, Sleep
from goalward.records.chat import ChatMessage
from goalward.records.finished_calls import FinishedCall
from goalward.records.manifest import Message


class ContextBackend(Protocol):
    async def call(self, request: CallTool | RunAgent) -> CallResult:
        """Have the run call a tool or a sub-agent, and return how that ended."""

    async def ask(self, request: AskModel) -> tuple[CallResult, Sequence[ChatMessage]]:
        """Have the run ask a model, and return how that ended and the whole transcript."""

    async def sleep(self, request: Sleep, site: str) -> CallResult:
        """Have the run keep a timer, and return once it has fired. `site` names the line that sleeps."""

    def spend(self, usd: float, what: str) -> Future[None]:
        """Start to tell the run of spend. It is told before any later call, and before the attempt ends."""

    def mailbox(self, query: MailboxQuery) -> list[Message]:
        """Return the run's messages that match. It blocks until they have arrived."""

    def finished_calls(self, tools: tuple[str, ...]) -> list[FinishedCall]:
        """Return the tools' successful calls in the conversation and the run. It blocks until they have arrived."""
