"""The worker's end of a Context: it names each call, swaps large values for references, and sends it to the run."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from goalward.activities.attempts import Attempt
from goalward.activities.bridge.call_channel import CallChannel
from goalward.activities.bridge.fetch_calls import CallReads, fetch_calls
from goalward.activities.bridge.spend_reports import SpendReports
from goalward.activities.effect_guard import EffectGuard
from goalward.activities.user_code.deps import Deps
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.authoring.context.context import Approval, Context
from goalward.authoring.context.memory import Caller, Memory, UpdateLog, Verb
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.read_options import split_identities
from goalward.authoring.serialization.validation import check_nesting, check_size
from goalward.core.branches import in_call
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError, NotApplied
from goalward.core.limits import INLINE_ITEM_BYTES
from goalward.core.own_io import stop_io, stopped_io
from goalward.core.text.display import step_name
from goalward.ledger.apply import call_key
from goalward.protocol.base_work import EffectWork, RoundResult
from goalward.protocol.bridge import NewCall
from goalward.protocol.calls import (
    MAILBOX_QUERY,
    AnyCall,
    AskModel,
    CallResult,
    CallTool,
    ChangeFact,
    MailboxPage,
    MailboxQuery,
    MailboxSnapshot,
    Once,
    RunAgent,
    Sleep,
)
from goalward.protocol.chat import ChatMessage, TranscriptNode
from goalward.protocol.conversation_records import conversation_id
from goalward.protocol.finished_calls import FinishedCall
from goalward.protocol.keys import before_declines, frame_key, prompt_likeness
from goalward.protocol.manifest import Message
from goalward.protocol.record import digest
from goalward.protocol.tool_work import ToolWork
from goalward.protocol.work import BodyWork, CheckWork, ObserveWork, UndoWork
from goalward.store.saved_facts import FactCodec, Writer

T = TypeVar("T")
R = TypeVar("R", bound=RoundResult)


class ContextBridge:
    """The `ContextBackend` of one attempt. Users' code calls it from other threads; it works on the worker's loop."""

    def __init__(
        self,
        worker: WorkerState,
        attempt: Attempt,
        snapshot: MailboxSnapshot | None = None,
        guard: EffectGuard | None = None,
        *,
        makes_calls: bool = True,
    ) -> None:
        self._worker = worker
        self._attempt = attempt
        self._run = WorkflowClient(worker.client, attempt.info)
        self._values = worker.values(attempt)
        self._loop = asyncio.get_running_loop()
        self.channel: CallChannel | None = None
        """None in rules, belief derivers, system prompts and most hooks, which can make no calls."""
        if makes_calls and isinstance(attempt.work, EffectWork) and (frame := _frame_of(attempt.work)):
            self.channel = CallChannel(self._run, attempt, frame, worker.inbox, lambda: self._may_start_again)
        self._guard = guard
        self._results = 0
        self.spend_reports = SpendReports(self._run, attempt.work, attempt.progress.failures)
        self._paid_calls: set[object] = set()
        self._known_transcripts: dict[bytes, str] = {}
        """The names of the transcripts that the run already has, by a hash of their messages."""
        self._mail: dict[MailboxQuery, list[Message]] = {}
        self._snapshot = snapshot
        work = attempt.work
        self.call_reads = CallReads(step_name(work.step, work.item) if isinstance(work, BodyWork) else None)
        self._pending: set[concurrent.futures.Future[Any]] = set()
        self._closed = False

    @property
    def _may_start_again(self) -> bool:
        """Whether the user's function may be stopped, and called again from its top."""
        return self._guard is None or self._guard.may_repeat

    def context(self, agent: AgentDefinition, key: str, deps: Deps | None = None, part: str = "") -> Context:
        """Return the `ctx` for a function, with `key` as its idempotency key. For a hook, `part` names that."""
        attempt, work = self._attempt, self._attempt.work
        name = attempt.info.activity_id  # That of a body or a tool differs from round to round.
        if isinstance(work, BodyWork):
            name = f"{step_name(work.step, work.item)} {work.kind}"
        elif isinstance(work, ToolWork):
            name = f"{work.use.ref}-{work.use.tool}"
        elif isinstance(work, CheckWork):
            name = work.frame
        updates = UpdateLog(attempt.execution, f"{name}{part} {attempt.facts.all_failures}")
        caller = Caller(attempt.mark, self._ask_to_change if self.channel and not part else None)
        run, classes = attempt.info.workflow_id or "", agent.blueprint().classes
        if attempt.playback:
            memory = attempt.playback.memory(agent.name, updates, caller)
        else:
            codec = FactCodec(self._worker.client.data_converter.payload_codec)
            writer = Writer(attempt.info.namespace, run, work.conversation or "")
            memory = Memory(self._worker.store, codec, agent.name, writer, updates, caller)
        return Context(
            self,
            classes=classes,
            memory=memory,
            run_id=run,
            idempotency_key=key,
            deps=deps.value if deps else ...,
            tags=work.tags or {},
            conversation=work.conversation and conversation_id(work.conversation),
            approval=self._approval(),
        )

    def _approval(self) -> Approval | None:
        work, playback = self._attempt.work, self._attempt.playback
        if not (isinstance(work, EffectWork) and (given := work.approval)):
            return None
        given = playback.approvals.get((given.run, given.request), given) if playback else given
        return Approval(by=given.by, note=given.note, at=given.at)

    def is_waiting(self) -> bool:
        """Return whether the function's time-out stands still now."""
        work = self._attempt.work
        if self.channel is None or not isinstance(work, EffectWork):
            return False
        return self.channel.is_idle or (work.is_only_own_time and self.channel.has_calls_under_way)

    async def unless_set_aside(self, running: Awaitable[R], blank: R) -> R:
        """Return the function's result. If it is set aside first, cancel it and return `blank` as `suspended`."""
        if self.channel is None:
            return await running
        function, set_aside = asyncio.ensure_future(running), asyncio.ensure_future(self.channel.set_aside.wait())
        try:
            await asyncio.wait([function, set_aside], return_when=asyncio.FIRST_COMPLETED)
            if function.done():
                return function.result()
            facts = self._attempt.facts
            so_far = {"seen": self.channel.seen, "failures": facts.all_failures, "in_doubt": facts.is_in_doubt}
            return blank.model_copy(update={"suspended": True, **so_far})
        finally:
            function.cancel()
            set_aside.cancel()

    async def call(self, request: CallTool | RunAgent) -> CallResult:
        value = request.arguments if isinstance(request, CallTool) else request.input
        check_size(len(request.model_dump_json()), "the call")
        check_nesting(value, "the call")
        if isinstance(request, CallTool):
            self.call_reads.note_use([request.tool.name])
            identity = digest(request.kind, (request.tool.name, value))
            with in_call() as branch:
                return await asyncio.wrap_future(self._submit(self._call_tool(request, identity, branch)))
        options = split_identities(request.options)[0]  # Identities differ from one worker to the next.
        same_if = (request.agent, value, options) if request.key is None else (request.agent, request.key)
        async with self._among_paid_calls() as branch:
            identity = digest(request.kind, same_if)
            return await asyncio.wrap_future(self._submit(self._run_agent(request, identity, branch)))

    async def ask(self, request: AskModel) -> tuple[CallResult, Sequence[ChatMessage]]:
        check_size(sum(len(str(message.content)) for message in request.messages), "the prompt")
        self.call_reads.note_use([tool.name for tool in request.tools])
        async with self._among_paid_calls() as branch:
            return await asyncio.wrap_future(self._submit(self._ask(request, branch)))

    async def sleep(self, request: Sleep, site: str) -> CallResult:
        with in_call() as branch:
            return await asyncio.wrap_future(self._submit(self._sleep(request, site, branch)))

    async def once(self, identity: str, make: Callable[[], Awaitable[Any]]) -> CallResult:
        channel, playback = self._channel_for("ctx.once"), self._attempt.playback
        with in_call() as branch:
            key, is_earlier = await asyncio.wrap_future(self._submit(channel.claim(identity, "", branch)))
        recorded = playback.once_values.get(call_key(channel.frame, key)) if playback else None
        value = None if is_earlier or recorded else await make()
        with in_call():
            return await asyncio.wrap_future(self._submit(self._keep(key, branch, Once(value=value), recorded)))

    async def _ask_to_change(self, verb: Verb, name: str, make: Callable[[], Awaitable[Any]]) -> Any:
        """Return the value of a fact that a person has approved, or raise NotApplied."""
        channel = self._channel_for("ctx.memory")
        with in_call() as branch:
            key, is_earlier = await asyncio.wrap_future(self._submit(channel.claim(digest(verb, name), "", branch)))
        change = ChangeFact(verb=verb, name=name, value=None if is_earlier else await make())
        with in_call():
            result = await asyncio.wrap_future(self._submit(self._keep(key, branch, change)))
        if result.failure:
            raise NotApplied(result.failure.message)
        return result.value

    def note_key_read(self) -> None:
        if self._guard and self._guard.must_note_key_read:
            self._submit(self._guard.note_key_read()).result()

    def note_deps_read(self) -> None:
        """Stop a replay before it uses the real clients and pools. What their open connections do shows no event."""
        if self._attempt.playback and not self._attempt.playback.has_own_deps:
            stop_io("ctx.deps")

    def spend(self, usd: float, what: str) -> concurrent.futures.Future[None]:
        sending = self.spend_reports.start(usd, what)
        if self._attempt.playback and isinstance(self._attempt.work, ToolWork):  # Only a live replay runs a tool.
            self._attempt.playback.note_paid(usd)
        return sending

    def mailbox(self, query: MailboxQuery) -> list[Message]:
        if not self._snapshot and query not in self._mail:
            self._mail[query] = self._submit(self._fetch_mail(query)).result()
        messages = self._snapshot.answer(query) if self._snapshot else self._mail[query]
        self._attempt.mark.add(*(message.untrusted for message in messages))
        return messages

    def finished_calls(self, tools: tuple[str, ...], parents: bool) -> list[FinishedCall]:
        if isinstance(self._attempt.work, ObserveWork):  # Steps and items that run at once would each miss the others.
            raise GoalwardError("An action's predicate cannot use ctx.calls. Put it on the tool, where it can.")
        calls = self._submit(fetch_calls(self._worker, self._attempt, self.call_reads.query(tools), parents)).result()
        self._attempt.mark.add(*(call.untrusted for call in calls))
        return calls

    def close(self) -> None:
        """Cancel the calls that are still awaited. Code that outlives its attempt can make no more."""
        self._closed = True
        for future in list(self._pending):
            future.cancel()
        if self.channel:
            self.channel.close()

    @contextlib.asynccontextmanager
    async def _among_paid_calls(self) -> AsyncIterator[str | None]:
        """Count a call among those that share the budget, and yield the branch that makes it."""
        self._paid_calls.add(token := object())
        try:
            # On the caller's loop, so that the rest of a `gather` is counted before any is sent.
            await asyncio.sleep(0)
            with in_call() as branch:
                yield branch
        finally:
            self._paid_calls.remove(token)

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """Run a coroutine on the worker's loop, from any thread."""
        if self._closed:
            work.close()
            raise asyncio.CancelledError
        context = contextvars.copy_context()
        context.run(stopped_io.set, None)  # Goalward's own work is not the action's.
        future = context.run(asyncio.run_coroutine_threadsafe, work, self._loop)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    async def _call_tool(self, request: CallTool, identity: str, branch: str | None) -> CallResult:
        stored = with_fields(request, arguments=await self._values.put(request.arguments))
        result = await self._claim_and_send(stored, identity, branch)
        return with_fields(result, value=await self._values.get(result.value))

    async def _run_agent(self, request: RunAgent, identity: str, branch: str | None) -> CallResult:
        stored = with_fields(request, input=await self._values.put(request.input))
        result = await self._claim_and_send(stored, identity, branch)
        if result.failure:
            return result
        kind, data = result.value
        return with_fields(result, value=(kind, await self._values.get(data)))

    async def _sleep(self, request: Sleep, site: str, branch: str | None) -> CallResult:
        """Send a sleep. Any from the same line is alike, or `ctx.sleep(datetime.now(UTC) + DAY)` would never end."""
        place, length = digest(site)[:12], digest(request.model_dump(mode="json"))[:12]
        key, _ = await self._channel_for("ctx.sleep").claim(f"sleep-{place}-{length}", place, branch)
        return await self._send(NewCall(key=key, likeness=place, branch=branch, request=request))

    async def _keep(self, key: str, branch: str | None, request: Once | ChangeFact, recorded: Any = None) -> CallResult:
        """Have the run keep a value of `ctx.once` or of a fact, and return the one that counts."""
        stored = recorded or await self._values.put(request.value, INLINE_ITEM_BYTES)
        result = await self._send(NewCall(key=key, branch=branch, request=with_fields(request, value=stored)))
        return with_fields(result, value=await self._values.get(result.value))

    async def _ask(self, request: AskModel, branch: str | None) -> tuple[CallResult, Sequence[ChatMessage]]:
        """Send a call of `ctx.llm`, and return its result with the whole transcript, or an empty one if it has none."""
        cache, values = self._worker.transcript_cache, self._values
        prefixes, spec = _prefix_hashes([cache.add(message) for message in request.messages]), cache.add(request.offer)
        # A conversation that grows call by call sends only its new messages, or history would be quadratic.
        known = next((n for n in range(len(prefixes) - 2, 0, -1) if prefixes[n] in self._known_transcripts), 0)
        known = 0 if request.purpose else known  # The run puts a conversation's messages into its history.
        messages = tuple([await values.put_chat(message) for message in request.messages[known:]])
        new = with_fields(request, base=self._known_transcripts.get(prefixes[known]), messages=messages)
        same_if = (
            prefixes[-1].hex(),
            spec,
            request.models,
            request.limits,
            *filter(None, [request.purpose, request.is_one_request]),
        )
        identity, likeness = digest(*same_if), prompt_likeness(request)
        key, _ = await self._channel_for("ctx.llm").claim(identity, likeness, branch)
        result = await self._send(NewCall(key=key, likeness=likeness, branch=branch, request=new))
        if result.opening and key.startswith(identity):  # Otherwise that transcript has an earlier system prompt.
            self._known_transcripts[prefixes[-1]] = result.opening
        reply = result.message and TranscriptNode(parent=result.opening, items=(cache.add(result.message),))
        if result.message and reply and cache.add(reply) == result.transcript:  # Nothing else was said or changed.
            return result, [*request.messages, await values.get_chat(result.message)]
        if result.transcript is None or (result.failure and result.failure.kind not in ("turn_limit", "interrupted")):
            return result, ()
        return result, await cache.transcript(self._run, values, TranscriptNode(parent=result.transcript, items=()))

    async def _claim_and_send(self, request: CallTool | RunAgent, identity: str, branch: str | None) -> CallResult:
        key, _ = await self._channel_for("ctx.call").claim(identity, "", branch)
        return await self._send(NewCall(key=key, branch=branch, request=request))

    async def _send(self, call: NewCall) -> CallResult:
        """Return a call's result. A tool lends its slot meanwhile, and so does a body that may wait long."""
        assert self.channel is not None
        if isinstance(self._attempt.work, CheckWork) and not _is_for_checks(call.request):
            raise GoalwardError("check_input can use ctx.llm without tools and ctx.once, and can make no other call.")
        if untrusted := self._attempt.mark.sources:
            call = with_fields(call, request=with_fields(call.request, untrusted=untrusted))
        is_tool = not isinstance(self._attempt.work, BodyWork)
        lends = is_tool or _may_start_sub_run(call.request) or not self._may_start_again
        slots = self._worker.call_slots if is_tool else self._worker.slots
        with self._attempt.waiting(), slots.lend(self) if lends else contextlib.nullcontext():
            await self.spend_reports.sent()  # So that the call gets only what is left of the budget.
            result = await self.channel.send(with_fields(call, peers=max(1, len(self._paid_calls))))
            self._attempt.mark.add(result.untrusted)
            await self._restart_if_tested()
        return result

    async def _restart_if_tested(self) -> None:
        """Under `run_agent(restart=True)`, end each round after one more result than the round before."""
        work, self._results = self._attempt.work, self._results + 1
        is_due = isinstance(work, EffectWork) and self._results > work.round
        if self.channel and self._worker.restarts_bodies and self._may_start_again and is_due:
            self.channel.set_aside.set()
            await asyncio.Event().wait()

    def _channel_for(self, method: str) -> CallChannel:
        if self.channel is None:
            methods = method if method in ("ctx.sleep", "ctx.once") else "ctx.llm, ctx.call or ctx.run"
            raise GoalwardError(
                f"Only an action or a tool can use {methods}. Of a hook's methods, check_input has ctx.llm."
            )
        return self.channel

    async def _fetch_mail(self, query: MailboxQuery) -> list[Message]:
        messages: list[Message] = []
        query = with_fields(query, in_turn_only=isinstance(self._attempt.work, ObserveWork))
        while True:
            page = await self._run.query(MAILBOX_QUERY, with_fields(query, offset=len(messages)), MailboxPage)
            messages += await self._values.get_messages(page.messages)
            if not page.more:
                return messages


def _frame_of(work: EffectWork) -> str | None:
    """Return the key of the frame that the work's calls belong to."""
    if isinstance(work, BodyWork):
        return frame_key(before_declines(work.key), isinstance(work, UndoWork))
    return work.frame if isinstance(work, ToolWork | CheckWork) else None


def _is_for_checks(request: AnyCall) -> bool:
    return isinstance(request, Once) or (isinstance(request, AskModel) and not request.tools)


def _may_start_sub_run(request: AnyCall) -> bool:
    """Return whether the call is a sub-agent's, or uses or offers a tool that is one or may run one."""
    tools = request.tools if isinstance(request, AskModel) else [request.tool] if isinstance(request, CallTool) else []
    return isinstance(request, RunAgent) or any(tool.agent or tool.takes_context for tool in tools)


def _prefix_hashes(names: Sequence[str]) -> list[bytes]:
    """Return a hash of the first 0, 1, 2 … names."""
    hashes = [b""]
    for name in names:
        hashes.append(hashlib.sha256(hashes[-1] + name.encode()).digest())
    return hashes
