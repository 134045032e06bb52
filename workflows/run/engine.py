"""One execution of a run from its start to its end, and the signals, updates and queries that it takes meanwhile."""

import asyncio
import contextlib
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue

from goalward.core.copying import with_fields
from goalward.core.limits import DEFAULT_BUDGET_USD
from goalward.core.text.display import one_line, preview
from goalward.ledger.apply import apply
from goalward.ledger.exchanges import Exchanges
from goalward.ledger.sent_messages import SentMessages
from goalward.ledger.signals import facts_in_signal
from goalward.ledger.state import Ledger
from goalward.ledger.steering_queue import SteeringQueue
from goalward.protocol import bridge, calls
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.events import RunEnded, RunStarted
from goalward.protocol.failure import STOPPED, Failure, FailureError
from goalward.protocol.hook_records import has_method
from goalward.protocol.record import pack, unpack
from goalward.protocol.references import readable
from goalward.protocol.result import Result
from goalward.protocol.sent import OWN_SIGNALS, Sent, read_signal
from goalward.protocol.status import SubRunStatus, unsettled_fields
from goalward.protocol.steering import STEER_SIGNAL, STOP_SIGNAL, read_steer
from goalward.protocol.tenants import priority_of
from goalward.protocol.upgrade import CarriedOver

from ..calls.child_workflow import note_sub_run_status
from ..calls.default_budget import report_spend
from ..calls.own_spend import count_own_spend
from ..capacity import Capacity
from ..dispatch import Dispatcher
from ..loops.call_runner import CallRunner
from ..loops.steering_reads import settle_steering
from ..reporting.reporter import Reporter
from ..scope import RunScope, Scope
from ..state.budget import Budget
from ..state.notices import Notices
from ..state.pending_requests import PendingRequests
from ..state.run_state import RunState
from ..state.slots import Slots
from ..steps.undo import undo_all
from .checked_input import take_checked_input
from .ending import result_of, spares_parent, standing_effects, steps_leading_to_goal
from .loop import Loop
from .queries import answer_query, no_such_query
from .receiving import receive_messages
from .remains import leave_remains
from .result_size import readable_anywhere
from .resuming import build_log, completed, given_tags, start_work
from .saving_turn import save_turn


class Engine:
    """One execution. `entry.RunWorkflow` forwards its run method and all its handlers here."""

    def __init__(self, start: CarriedOver) -> None:
        self._resumed = resumed = completed(start.checkpoint)
        self._sub_runs_to_resume = dict(start.sub_runs)
        self._scope = RunScope()
        if resumed.ending:
            self._scope.stop(resumed.ending)
        self._capacity = Capacity()
        self._budget = Budget(resumed.spend)
        self._ledger = Ledger(resumed)
        self._reporter = Reporter(resumed, self._ledger, lambda: self._budget.spend)
        self._requests = PendingRequests(self._reporter, self._capacity, self._ledger)
        self._requests.reopen(resumed.requests)
        self._sent = SentMessages(resumed)
        self._steering = SteeringQueue(resumed)
        self._is_cleared = not resumed.awaits_turn
        self._has_undos_from_before_reset = False
        # These two need the agent's manifest.
        self._run: RunState | None = None
        self._calls: CallRunner | None = None

    @property
    def may_get_answers(self) -> bool:
        return self._requests.has_asked

    async def run(self, args: Sequence[RawValue]) -> Checkpoint | Result:
        """Return the run's result, after any undos, or the checkpoint with which to continue as new."""
        loop, failure = None, None
        try:
            self._run = await self._begin(args)
            self._calls = CallRunner(self._run)
            asyncio.create_task(receive_messages(self._run))  # noqa: RUF006
            if self._resumed.depth and self._budget.default is not None:
                asyncio.create_task(report_spend(self._run))  # noqa: RUF006
            if self._run.has_unchecked_input:
                await take_checked_input(self._run)
            loop = Loop(self._run)
            if checkpoint := await loop.pursue_goal():
                return checkpoint
        except FailureError as error:
            failure = error.failure
        except Exception as error:  # Left alone, it would keep the run open with nothing happening.
            failure = Failure(kind="error", message=f"Goalward itself failed: {one_line(repr(error), 500)}")
        if not self._run:
            return await self._end(failure)

        if failure:
            must_undo = loop and not self._run.is_stopped
            failure = await loop.stop_steps(failure) if loop else failure
            if must_undo:
                await undo_all(self._run)
            if self._resumed.depth:
                await leave_remains(self._run)
        elif (leading := steps_leading_to_goal(self._run)) is not None:
            await undo_all(self._run, but=leading)
        return await self._end(await save_turn(self._run, failure))

    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        """Take in a signal. Any that is not Goalward's own is a message from outside."""
        self._capacity.signals += 1
        if name == calls.CLEARANCE_SIGNAL:
            self._is_cleared = True
            if self._run:
                self._run.awaits_clearance = False
        elif name == STOP_SIGNAL:
            self._scope.stop(STOPPED)
        elif name == STEER_SIGNAL:
            self._steering.receive(read_steer(args))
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
            if name == calls.CALLS_SIGNAL and self._calls:
                return self._calls.receive(unpack(bridge.CallBatch, raw))
            for fact in facts_in_signal(name, raw, workflow.now()):
                apply(self._ledger, fact)
            if name == calls.UNDONE_SIGNAL:  # An undo signals this to its own run, as a reset carries signals over.
                self._has_undos_from_before_reset = True
                if self._run:
                    self._run.has_undos_from_before_reset = True
            elif name == calls.SUB_RUN_SIGNAL and self._run:
                note_sub_run_status(self._run, unpack(SubRunStatus, raw))
            elif name == calls.SPEND_SIGNAL and self._run:
                count_own_spend(self._run, unpack(calls.OwnSpend, raw))
            elif name == calls.DEFAULT_SPENT_SIGNAL:
                self._budget.lower_default(unpack(calls.DefaultSpent, raw).left_usd)
            elif name == calls.TIME_OUT_SIGNAL and self._run and self._run.manifest.skips_time:
                self._requests.time_out(unpack(calls.Verdict, raw).request or "")

    def validate_update(self, name: str, args: Sequence[RawValue]) -> None:
        self._requests.validate_answer(name, args)

    async def update(self, name: str, args: Sequence[RawValue]) -> RawValue:
        self._capacity.updates += 1
        return pack(await self._requests.apply_answer(name, args))

    def query(self, name: str, args: Sequence[RawValue]) -> RawValue:
        """Answer an activity's query for transcripts, the mailbox, calls or side effects."""
        if not (self._run and self._calls):
            raise no_such_query(name)
        return pack(answer_query(self._run, self._calls, name, args))

    async def _begin(self, args: Sequence[RawValue]) -> RunState:
        """Return the run's state. The agent is loaded first, unless the execution before this one handed it over."""
        resumed, reporter = self._resumed, self._reporter
        manifest, given, dispatcher = (
            resumed.manifest,
            resumed.given,
            Dispatcher(reporter, self._capacity, self._ledger),
        )
        briefs, has_unchecked_input = dict(resumed.briefs), resumed.has_unchecked_input
        if manifest is None:
            reporter.status = with_fields(reporter.status, tags=given_tags(args))
            reporter.notify(RunStarted(**reporter.stamp(), agent=reporter.status.agent))
            if resumed.turn and resumed.turn.is_withdrawn:
                await Scope().until(lambda: self._scope.failure)  # Its conversation's cancel is on the way.
            self._scope.check()
            started = await dispatcher.load_agent(self._scope, start_work(args, resumed))
            manifest, given = started.manifest, started.messages
            briefs = {manifest.agent: started.brief} if started.brief else {}
            has_unchecked_input = has_method(manifest.hooks, "check_input")
        limits = (manifest.options.budget_usd, resumed.allowance_usd)
        self._budget.limit = min((limit for limit in limits if limit is not None), default=None)
        if self._budget.limit is None and manifest.has_default_budget:
            self._budget.default = resumed.default_budget_usd if resumed.depth else DEFAULT_BUDGET_USD
        reporter.searchable, dispatcher.heartbeat_timeout = manifest.searchable, manifest.heartbeat_timeout
        dispatcher.priority = priority_of(reporter.run, {"priority": manifest.options.priority})
        self._requests.has_timers = not manifest.skips_time
        dispatcher.shared_fields = {
            "agent_identity": manifest.agent_identity,
            "tags": manifest.options.tags or None,
            "conversation": resumed.conversation,
            "top_ancestor": next(iter(resumed.ancestors), None),
            "given_deps": resumed.given_deps,
            "unchecked_id": manifest.unchecked_id or resumed.unchecked_id,
            "traceparent": resumed.traceparent,
        }
        dispatcher.run_span, reporter.details.goal_description = manifest.span, manifest.goal.description
        headline = preview(readable(given[0].data)) if given else ""
        reporter.save_status(
            may_wait=True, goal=manifest.goal.name, headline=headline, tags=manifest.options.tags or None
        )
        log = await build_log(manifest, resumed.root, given, resumed.steps)
        log.next_number = max(log.next_number, resumed.next_number)
        run = RunState(
            manifest=manifest,
            resumed=resumed,
            scope=self._scope,
            reporter=reporter,
            dispatcher=dispatcher,
            capacity=self._capacity,
            budget=self._budget,
            requests=self._requests,
            ledger=self._ledger,
            log=log,
            outwaited=resumed.outwaited,
            unsettled=dict.fromkeys(resumed.unsettled),
            slots=Slots(manifest.options.max_parallel),
            sent=self._sent,
            steering=self._steering,
            briefs=briefs,
            exchanges=Exchanges(resumed.turn or resumed.outer_turn, resumed.exchanges),
            open_frames={(one.work.step, one.work.item, one.work.kind == "undo"): one for one in resumed.frames},
            sub_runs_to_resume=self._sub_runs_to_resume,
            has_undos_from_before_reset=self._has_undos_from_before_reset,
            awaits_clearance=not self._is_cleared,
            has_unchecked_input=has_unchecked_input,
        )
        dispatcher.shared_fields["hooks"] = run.hooks
        self._requests.notices = Notices(dispatcher, manifest.notice_urls, lambda: run.notifier)
        return run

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
            **unsettled_fields(self._run.unsettled if self._run else self._resumed.unsettled),
            waiting=(),
            more_waiting=False,
            delay=None,
            untrusted=result.untrusted,
            hook_notes=failure.hook_notes if failure and result.status == "blocked" else (),
            standing=standing_effects(self._run) if self._run else (),
        )
        await self._finish_reporting()
        await settle_steering(self._steering, reporter, self._capacity, self._run)
        reporter.notify(RunEnded(**reporter.stamp(), status=result.status, reason=result.reason, usage=result.usage))
        return result

    async def _finish_reporting(self) -> None:
        """Wait until the parent run has the final status, and every update has its reply."""
        await self._reporter.flush()
        await Scope().until(workflow.all_handlers_finished)
