"""One execution of a run from its start to its end, and the signals, updates and queries that it takes meanwhile."""

import asyncio
import contextlib
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from goalward._sdk.empty_tasks import fill_empty_tasks
from goalward._sdk.errors import PlainError
from goalward.records import bridge, calls, effects
from goalward.records.base import kept_inline, pack, raw_json, unpack
from goalward.records.events import RunEnded, RunStarted
from goalward.records.failure import Failure, FailureError
from goalward.records.finished_calls import CALLS_QUERY, CallsQuery
from goalward.records.references import readable
from goalward.records.result import Result
from goalward.records.resume_state import ResumeState, pack_resume_state, unsettled_fields
from goalward.records.sent import OWN_SIGNALS, Sent, read_signal
from goalward.records.status import SubRunStatus
from goalward.records.steps import UndoRecord
from goalward.text.display import one_line, preview

from ..calls.call_runner import CallRunner
from ..calls.own_spend import count_own_spend
from ..calls.sub_runs import note_sub_run_status
from ..capacity import Capacity
from ..dispatch import Dispatcher
from ..reporting.reporter import Reporter
from ..scope import RunScope, Scope
from ..state.budget import Budget
from ..state.call_log import CallLog
from ..state.effect_log import EffectLog
from ..state.exchanges import Exchanges
from ..state.item_log import ItemLog
from ..state.kept_calls import KeptCalls
from ..state.pending_requests import PendingRequests
from ..state.run_state import RunState
from ..state.sent_messages import SentMessages
from ..state.slots import Slots
from ..state.transcripts import page_of
from ..state.undo_log import UndoLog
from ..steps.undo import undo_all
from .ending import result_of, spares_parent, standing_effects
from .loop import Loop
from .receiving import receive_messages
from .result_size import readable_anywhere
from .resuming import build_log, given_tags, read_resume_state, start_work
from .saving_turn import save_turn


class Engine:
    """The current engine. `entry.RunWorkflow` forwards its run method and all its handlers here."""

    def __init__(self, args: Sequence[RawValue]) -> None:
        resumed = read_resume_state(args)
        self._resumed = resumed or ResumeState(root="")
        self._scope = RunScope()
        if resumed is None:
            self._scope.stop(Failure(kind="invalid", message="a run takes two inputs: the agent's, then the options"))
        self._capacity = Capacity()
        self._budget = Budget(self._resumed.spend)
        self._undos = UndoLog(self._resumed.undone)
        self._effects = EffectLog(self._resumed)
        self._reporter = Reporter(self._resumed, lambda: self._budget.spend, self._undos.records)
        self._requests = PendingRequests(self._reporter, self._capacity, self._resumed)
        self._sent = SentMessages(self._resumed)
        self._has_turn = not self._resumed.awaits_turn
        # These two need the agent's manifest.
        self._run: RunState | None = None
        self._calls: CallRunner | None = None

    async def run(self, args: Sequence[RawValue]) -> RawValue:
        """Carry out the run, and close the workflow in the way that its ending calls for."""
        task = asyncio.create_task(self._carry_out(args))
        # Answers are a run's only updates, so a run that asks nobody need not pay for this.
        asyncio.create_task(fill_empty_tasks(lambda: self._requests.has_asked and not task.done()))  # noqa: RUF006
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):  # The scope has seen the cancel, and the task unwinds.
                await workflow.wait_condition(task.done)
        outcome = task.result()
        if isinstance(outcome, ResumeState):
            workflow.continue_as_new(args=[raw_json("null"), raw_json("null"), *pack_resume_state(outcome)])
        if outcome.status == "completed":
            return kept_inline(pack(outcome))
        if outcome.status == "cancelled":
            raise CancelledError(outcome.reason or "")
        raise PlainError(
            outcome.reason or "", kept_inline(pack(outcome)), type=outcome.status.title(), non_retryable=True
        )

    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        """Take in a signal. Any that is not Goalward's own is a message from outside."""
        self._capacity.signals += 1
        if name == calls.TURN_SIGNAL:
            self._has_turn = True
            if self._run:
                self._run.awaits_turn = False
        elif name in OWN_SIGNALS:
            self._take_own_signal(name, args)
        else:
            try:
                self._sent.unchecked.append((read_signal(name, args), None))
            except ValueError as error:
                self._sent.unchecked.append((Sent(name=name, text=""), str(error)))

    def _take_own_signal(self, name: str, args: Sequence[RawValue]) -> None:
        """Handle a signal from Goalward's own activities, sub-runs, fixtures or replays. A malformed one is dropped."""
        with contextlib.suppress(ValueError):
            (raw,) = args
            if name == bridge.CALLS_SIGNAL and self._calls:
                self._calls.receive(unpack(bridge.CallBatch, raw))
            elif name == calls.UNDONE_SIGNAL:  # An undo signals this to its own run, as a reset carries signals over.
                self._undos.add(unpack(UndoRecord, raw))
                self._undos.has_news_from_before_reset = True
            elif name == effects.EFFECTS_SIGNAL:
                self._effects.add(unpack(effects.EffectNotes, raw).notes)
            elif name == calls.SUB_RUN_SIGNAL:
                report = unpack(SubRunStatus, raw)
                for record in report.status.undone:
                    self._undos.add(record)
                if self._run:
                    note_sub_run_status(self._run, report)
            elif name == calls.SPEND_SIGNAL and self._run:
                count_own_spend(self._run, unpack(calls.OwnSpend, raw))
            elif name == calls.TIME_OUT_SIGNAL and self._run and self._run.manifest.skips_time:
                self._requests.time_out(unpack(calls.Verdict, raw).request or "")

    def validate_update(self, name: str, args: Sequence[RawValue]) -> None:
        self._requests.validate_answer(name, args)

    async def update(self, name: str, args: Sequence[RawValue]) -> RawValue:
        self._capacity.updates += 1
        return pack(await self._requests.apply_answer(name, args))

    def query(self, name: str, args: Sequence[RawValue]) -> RawValue:
        """Answer an activity's query for transcripts, the mailbox, calls or side effects."""
        run = self._run
        if name == calls.ITEMS_QUERY:
            transcripts = [step.transcripts for step in run.open_steps.values()] if run else []
            return pack(page_of(transcripts, unpack(calls.ItemsQuery, *args).names))
        if name == calls.MAILBOX_QUERY and run:
            query = unpack(calls.MailboxQuery, *args)
            return pack(run.log.with_steps(() if query.in_turn_only else run.posted_ahead).page(query))
        if name == calls.SMALL_MAILBOX_QUERY and run:
            return pack(run.log.with_steps(run.posted_ahead).small_mailbox())
        if name == CALLS_QUERY and run:
            wanted = unpack(CallsQuery, *args)
            asker = run.open_steps.get(wanted.step)
            page = run.calls.page(wanted, run.undos.undone_keys(), asker.key if asker else None)
            return pack(page.model_copy(update={"turn": run.exchanges.turn}))
        if name == bridge.CHANGES_QUERY and self._calls:
            return pack(self._calls.changes(unpack(bridge.ChangesQuery, *args)))
        if name == effects.BEGUN_QUERY:
            return pack(self._effects.begun_by(unpack(effects.BegunQuery, *args).key))
        raise ApplicationError(f'This run has no query "{name}". `goalward trace` shows what it is doing.')

    async def _carry_out(self, args: Sequence[RawValue]) -> ResumeState | Result:
        """Return the run's result, after undos if it has failed, or the state with which to continue as new."""
        loop, failure = None, None
        try:
            self._run = await self._begin(args)
            self._calls, loop = CallRunner(self._run), Loop(self._run)
            asyncio.create_task(receive_messages(self._run))  # noqa: RUF006
            if resume_state := await loop.pursue_goal():
                return resume_state
        except FailureError as error:
            failure = error.failure
        except Exception as error:  # Left alone, it would keep the run open with nothing happening.
            failure = Failure(kind="error", message=f"Goalward itself failed: {one_line(repr(error), 500)}")
        if failure and loop and self._run:
            failure = await loop.stop_steps(failure)
            await undo_all(self._run)
        return await self._end(await save_turn(self._run, failure) if self._run else failure)

    async def _begin(self, args: Sequence[RawValue]) -> RunState:
        """Return the run's state. The agent is loaded first, unless the execution before this one handed it over."""
        resumed, reporter = self._resumed, self._reporter
        manifest, given, dispatcher = resumed.manifest, resumed.given, Dispatcher(reporter, self._capacity)
        if manifest is None:
            reporter.status = reporter.status.model_copy(update={"tags": given_tags(args)})
            reporter.notify(RunStarted(**reporter.stamp(), agent=reporter.status.agent))
            if resumed.turn and resumed.turn.is_withdrawn:
                await Scope().until(lambda: self._scope.failure)  # Its conversation's cancel is on the way.
            self._scope.check()
            started = await dispatcher.load_agent(self._scope, start_work(args, resumed))
            manifest, given = started.manifest, started.messages
        limits = (manifest.options.budget_usd, resumed.allowance_usd)
        self._budget.limit = min((limit for limit in limits if limit is not None), default=None)
        reporter.searchable, dispatcher.heartbeat_timeout = manifest.searchable, manifest.heartbeat_timeout
        self._requests.has_timers = not manifest.skips_time
        dispatcher.shared_fields = {
            "agent_identity": manifest.agent_identity,
            "tags": manifest.options.tags or None,
            "given_deps": resumed.given_deps,
            "unchecked_id": manifest.unchecked_id or resumed.unchecked_id,
            "traceparent": resumed.traceparent,
        }
        dispatcher.run_span, reporter.details.goal_description = manifest.span, manifest.goal.description
        headline = preview(readable(given[0].data)) if given else ""
        reporter.save_status(goal=manifest.goal.name, headline=headline, tags=manifest.options.tags or None)
        log = await build_log(manifest, resumed.root, given, resumed.steps)
        log.next_number = max(log.next_number, resumed.next_number)
        return RunState(
            manifest=manifest,
            resumed=resumed,
            scope=self._scope,
            reporter=reporter,
            dispatcher=dispatcher,
            capacity=self._capacity,
            budget=self._budget,
            requests=self._requests,
            undos=self._undos,
            log=log,
            effects=self._effects,
            kept_calls=KeptCalls(resumed.kept_calls),
            outwaited=resumed.outwaited,
            unsettled=dict.fromkeys(resumed.all_unsettled),
            slots=Slots(manifest.options.max_parallel),
            items=ItemLog(resumed.items),
            sent=self._sent,
            exchanges=Exchanges(resumed.turn, resumed.exchanges),
            calls=CallLog(resumed),
            awaits_turn=not self._has_turn,
        )

    async def _end(self, failure: Failure | None) -> Result:
        """Save the final status, finish reporting, and return the result."""
        reporter = self._reporter
        await Scope().until(lambda: not (self._run and self._sent.unchecked))
        result = await readable_anywhere(self._run, result_of(self._run, reporter.status.agent, failure))
        reporter.save_status(
            state=result.status,
            reason=result.reason,
            cause=failure.kind if failure else None,
            spares_parent=bool(failure and self._run and spares_parent(self._run, failure)),
            **unsettled_fields(self._run.unsettled if self._run else self._resumed.all_unsettled),
            waiting=(),
            more_waiting=False,
            delay=None,
            standing=standing_effects(self._run) if self._run else (),
        )
        await self._finish_reporting()
        reporter.notify(RunEnded(**reporter.stamp(), status=result.status, reason=result.reason, usage=result.usage))
        return result

    async def _finish_reporting(self) -> None:
        """Wait until the parent run has the final status, and every update has its reply."""
        await self._reporter.flush()
        await Scope().until(workflow.all_handlers_finished)
