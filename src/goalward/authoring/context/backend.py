"""What a Context needs from the worker in order to reach its own run."""

from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from goalward.protocol.calls import AskModel, CallResult, CallTool, MailboxQuery, RunAgent, Sleep
from goalward.protocol.chat import ChatMessage
from goalward.protocol.finished_calls import FinishedCall
from goalward.protocol.manifest import Message


class ContextBackend(Protocol):
    async def call(self, request: CallTool | RunAgent) -> CallResult:
        """Have the run call a tool or a sub-agent, and return how that ended."""

    async def ask(self, request: AskModel) -> tuple[CallResult, Sequence[ChatMessage]]:
        """Have the run ask a model, and return how that ended and the whole transcript."""

    async def sleep(self, request: Sleep, site: str) -> CallResult:
        """Have the run keep a timer, and return once it has fired. `site` names the line that sleeps."""

    async def once(self, identity: str, make: Callable[[], Awaitable[Any]]) -> CallResult:
        """Return the JSON data that the run has for this call. If it has none, it is given what `make` returns."""

    def note_deps_read(self) -> None: ...

    def note_key_read(self) -> None:
        """Put on record that the function has read its idempotency key. It blocks until that is done."""

    def spend(self, usd: float, what: str) -> Future[None]:
        """Start to tell the run of spend. It is told before any later call, and before the attempt ends."""

    def mailbox(self, query: MailboxQuery) -> list[Message]:
        """Return the run's messages that match. It blocks until they have arrived."""

    def finished_calls(self, tools: tuple[str, ...], parents: bool) -> list[FinishedCall]:
        """Return the tools' successful calls in the conversation and the run. It blocks until they have arrived."""
