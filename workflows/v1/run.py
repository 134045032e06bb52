"""The one workflow that serves every agent."""

import asyncio
import contextlib
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from goalward._sdk.errors import PlainError
from goalward.derived.standing_steps import still_standing, undone_keys
from goalward.records import calls
from goalward.records.base import pack, raw_json, unpack
from goalward.records.events import RunEnded, RunStarted
from goalward.records.failure import Failure, FailureError, failed
from goalward.records.result import Result
from goalward.records.resume_state import ResumeState as Carry
from goalward.records.resume_state import pack_resume_state as pack_carry
from goalward.records.status import SubRunStatus
from goalward.records.steps import UndoRecord
from goalward.text.display import one_line, preview

from . import lifecycle
from .actor import Actor
from .budget import Budget
from .desk import Desk
from .dispatch import load_definition
from .journal import Journal
from .limits import MAX_MAILBOX_BYTES, MIB
from .navigator import Navigator
from .observer import Observer
from .reporter import Reporter
from .scope import RunScope, Scope
from .state import RunState


# No user code runs here, so the sandbox would only cost time. Import rules and replay tests stand guard.
@workflow.defn(dynamic=True, sandboxed=False)
class RunWorkflow:
    @workflow.init
    def __init__(self, args: Sequence[RawValue]) -> None:
        carry = lifecycle.read_carry(args)
        self._carry = carry or Carry(root="")
        self._scope = RunScope()
        if carry is None:
            self._scope.stop(Failure(kind="invalid", message="a run takes two inputs: the agent's, then the options"))
        self._budget = Budget(self._carry.spend)
        self._reporter = Reporter(self._carry, self._budget)
        self._desk = Desk(self._reporter, self._carry.approved)
        self._state: RunState | None = None
        self._actor: Actor | None = None
        self._news_of_undo = False

    async def _pursue(self, run: RunState) -> Carry | None:
        """Loop until the goal holds. Returns the state to continue with when history grows long."""
        observer, navigator = Observer(run), Navigator(run)
        self._actor = actor = Actor(run, observer, navigator)
        while True:
            await self._forget_undone(run, navigator)
            beliefs = await observer.observe()
            if self._news_of_undo:
                continue
            if beliefs.reaches(run.manifest.domain, run.manifest.goal):
                return None
            run.scope.check()
            await navigator.orient(beliefs)
            self._check_limits(run)
            if lifecycle.history_is_long(run.updates) and len(run.ledger.steps) > len(self._carry.steps):
                return self._carry_on(run, navigator)
            action = navigator.decide(beliefs)
            await actor.clear(action)
            if not self._news_of_undo:
                navigator.advance(beliefs, await actor.act(beliefs, action))
            if not actor.cannot_take_back(action):  # Else a cancel has come too late, if the goal now holds.
                run.scope.check()

    @workflow.run
    async def run(self, args: Sequence[RawValue]) -> RawValue:
        task = asyncio.create_task(self._live(args))
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):  # The scope has seen it, and the task unwinds.
                await workflow.wait_condition(task.done)
        outcome = task.result()
        if isinstance(outcome, Carry):
            workflow.continue_as_new(args=[raw_json("null"), raw_json("null"), *pack_carry(outcome)])
        if outcome.status == "completed":
            return pack(outcome)
        if outcome.status == "cancelled":
            raise CancelledError(outcome.reason or "")
        raise PlainError(outcome.reason or "", pack(outcome), type=outcome.status.title(), non_retryable=True)

    async def _live(self, args: Sequence[RawValue]) -> Carry | Result:
        reporter, failure = self._reporter, None
        try:
            self._state = await self._begin(args)
            if carry := await self._pursue(self._state):
                await self._settle()
                self._scope.check()
                return carry
        except FailureError as error:
            failure = error.failure
        except Exception as error:  # Left alone, it would keep the run open with nothing happening.
            failure = Failure(kind="error", message=f"Goalward itself failed: {one_line(repr(error), 500)}")
        if failure and self._actor:
            await self._actor.undo()
        result = lifecycle.result_of(self._state, reporter.status.agent, failure, reporter.status.undone)
        reporter.publish(state=result.status, reason=result.reason, cause=failure.kind if failure else None)
        await self._settle()
        reporter.emit(RunEnded(**reporter.stamp(), status=result.status, reason=result.reason, usage=result.usage))
        return result

    async def _begin(self, args: Sequence[RawValue]) -> RunState:
        carry, reporter = self._carry, self._reporter
        manifest, given = carry.manifest, carry.given
        if manifest is None:
            reporter.emit(RunStarted(**reporter.stamp(), agent=reporter.status.agent))
            self._scope.check()
            started = await load_definition(reporter, self._scope, lifecycle.start_work(args, carry))
            manifest, given = started.manifest, started.messages
        limits = (manifest.options.budget_usd, carry.allowance_usd)
        self._budget.limit = min((limit for limit in limits if limit is not None), default=None)
        reporter.searchable = manifest.searchable
        reporter.publish(goal=manifest.goal.name, headline=preview(given[0].data) if given else "")
        ledger = await lifecycle.build_ledger(manifest, carry.root, given, carry.steps)
        return RunState(manifest, carry, self._scope, reporter, self._budget, self._desk, ledger, dict(carry.effects))

    async def _settle(self) -> None:
        await self._reporter.flush()
        await Scope().until(workflow.all_handlers_finished)

    def _check_limits(self, run: RunState) -> None:
        limit, goal = run.manifest.options.max_steps, run.manifest.goal.name
        if len(run.ledger.steps) >= limit:
            raise failed("limit", f'the step limit of {limit} came before the goal "{goal}"; raise max_steps to go on')
        if run.ledger.size > MAX_MAILBOX_BYTES:
            raise failed("limit", f"the mailbox is over {MAX_MAILBOX_BYTES // MIB} MiB; pass references, not contents")

    def _carry_on(self, run: RunState, navigator: Navigator) -> Carry:
        status = self._reporter.status
        return self._carry.model_copy(
            update={
                "manifest": run.manifest,
                "given": run.ledger.given,
                "steps": tuple(run.ledger.steps),
                "plan": navigator.plan,
                "spend": self._budget.spend,
                "counts": status.counts,
                "effects": run.effects,
                "approved": tuple(self._desk.approved),
                "undone": status.undone,
                "unsettled": status.unsettled,
            }
        )

    async def _forget_undone(self, run: RunState, navigator: Navigator) -> None:
        """After a reset, drop the steps whose effects the abandoned execution went on to undo."""
        if not self._news_of_undo:
            return
        self._news_of_undo = False
        ledger = run.ledger
        kept = still_standing(ledger.domain, ledger.steps, undone_keys(self._reporter.status.undone))
        if len(kept) < len(ledger.steps):
            run.ledger = await lifecycle.build_ledger(run.manifest, run.carry.root, ledger.given, kept)
            run.ledger.next_step = ledger.next_step
            navigator.upset("earlier steps were undone before the run was reset")

    @workflow.update(name=calls.CALL_UPDATE)
    async def call(self, raw: RawValue) -> RawValue:
        self._count_update()
        call = unpack(calls.Call, raw)
        if journal := self._journal_for(call):
            return pack(await journal.answer(call))
        raise ApplicationError("The action has ended.", type="StaleCall")

    @call.validator
    def _is_current(self, raw: RawValue) -> None:
        call = unpack(calls.Call, raw)
        if call.run_id != workflow.info().run_id or not self._journal_for(call):  # A reset sends old updates again.
            raise ApplicationError("The action has ended.", type="StaleCall")

    def _journal_for(self, call: calls.CallName) -> Journal | None:
        """A body can outlive its step."""
        journal = self._actor.journal if self._actor else None
        return journal if journal and journal.body == call.body else None

    def _count_update(self) -> None:
        if self._state:
            self._state.updates += 1

    # Dynamic, because only then does a handler get any number of raw inputs to refuse in its own words.
    @workflow.update(dynamic=True)
    async def answer(self, name: str, args: Sequence[RawValue]) -> RawValue:
        self._count_update()
        return pack(await self._desk.take(name, args))

    @answer.validator
    def _is_awaited(self, name: str, args: Sequence[RawValue]) -> None:
        self._desk.accept(name, args)

    @workflow.query(name=calls.ITEMS_QUERY)
    def items(self, raw: RawValue) -> RawValue:
        query = unpack(calls.ItemsQuery, raw)
        return pack(self._state.transcripts.page(query) if self._state else calls.Items(texts={}))

    @workflow.query(name=calls.MAILBOX_QUERY)
    def mailbox(self, raw: RawValue) -> RawValue:
        query = unpack(calls.MailboxQuery, raw)
        return pack(self._state.ledger.page(query) if self._state else calls.MailboxPage(messages=()))

    @workflow.query(name=calls.JOURNAL_QUERY)
    def journalled(self, raw: RawValue) -> RawValue:
        name = unpack(calls.CallName, raw)
        journal = self._journal_for(name)
        return pack(calls.Journalled(result=journal.look_up(name) if journal else None))

    # Dynamic, because a named handler that is sent the wrong number of inputs wedges the run.
    @workflow.signal(dynamic=True)
    def hear(self, name: str, args: Sequence[RawValue]) -> None:
        with contextlib.suppress(ValueError):
            (raw,) = args
            if name == calls.UNDONE_SIGNAL:  # A run signals this to itself, because a reset carries signals over.
                self._reporter.learn_undone(unpack(UndoRecord, raw))
                self._news_of_undo = True
            elif name == calls.SUB_RUN_SIGNAL:
                self._hear_sub_run(unpack(SubRunStatus, raw))

    def _hear_sub_run(self, report: SubRunStatus) -> None:
        for record in report.status.undone:
            self._reporter.learn_undone(record)
        if self._state and report.run in self._state.sub_runs:
            self._state.sub_runs[report.run] = report.status
            self._desk.sub_run_waits(report.run, report.status.state == "waiting")
