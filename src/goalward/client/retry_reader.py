"""Reads from a run's history what only a retry needs: its finished calls, and what is known of its side effects."""

import contextlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from temporalio.converter import DataConverter

from goalward.derived.standing_steps import effects_of_sub_run
from goalward.records import events
from goalward.records.base import unpack
from goalward.records.effects import EFFECTS_SIGNAL, DoneEffect, EffectNote, EffectNotes, KeptCall
from goalward.records.failure import Failure
from goalward.records.result import Result
from goalward.records.work import ActionWork, ModelResult, ModelWork, ToolResult, ToolWork, WorkResult
from goalward.store.large_values import LargeValues
from goalward.traces.history import HistoryReader


class RetryReader(HistoryReader):
    """Large values in what it adds stay references, since the transcripts that follow them were made with those."""

    def __init__(self, run: str, converter: DataConverter, values: LargeValues) -> None:
        super().__init__(run, converter, values)
        self.finished_calls: list[KeptCall] = []
        self.effect_notes: list[EffectNote] = []
        self.done_effects: dict[str, DoneEffect] = {}
        self.unusable_calls: set[str] = set()
        """The keys of calls that only led to replies that never fitted their type. Asking again is the one hope."""
        self._since_last_effect: dict[int, list[str]] = {}
        self._sub_run_results: dict[str, Result] = {}

    async def _workflow_execution_signaled(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        if event.signal_name == EFFECTS_SIGNAL:
            with contextlib.suppress(ValueError):  # The run drops a malformed signal too.
                (raw,) = await self._raw(event.input.payloads)
                self.effect_notes += unpack(EffectNotes, raw).notes
        return []

    async def _child_workflow_execution_completed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        (raw,) = await self._raw(event.result.payloads)
        self._sub_run_results[event.workflow_execution.workflow_id] = unpack(Result, raw)
        return []

    async def _workflow_properties_modified(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        found = await super()._workflow_properties_modified(event, _, at)
        for ended in (one for one in found if isinstance(one, events.SubRunEnded) and one.reuse_key):
            if ended.standing:
                self.done_effects[ended.effect_key] = effects_of_sub_run(ended.sub_run, ended.standing)
            if result := self._sub_run_results.pop(ended.sub_run, None):
                self.finished_calls.append(KeptCall(key=ended.reuse_key, value=(result.result_type, result.result)))
                self._since_last_effect.pop(ended.step, None)
        return found

    def _close(self, event: Any, outcome: WorkResult | Failure, at: datetime) -> list[events.Event | None]:
        scheduled = self._open.get(event.scheduled_event_id)
        match scheduled and scheduled.work, outcome:
            case ModelWork(reuse_key=key, step=step), ModelResult(message=message) if key:
                self._keep(step, KeptCall(key=key, value=message.model_dump(exclude_defaults=True)))
            case ToolWork(side_effect=True, use=use) as work, ToolResult():
                names = (f"the tool {use.tool}",)
                self.done_effects[work.key] = DoneEffect(names=names, arguments_key=work.arguments_key)
                self._since_last_effect.pop(use.step, None)
            case ToolWork(reuse_key=key, use=use), ToolResult(value=value) if key:
                self._keep(use.step, KeptCall(key=key, value=value))
            case ActionWork(step=step), Failure(model_fault="replies"):
                self.unusable_calls.update(self._since_last_effect.get(step, ()))
        return super()._close(event, outcome, at)

    def _keep(self, step: int, call: KeptCall) -> None:
        self.finished_calls.append(call)
        self._since_last_effect.setdefault(step, []).append(call.key)
