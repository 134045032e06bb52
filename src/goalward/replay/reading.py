"""Makes a run's recording from its history, and from what the store has of its conversation and large values."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from goalward.client.connection import Connection
from goalward.client.fold_history import FoldReader
from goalward.client.histories import Follower
from goalward.client.queued_turns import NotBegun
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.ledger import facts
from goalward.ledger.activity_events import INTERRUPTED, is_unfinished
from goalward.ledger.apply import call_key
from goalward.ledger.fold import HistoryFact
from goalward.observe.assemble import assemble
from goalward.observe.trace import Trace
from goalward.protocol import events
from goalward.protocol.base_work import EffectWork, WorkResult
from goalward.protocol.calls import AskModel, Once
from goalward.protocol.chat import ChatMessage, RequestSpec, TranscriptNode, item, tool_message
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.failure import Failure
from goalward.protocol.finished_calls import FinishedCalls
from goalward.protocol.hook_records import CHECK, changed_value, stopped_before_call
from goalward.protocol.keys import is_nested
from goalward.protocol.record import unpack
from goalward.protocol.references import LOCATION
from goalward.protocol.steering import Steer
from goalward.protocol.tool_work import ScreenWork, ToolResult, ToolWork
from goalward.protocol.work import (
    ActionResult,
    AnswerWork,
    AnyWork,
    BodyWork,
    BriefResult,
    ModelResult,
    ModelWork,
    StartResult,
)
from goalward.replay.recording import (
    RECORDING_FORMAT,
    Place,
    RecordedAnswer,
    RecordedBody,
    RecordedReply,
    RecordedTool,
    Recording,
)
from goalward.store.payloads import PayloadMissing


class IsSubRun(GoalwardError):
    """The run is replayed as a part of the one that started it."""


class _RunReader(FoldReader):
    """A history reader that also keeps each activity's work and outcome, and the calls that bodies sent."""

    def __init__(self, connection: Connection, run: str) -> None:
        super().__init__(run, connection.temporal.data_converter, connection.values.leaving_attachments())
        self.done: list[tuple[AnyWork, WorkResult | Failure]] = []
        self.prompts: list[AskModel] = []
        self.once: dict[str, Any] = {}
        self.is_from_first_engine = False
        self._tool_calls: set[str] = set()
        self.sub_runs: dict[str, _RunReader] = {}
        """By execution."""

    def _take(self, fact: HistoryFact) -> None:
        super()._take(fact)
        if isinstance(fact, facts.Closed):
            if not stopped_before_call(fact.outcome.hook_notes):  # Today's hooks decide on that.
                self.done.append((fact.work, fact.outcome))
            self.is_from_first_engine |= self.engine == 1
            if isinstance(fact.work, ToolWork):
                self._tool_calls.add(fact.work.use.ref)
            elif isinstance(fact.outcome, BriefResult):
                self.prompts.append(fact.outcome.request)
        elif isinstance(fact, facts.Called):
            self.prompts += [call.request for call in fact.batch.calls if isinstance(call.request, AskModel)]
            for call in fact.batch.calls:
                if isinstance(call.request, Once) and call.request.value is not None:
                    self.once.setdefault(call_key(fact.batch.frame, call.key), call.request.value)

    async def _take_start(self, raw: Any) -> None:
        await super()._take_start(raw)
        self.prompts += filter(None, [unpack(StartResult, raw).brief])

    def is_nested(self, ref: str) -> bool:
        """Return whether a tool or a check has made this call. A replay takes what came of that instead."""
        return is_nested(ref, self._tool_calls)

    def family(self) -> Iterator["_RunReader"]:
        yield self
        for sub_run in self.sub_runs.values():
            yield from sub_run.family()


async def read_recording(connection: Connection, id: str, execution: str | None) -> Recording:
    """Return the recording of a run that has ended, or raise GoalwardError."""
    try:
        reader, trace = await _read(connection, id, execution)
    except NotBegun as queued:
        raise GoalwardError(f"It has not begun. {queued.trace.delay}") from None
    if reader.resumed and reader.resumed.depth:
        raise IsSubRun("It is a sub-run; replay the run that started it.")
    if trace.is_open:
        raise GoalwardError(f"It is {trace.status}; only a run that has ended can be replayed.")
    family, start = list(reader.family()), reader.resumed or Checkpoint()
    if start.manifest:
        raise GoalwardError("Its first executions are gone from Temporal, and were not archived.")
    patience = reader.manifest and reader.manifest.options.patience
    fields: dict[str, Any] = {
        "start": with_fields(start, root=start.root or reader.first_execution, patience=patience or 0),
        "input": reader.input,
        "is_from_first_engine": reader.is_from_first_engine,
        "once": {key: value for one in family for key, value in one.once.items()},
        "budget_usd": reader.manifest.options.budget_usd if reader.manifest else None,
        "replies": [entry for one in family for entry in _replies(one)],
        "tools": [entry for one in family for entry in _tools(one)],
        "bodies": [entry for one in family for entry in _bodies(one)],
        "answers": [entry for one in family for entry in _answers(one)],
        **_parts_of_prompts(family),
    }
    read = (Steer(text=one.text, id=one.id, ref=one.ref) for one in trace.steering if one.ref)
    fields["start"] = with_fields(fields["start"], steering=tuple(read))
    if turn := start.turn:
        turns = connection.turns(turn.conversation)
        summarises = any(isinstance(one, ModelResult) and one.compaction for _, one in reader.done)
        fields["earlier_turns"] = await turns.history(turn.position, with_own_summary=not summarises)
        fields["earlier_calls"] = _merged(await turns.calls_before(turn.position))
    recording = Recording(goalward_recording=RECORDING_FORMAT, trace=trace, **fields)
    return with_fields(recording, stored=await _stored_in(connection, recording))


def _merged(parts: Sequence[FinishedCalls]) -> FinishedCalls:
    below = [one.in_sub_runs for one in parts if one.in_sub_runs]
    return FinishedCalls(
        calls=tuple(call for one in parts for call in one.calls),
        unknown=tuple(name for one in parts for name in one.unknown),
        doubtful=tuple(name for one in parts for name in one.doubtful),
        keyed=tuple(effect for one in parts for effect in one.keyed or ()),
        in_sub_runs=_merged(below) if below else None,
    )


async def _read(connection: Connection, run: str, execution: str | None) -> tuple[_RunReader, Trace]:
    reader, sub_traces = _RunReader(connection, run), {}
    follower = Follower(connection, run, execution, reader)
    await follower.catch_up(wait=False)
    for event in reader.events:
        if isinstance(event, events.SubRunStarted):
            reader.sub_runs[event.execution], sub_traces[event.execution] = await _read(
                connection, event.sub_run, event.execution
            )
    return reader, assemble(reader, follower.execution, sub_traces)


class _Places:
    """Finds the action of a step's number."""

    def __init__(self, reader: _RunReader) -> None:
        self._reader = reader
        self._actions = {step.number: step.action for step in reader.resumed.steps} if reader.resumed else {}
        self._actions[0] = CHECK
        self._actions |= {e.step: e.action for e in reader.events if isinstance(e, events.ActionStarted)}

    def at(self, step: int, item: int | None, action: str = "") -> Place:
        run, agent = self._reader.run, self._reader.agent
        return Place(run=run, agent=agent, action=action or self._actions.get(step, ""), step=step, item=item)


def _outcome(outcome: WorkResult | Failure) -> dict[str, Any]:
    """Return the fields by which an entry says how it ended."""
    if outcome is INTERRUPTED or (isinstance(outcome, ActionResult) and outcome.suspended):
        return {"has_ended": False}
    return {"failure": outcome} if isinstance(outcome, Failure) else {"result": outcome}


def _replies(reader: _RunReader) -> Iterable[RecordedReply]:
    """Return the run's requests to models, with how each ended.

    One that was sent again with a larger share of the budget counts once, since shares depend on timing. A summary of
    0.2 has no transcript, and is left out: the recording has the history as that has left it.
    """
    places, found = _Places(reader), {}
    for work, outcome in reader.done:
        if isinstance(work, ModelWork) and work.transcript.items and not reader.is_nested(work.ref):
            found[work.ref, work.model, work.fit and work.fit.compactions] = RecordedReply(
                place=places.at(work.step, work.item),
                ref=work.ref,
                model=changed_value(outcome.hook_notes, "before_model", work.model),
                transcript=work.transcript,
                offer=work.offer,
                earlier=work.earlier.items if work.earlier else None,
                **_outcome(outcome),
            )
    return found.values()


def _spent(reader: _RunReader) -> defaultdict[object, list[tuple[float, str]]]:
    """Return what was reported with `ctx.spend`, by a tool call's `ref`, or else by step and item."""
    found: defaultdict[object, list[tuple[float, str]]] = defaultdict(list)
    for event in reader.events:
        if isinstance(event, events.Spent):
            found[event.tool_call or (event.step, event.item)].append((event.usd, event.what))
    return found


def _tools(reader: _RunReader) -> Iterator[RecordedTool]:
    places, spent = _Places(reader), _spent(reader)
    for work, outcome in reader.done:
        if isinstance(work, ToolWork) and not (is_unfinished(outcome) or reader.is_nested(work.use.ref)):
            use = work.use
            what = {"ref": use.ref, "tool": use.tool, "arguments": use.arguments, "key": work.key}
            yield RecordedTool(
                place=places.at(use.step, use.item), spent=tuple(spent[use.ref]), **what, **_outcome(outcome)
            )


def _bodies(reader: _RunReader) -> Iterable[RecordedBody]:
    places, spent, found = _Places(reader), _spent(reader), {}
    calls: defaultdict[tuple[int, int | None], dict[str, tuple[str, str, Any]]] = defaultdict(dict)
    repeats = {e.ref for e in reader.events if isinstance(e, events.ToolCalled) and not (e.ran or e.error)}
    for work, _ in reader.done:
        if (
            isinstance(work, ScreenWork | ToolWork)
            and ".undo." not in work.use.ref
            and work.use.ref not in repeats
            and not reader.is_nested(work.use.ref)
        ):  # The first is before any edit.
            calls[work.use.step, work.use.item].setdefault(
                work.use.ref, (work.source, work.use.tool, work.use.arguments)
            )
    for work, outcome in reader.done:
        if isinstance(work, BodyWork):  # Its last round counts.
            is_undo = work.kind == "undo"
            found[work.step, work.item, is_undo] = RecordedBody(
                place=places.at(work.step, work.item, work.action),
                is_undo=is_undo,
                messages=work.messages,
                spent=() if is_undo else tuple(spent[work.step, work.item]),
                calls=() if is_undo else tuple(calls[work.step, work.item].values()),
                **_outcome(outcome),
            )
    return found.values()


def _answers(reader: _RunReader) -> Iterable[RecordedAnswer]:
    places, latest = _Places(reader), {}
    found: list[RecordedAnswer] = []
    taken = {
        work.step: work
        for work, outcome in reader.done
        if isinstance(work, AnswerWork) and isinstance(outcome, ActionResult)
    }
    # The trace has history's clock, and a name where the approver gave none. `ctx.approval` had these.
    approvals = {w.approval.request: w.approval for w, _ in reader.done if isinstance(w, EffectWork) and w.approval}
    for event in reader.events:
        if isinstance(event, events.Waiting) and not reader.is_nested(event.request.tool_call or ""):
            request = event.request
            place = places.at(request.step, request.item, "" if _is_for_tool(reader, request.name) else request.name)
            given = taken.pop(request.step, None) if request.kind != "approval" else None
            what = {"value": given.value, "sent": given.sent} if given else {}
            latest[request.id] = len(found)
            found.append(RecordedAnswer(place=place, kind=request.kind, request=request, has_ended=False, **what))
        elif isinstance(event, events.Answered) and event.verdict != "withdrawn" and event.request in latest:
            position, answer = latest[event.request], approvals.get(event.request, event)
            found[position] = with_fields(found[position], answer=answer, has_ended=True)
    early = [
        RecordedAnswer(place=places.at(step, None), kind="message", sent=work.sent)
        for step, work in taken.items()
        if work.sent
    ]
    return sorted([*found, *early], key=lambda entry: entry.place.step)


def _is_for_tool(reader: _RunReader, name: str) -> bool:
    return reader.manifest is not None and name not in reader.manifest.policies


def _parts_of_prompts(family: Iterable[_RunReader]) -> dict[str, Any]:
    """Return the messages, offers and nodes that history holds or implies. Any other is known only by its name."""
    messages: list[ChatMessage] = []
    offers: list[RequestSpec] = [RequestSpec()]
    nodes: list[TranscriptNode] = []
    for reader in family:
        for prompt in reader.prompts:
            messages += prompt.messages
            offers.append(prompt.offer)
            nodes.append(TranscriptNode(parent=prompt.base, items=tuple(item(one)[0] for one in prompt.messages)))
        for work, outcome in reader.done:
            if isinstance(work, ModelWork):
                nodes.append(work.transcript)
            if isinstance(outcome, ModelResult):
                messages.append(outcome.message)
            if isinstance(work, ToolWork) and isinstance(outcome, ToolResult):
                told = with_fields(outcome, remark=work.edit.remark) if work.edit else outcome
                messages.append(tool_message(work.use.id, told.content))
        for call in (event for event in reader.events if isinstance(event, events.ToolCalled)):
            if call.error or not call.ran:
                told = ToolResult(value=f"Error: {call.error}" if call.error else call.result)
                messages.append(tool_message(call.id, told.content))
    parts = {"messages": messages, "offers": offers, "nodes": nodes}
    return {kind: {item(part)[0]: part for part in listed} for kind, listed in parts.items()}  # type: ignore[attr-defined]


async def _stored_in(connection: Connection, recording: Recording) -> dict[str, Any]:
    """Return the values that the recording refers to, and those that they refer to."""
    stored: dict[str, Any] = {}
    locations = LOCATION.findall(recording.model_dump_json())
    for location in locations:  # It grows meanwhile.
        if location not in stored:
            with contextlib.suppress(PayloadMissing):  # A text that only looks like a reference.
                stored[location] = await connection.values_of(recording.trace.run).load(location)
                locations += LOCATION.findall(to_json(stored[location]).decode())
    return stored
