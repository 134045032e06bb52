"""Reads from a run's history where the run stands, for a retry or for a newer engine to go on from."""

import contextlib
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from goalward.core.copying import with_fields
from goalward.ledger import facts
from goalward.ledger.activity_events import INTERRUPTED
from goalward.ledger.fold import CancelRequested, Fold, HistoryFact, Loaded
from goalward.ledger.releases import Decoder, decoder_for, read_checkpoint
from goalward.ledger.releases.v0_1 import CALL_UPDATE, call_in_update
from goalward.ledger.releases.v0_2 import ENGINE_MARKER
from goalward.ledger.signals import facts_in_signal
from goalward.observe.history_reader import HistoryReader
from goalward.protocol import calls, events
from goalward.protocol.base_work import WorkResult
from goalward.protocol.checkpoint import Checkpoint, OpenSubRun
from goalward.protocol.failure import STOPPED, Failure
from goalward.protocol.record import unpack
from goalward.protocol.result import Result
from goalward.protocol.sent import OWN_SIGNALS, read_signal
from goalward.protocol.status import ENGINE_MEMO, STATUS_MEMO, SubRunStatus
from goalward.protocol.steering import STEER_SIGNAL, STOP_SIGNAL, read_steer
from goalward.protocol.upgrade import CARRY_OVER_REASON
from goalward.protocol.work import StartResult
from goalward.store.large_values import LargeValues


class FoldReader(HistoryReader):
    """A history reader that also folds what it reads. Large values in the fold stay references, as in the run."""

    def __init__(self, run: str, converter: DataConverter, values: LargeValues) -> None:
        super().__init__(run, converter, values)
        self.fold = Fold(Checkpoint())
        self.engine = 1
        """The number of the engine that ran the execution which was read last."""
        self.open_sub_runs: dict[str, str] = {}
        """By id, the first execution of each sub-run that the run has not seen end. Empty until it has started."""
        self._decoder: Decoder | None = None
        self._started: dict[str, tuple[Checkpoint, calls.RunAgent]] = {}
        """What each of those sub-runs was started with."""
        self._execution, self._is_carried = "", False
        self._signals: list[HistoryFact] = []
        """The facts in the signals that no workflow task has taken yet."""
        self._is_in_copied_part = self._has_been_reset = False

    def checkpoint(self, *, with_dropped_messages: bool = False) -> Checkpoint:
        """Return where the run stands after all that has been read."""
        self._take_signals()
        checkpoint = self.fold.checkpoint(with_dropped_messages=with_dropped_messages)
        return with_fields(checkpoint, root=checkpoint.root or self.first_execution)

    def begin_execution(self, execution: str, *, is_carried_over: bool) -> None:
        self._execution, self._is_carried = execution, is_carried_over

    async def read(self, event: HistoryEvent) -> list[events.Event]:
        found = await super().read(event)
        for started in (one for one in found if isinstance(one, events.ActionStarted)):
            self.fold.note_time(started)
        return found

    def _take(self, fact: HistoryFact) -> None:
        self._decoder = self._decoder or decoder_for(self.engine, self.fold)
        for decoded in self._decoder.decode(fact):
            self.fold.take(decoded)

    def _take_signals(self) -> None:
        for fact in self._signals:
            self._take(fact)
        self._signals.clear()

    async def _workflow_execution_started(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        start = self.checkpoint() if self._is_carried else Checkpoint()
        if not self._is_carried:
            with contextlib.suppress(ValueError):  # The run refuses it.
                start = read_checkpoint(await self._raw(event.input.payloads))
        # A reset puts the signals of the execution before into this one, and the fold has those.
        self._is_in_copied_part = self._is_carried and event.original_execution_run_id != self._execution
        self.fold, self.engine, self._decoder, self._is_carried = Fold(start), 1, None, False
        self._signals, self._has_been_reset = [], False
        return await super()._workflow_execution_started(event, _, at)

    async def _workflow_task_failed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        self._has_been_reset |= event.failure.message == CARRY_OVER_REASON
        return await super()._workflow_task_failed(event, _, at)

    async def _workflow_task_scheduled(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        self._is_in_copied_part &= not self._has_been_reset
        return []

    async def _marker_recorded(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        if event.marker_name == ENGINE_MARKER and self.engine == 1:
            self.engine = 2
        return await super()._marker_recorded(event, _, at)

    async def _take_start(self, raw: Any) -> None:
        await super()._take_start(raw)
        started = unpack(StartResult, raw)
        self._take(Loaded(started.manifest, started.messages))

    async def _workflow_execution_cancel_requested(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        self.fold.take(CancelRequested())
        return await super()._workflow_execution_cancel_requested(event, _, at)

    async def _workflow_execution_signaled(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        await super()._workflow_execution_signaled(event, _, at)
        name = event.signal_name
        if self._is_in_copied_part or name == calls.FENCE_SIGNAL:
            return []
        args = await self._raw(event.input.payloads)
        with contextlib.suppress(ValueError):  # The run drops a malformed signal too.
            if name in (STEER_SIGNAL, STOP_SIGNAL):
                self._signals.append(read_steer(args) if name == STEER_SIGNAL else CancelRequested(STOPPED))
            elif name not in OWN_SIGNALS:
                self._signals.append(read_signal(name, args))
            elif len(args) == 1:
                self._signals += facts_in_signal(name, args[0], at)
                self._signals += [unpack(SubRunStatus, args[0])] if name == calls.SUB_RUN_SIGNAL else []
        if self._decoder:  # Until then it is not known which engine has written the history.
            self._take_signals()
        return []

    async def _workflow_execution_update_accepted(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        if self.engine == 1 and event.accepted_request.input.name == CALL_UPDATE:
            self._take(call_in_update((await self._raw(event.accepted_request.input.args.payloads))[0], at))
        return await super()._workflow_execution_update_accepted(event, _, at)

    async def _workflow_properties_modified(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        fields = event.upserted_memo.fields
        if ENGINE_MEMO in fields:
            self.engine = json.loads((await self._raw([fields[ENGINE_MEMO]]))[0].payload.data)
        self._take_signals()
        found = await super()._workflow_properties_modified(event, _, at)
        if STATUS_MEMO in fields and self.status:
            self._take(self.status)
        for noted in found:
            self._take(noted)
            if isinstance(noted, events.SubRunStarted):
                self._link_sub_run(noted)
            elif isinstance(noted, events.SubRunEnded):
                self.open_sub_runs.pop(noted.sub_run, None)
                self._started.pop(noted.sub_run, None)
        return found

    async def _activity_task_scheduled(self, event: Any, event_id: int, at: datetime) -> Sequence[events.Event | None]:
        found = await super()._activity_task_scheduled(event, event_id, at)
        if scheduled := self._open.get(event_id):
            self._take(facts.Scheduled(scheduled.work, event.activity_id))
        return found

    def _close(self, event: Any, outcome: WorkResult | Failure, at: datetime) -> list[events.Event | None]:
        if scheduled := self._open.get(event.scheduled_event_id):
            self._take(facts.Closed(scheduled.work, outcome))
        return super()._close(event, outcome, at)

    def _end(self, *ending: Any) -> list[events.Event | None]:
        for scheduled in self._open.values():
            self._take(facts.Closed(scheduled.work, INTERRUPTED))
        return super()._end(*ending)

    async def _start_child_workflow_execution_initiated(
        self, event: Any, _: int, at: datetime
    ) -> Sequence[events.Event]:
        args = await self._raw(event.input.payloads)
        input, options = (json.loads(arg.payload.data) for arg in args[:2])
        start = read_checkpoint(args)
        request = calls.RunAgent(
            agent=event.workflow_type.name, input=input, options=options, untrusted=start.caller_untrusted
        )
        self._started[event.workflow_id] = start, request
        self.open_sub_runs[event.workflow_id] = start.carried_from or ""
        return []

    async def _child_workflow_execution_started(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        child = event.workflow_execution
        self.open_sub_runs[child.workflow_id] = self.open_sub_runs.get(child.workflow_id) or child.run_id
        return []

    async def _child_workflow_execution_completed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        result = unpack(Result, (await self._raw(event.result.payloads))[0])
        start, _request = self._started[event.workflow_execution.workflow_id]
        self._take(facts.SubRunReturned(start.root, [result.result_type, result.result], result.untrusted))
        return []

    def _link_sub_run(self, where: events.SubRunStarted) -> None:
        assert self._decoder is not None
        start, request = self._started[where.sub_run]
        if entry := self._decoder.sub_run(start, where):
            entry = entry if entry.name else with_fields(entry, arguments=request.input)
            self.fold.take(OpenSubRun(entry=entry, request=request, allowance_usd=start.allowance_usd))
