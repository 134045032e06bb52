"""The worker's end of a Context: it carries an action's calls to the workflow, as updates."""

import asyncio
import concurrent.futures
import contextlib
import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any, TypeVar

from goalward.activities.attempts import Attempt
from goalward.activities.bridge.workflow_client import WorkflowClient
from goalward.activities.worker_state import WorkerState
from goalward.context.context import Context
from goalward.definition.agent import Agent
from goalward.errors import GoalwardError
from goalward.limits import MAX_CALLS_IN_FLIGHT
from goalward.records import calls
from goalward.records.base import digest
from goalward.records.calls import AskModel, CallResult, CallTool, MailboxPage, MailboxQuery, RunAgent
from goalward.records.chat import ChatMessage, TranscriptNode
from goalward.records.manifest import Message
from goalward.serialization.validation import check_nesting, check_size
from goalward.store.memory import Memory

T = TypeVar("T")


class ContextBridge:
    """Users' code calls this from other threads; the work happens on the worker's loop."""

    def __init__(self, host: WorkerState, attempt: Attempt, may_call: bool) -> None:
        self.suspended = asyncio.Event()
        self.run = WorkflowClient(host.client, attempt.info)
        self._host = host
        self._attempt = attempt
        self._may_call = may_call
        self._loop = asyncio.get_running_loop()
        self._in_flight = asyncio.Semaphore(MAX_CALLS_IN_FLIGHT)
        self._occurrences: Counter[str] = Counter()
        self._paid_calls: set[object] = set()
        self._sent: dict[bytes, str] = {}
        """Transcripts that the run already has, by a hash of their messages."""
        self._mail: dict[MailboxQuery, list[Message]] = {}
        self._pending: set[concurrent.futures.Future[Any]] = set()
        self._closed = False

    def context(self, agent: Agent, key: str) -> Context:
        memory = Memory(self._host.store, agent.name)
        return Context(self, agent.blueprint().classes, memory, self._attempt.info.workflow_id or "", key)

    async def call(self, request: CallTool | RunAgent) -> CallResult:
        value = request.arguments if isinstance(request, CallTool) else request.input
        check_size(len(request.model_dump_json()), "the call")
        check_nesting(value, "the call")
        identity: object
        if isinstance(request, CallTool):
            identity = (request.tool.name, value)
        else:
            identity = (request.agent, value, request.options) if request.key is None else (request.agent, request.key)
        async with self._among_paid_calls() if isinstance(request, RunAgent) else contextlib.nullcontext():
            return await asyncio.wrap_future(self._submit(self._send(request, digest(request.kind, identity))))

    async def ask(self, request: AskModel) -> tuple[CallResult, Sequence[ChatMessage]]:
        check_size(sum(len(str(message.content)) for message in request.messages), "the prompt")
        async with self._among_paid_calls():
            return await asyncio.wrap_future(self._submit(self._ask(request)))

    def mailbox(self, query: MailboxQuery) -> list[Message]:
        if query not in self._mail:
            self._mail[query] = self._submit(self._fetch_mail(query)).result()
        return self._mail[query]

    def close(self) -> None:
        self._closed = True
        for future in list(self._pending):
            future.cancel()

    @contextlib.asynccontextmanager
    async def _among_paid_calls(self) -> AsyncIterator[None]:
        self._paid_calls.add(token := object())
        try:
            # On the caller's loop, so that the rest of a `gather` is counted before any is sent.
            await asyncio.sleep(0)
            yield
        finally:
            self._paid_calls.remove(token)

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if self._closed:
            work.close()
            raise asyncio.CancelledError
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    async def _ask(self, request: AskModel) -> tuple[CallResult, Sequence[ChatMessage]]:
        items = self._host.items
        names = [items.add(message) for message in request.messages]
        offer = items.add(request.offer)
        # A conversation that grows call by call sends only its new messages, or history would be quadratic.
        prefixes = _prefixes(names)
        have = next((n for n in range(len(names) - 1, 0, -1) if prefixes[n] in self._sent), 0)
        new = request.model_copy(update={"base": self._sent.get(prefixes[have]), "messages": request.messages[have:]})
        result = await self._send(new, digest(prefixes[-1].hex(), offer, request.models, request.limits))
        if result.opening:
            self._sent[prefixes[-1]] = result.opening
        if result.message and not request.tools:
            items.add(TranscriptNode(parent=result.opening, items=(items.add(result.message),)))
            return result, [*request.messages, result.message]
        if result.transcript is None or (result.failure and result.failure.kind not in ("turn_limit", "interrupted")):
            return result, ()
        return result, await items.transcript(self.run, TranscriptNode(parent=result.transcript, items=()))

    async def _send(self, request: calls.AnyCall, identity: str) -> CallResult:
        if not self._may_call:
            raise GoalwardError("A tool cannot use ctx.llm, ctx.call or ctx.run; do that in an action.")
        self._occurrences[identity] += 1
        info = self._attempt.info
        name = calls.CallName(
            run_id=info.workflow_run_id or "",
            body=info.activity_id,
            failures=self._attempt.progress.failures,
            key=f"{identity}-{self._occurrences[identity]}",
        )
        # Updates are limited and queries are not, and a body runs again after each approval.
        if self._attempt.is_repeat:
            known = await self.run.query(calls.JOURNAL_QUERY, name, calls.Journalled)
            if known.result:
                return known.result
        with self._host.slots.lend() if isinstance(request, RunAgent) else contextlib.nullcontext():
            async with self._in_flight:
                peers = max(1, min(len(self._paid_calls), MAX_CALLS_IN_FLIGHT))
                call = calls.Call(**dict(name), peers=peers, request=request)
                # The server remembers an update by its id, failures too, so each attempt needs ids of its own.
                update_id = digest(info.workflow_run_id, info.activity_id, info.attempt, name.key)
                result = await self.run.update(calls.CALL_UPDATE, call, update_id, CallResult)
        if result.suspended:
            self.suspended.set()
            await asyncio.Event().wait()  # The activity now ends, and cancels this wait.
        return result

    async def _fetch_mail(self, query: MailboxQuery) -> list[Message]:
        messages: list[Message] = []
        while True:
            page = await self.run.query(
                calls.MAILBOX_QUERY, query.model_copy(update={"offset": len(messages)}), MailboxPage
            )
            messages += page.messages
            if not page.more:
                return messages


def _prefixes(names: Sequence[str]) -> list[bytes]:
    hashes = [b""]
    for name in names:
        hashes.append(hashlib.sha256(hashes[-1] + name.encode()).digest())
    return hashes
