"""Reads from a run's history what only a retry needs: its finished calls, and what is known of its side effects."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from goalward.derived.keys import before_declines
from goalward.derived.standing_steps import effects_of_sub_run
from goalward.records import events
from goalward.records.base import unpack
from goalward.records.chat import DOES_NOT_FIT
from goalward.records.edits import Edit
from goalward.records.effects import EFFECTS_SIGNAL, DoneEffect, EffectNote, EffectNotes, KeptCall
from goalward.records.failure import Failure
from goalward.records.finished_calls import FinishedCall, FinishedCalls
from goalward.records.manifest import Message
from goalward.records.result import Result
from goalward.records.resume_state import ResumeState
from goalward.records.sent import OWN_SIGNALS, Sent, read_signal
from goalward.records.steps import ItemRecord
from goalward.records.work import (
    ActionResult,
    ActionWork,
    AnswerWork,
    ModelResult,
    ModelWork,
    ToolResult,
    ToolUse,
    ToolWork,
    WorkResult,
)
from goalward.store.large_values import LargeValues
from goalward.traces.history import HistoryReader

_Place = tuple[int, int | None]
"""A step's number, and an item's."""


class _Call(NamedTuple):
    call: KeptCall
    is_tool: bool = False
    is_asked_again: bool = False


class RetryReader(HistoryReader):
    """A history reader that also collects finished calls, items, messages and notes on side effects.

    Large values in those stay references, since the transcripts that follow them were made with the references.
    """

    def __init__(self, run: str, converter: DataConverter, values: LargeValues) -> None:
        super().__init__(run, converter, values)
        self.finished_calls: list[KeptCall] = []
        self.effect_notes: list[EffectNote] = []
        self.done_effects: dict[str, DoneEffect] = {}
        self.unusable_calls: set[str] = set()
        """The keys of repeated requests whose answers never fitted their type. A retry asks those anew."""
        self.edits: dict[str, Edit] = {}
        self._succeeded: list[FinishedCall] = []
        self._cut_short: set[str] = set()
        self._step_keys: dict[_Place, str] = {}
        self.items: list[ItemRecord] = []
        self.sent: list[Sent] = []
        """Every message that was sent to the run, whether or not it fitted."""
        self.taken: dict[int, Sent] = {}
        self._since_last_effect: defaultdict[_Place, list[_Call]] = defaultdict(list)
        self._sub_run_results: dict[str, Result] = {}

    async def read(self, event: HistoryEvent) -> list[events.Event]:
        found = await super().read(event)
        for one in found:
            if isinstance(one, events.ActionStarted):
                self._step_keys[one.step, one.item] = before_declines(one.key)
        return found

    def succeeded_calls(self, undone_steps: Collection[str]) -> FinishedCalls:
        """Return the tool calls of this attempt and of the earlier ones, as `ctx.calls` counts them."""
        before = self.resumed or ResumeState(root="")
        calls = tuple(call for call in (*before.finished_calls, *self._succeeded) if call.step_key not in undone_steps)
        return FinishedCalls(calls=calls, unknown=tuple(sorted(self._cut_short.union(before.unknown_calls or ()))))

    async def _workflow_execution_signaled(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        if event.signal_name == EFFECTS_SIGNAL:
            with contextlib.suppress(ValueError):  # The run drops a malformed signal too.
                (raw,) = await self._raw(event.input.payloads)
                self.effect_notes += unpack(EffectNotes, raw).notes
        elif event.signal_name not in OWN_SIGNALS:
            with contextlib.suppress(ValueError):
                self.sent.append(read_signal(event.signal_name, await self._raw(event.input.payloads)))
        return []

    async def _child_workflow_execution_completed(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        (raw,) = await self._raw(event.result.payloads)
        self._sub_run_results[event.workflow_execution.workflow_id] = unpack(Result, raw)
        return []

    async def _workflow_properties_modified(self, event: Any, _: int, at: datetime) -> Sequence[events.Event]:
        found = await super()._workflow_properties_modified(event, _, at)
        self.finished_calls += [KeptCall(key=e.reuse_key) for e in found if isinstance(e, events.Spent) and e.reuse_key]
        for call in (one for one in found if isinstance(one, events.ToolCalled) and one.ran and not one.error):
            self._note_success(call, call.result)  # A sub-agent's. Its event has only the start of a long value.
            if any(isinstance(value, str) and value.endswith("…") for value in (call.arguments, call.result)):
                self._cut_short.add(call.tool)
        for ended in (one for one in found if isinstance(one, events.SubRunEnded) and one.reuse_key):
            if ended.standing:
                self.done_effects[ended.effect_key] = effects_of_sub_run(ended.sub_run, ended.standing)
            if result := self._sub_run_results.pop(ended.sub_run, None):
                self.finished_calls.append(KeptCall(key=ended.reuse_key, value=(result.result_type, result.result)))
                self._note_effect((ended.step, ended.item))
        return found

    def _close(self, event: Any, outcome: WorkResult | Failure, at: datetime) -> list[events.Event | None]:
        scheduled = self._open.get(event.scheduled_event_id)
        edit = scheduled.work.edit if scheduled and isinstance(scheduled.work, ToolWork) else None
        if edit:
            self.edits[edit.request] = edit
        if scheduled and isinstance(scheduled.work, ToolWork) and isinstance(outcome, ToolResult):
            self._note_success(scheduled.work.use, outcome.value)
        match scheduled and scheduled.work, outcome:
            case ModelWork(reuse_key=key, step=step, item=item, prompt=prompt), ModelResult(message=message) if key:
                call = KeptCall(key=key, value=message.model_dump(exclude_defaults=True))
                self._add((step, item), _Call(call, is_asked_again=(prompt or "").startswith(DOES_NOT_FIT)))
            case ToolWork(side_effect=True, use=use) as work, ToolResult():
                names = (f"the tool {use.tool}",)
                self.done_effects[work.key] = DoneEffect(names=names, arguments_key=work.arguments_key)
                self._note_effect((use.step, use.item))
            case ToolWork(side_effect=True, use=use), Failure(kind="unknown_outcome" | "cancelled"):
                self._note_effect((use.step, use.item))
            case ToolWork(reuse_key=key, use=use), ToolResult(value=value) if key:
                call = KeptCall(key=key, value=value, remark=edit.remark if edit else "")
                self._add((use.step, use.item), _Call(call, is_tool=True))
            case ToolWork(reuse_key=key, use=use), Failure() as failure if key and failure.kind != "cancelled":
                self._since_last_effect[use.step, use.item].append(
                    _Call(KeptCall(key=key, failure=failure), is_tool=True)
                )
            case ActionWork(step=step, item=item), Failure(model_fault="replies"):
                calls = self._since_last_effect[step, item]
                self.unusable_calls.update(one.call.key for one in calls if one.is_asked_again)
            case ActionWork(item=int()) as work, ActionResult(suspended=False, output=output):
                self.items.append(self._item_record(work, output))
            case AnswerWork(step=step, sent=Sent() as sent), ActionResult():
                self.taken[step] = sent
        return super()._close(event, outcome, at)

    def looked_up_since_last_effect(self) -> set[str]:
        """Return the keys of the tool results that have led to no side effect, and so can safely be fetched anew."""
        return {one.call.key for calls in self._since_last_effect.values() for one in calls if one.is_tool}

    def _item_record(self, work: ActionWork, output: Message | None) -> ItemRecord:
        *others, item = work.messages
        for_undo = {"input": item, "sources": [message.ref for message in others]}
        fields = {"step": work.step, "item": work.item, "action": work.action, "key": before_declines(work.key)}
        has_undo = self.manifest and self.manifest.policies[work.action].undo
        return ItemRecord.model_validate({**fields, "output": output, **(for_undo if has_undo else {})})

    def _note_success(self, use: ToolUse | events.ToolCalled, result: Any) -> None:
        step_key = self._step_keys.get((use.step, use.item), "")
        self._succeeded.append(FinishedCall(tool=use.tool, arguments=use.arguments, result=result, step_key=step_key))

    def _add(self, step: _Place, one: _Call) -> None:
        self.finished_calls.append(one.call)
        self._since_last_effect[step].append(one)

    def _note_effect(self, step: _Place) -> None:
        """Keep all that led to a side effect, failures too. A model that is told otherwise may ask for another."""
        self.finished_calls += [one.call for one in self._since_last_effect.pop(step, ()) if one.call.failure]
