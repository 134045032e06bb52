"""Folds a run's events into its trace."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from goalward.core.copying import with_fields
from goalward.core.text.display import count, dollars
from goalward.ledger.standing_steps import undone_keys
from goalward.observe.checks import run_checks
from goalward.observe.history_reader import HistoryReader
from goalward.observe.trace import Asked, ItemCount, Moment, Step, SubRun, Trace
from goalward.protocol import events
from goalward.protocol.inputs import untyped
from goalward.protocol.keys import before_declines
from goalward.protocol.status import OPEN_STATES, State
from goalward.protocol.steps import UndoRecord
from goalward.protocol.usage import Usage

_MOMENT_FIELDS = frozenset(Moment.model_fields)


def assemble(reader: HistoryReader, execution: str, sub_traces: Mapping[str, Trace]) -> Trace:
    """Return the trace of what a reader has read so far, with the results of the integrity checks.

    Args:
        reader: The reader that has been given the run's history.
        execution: The Temporal run id of the run's latest execution.
        sub_traces: The traces of its sub-runs, by their execution ids.
    """
    happened, manifest, status = reader.events, reader.manifest, reader.status
    ended = next((e for e in happened if isinstance(e, events.RunEnded)), None)
    declared = status if status and status.state not in OPEN_STATES else None
    state: State = status.state if status else "running"
    if ended:
        state = reader.result.status if reader.result else ended.status
    unreported, resumed = _unreported_usage(happened, sub_traces), reader.resumed
    steps = _steps(reader, sub_traces, unreported, ended.at if ended else None)
    usage = sum(unreported.values(), reader.usage)
    checking = [e for e in happened if isinstance(e, events.ModelCalled) and not e.step]
    trace = Trace(
        run=reader.run,
        execution=execution,
        task_queue=reader.task_queue,
        retry_of=resumed.retry_of if resumed else None,
        parent=reader.parent if resumed and resumed.depth else None,
        conversation=resumed.turn.conversation if resumed and resumed.turn else None,
        agent=reader.agent,
        goal=manifest.goal if manifest else None,
        planner=manifest.options.planner if manifest else None,
        beliefs=manifest.options.beliefs if manifest else None,
        span=manifest.span if manifest else None,
        caller_span=reader.caller_span,
        # A sub-run writes its final status a moment before its workflow closes. Until then it counts as running.
        status="running" if declared and not ended else state,
        reason=ended.reason if ended else None,
        input=untyped(reader.input),
        options=reader.options,
        result=reader.result.result if reader.result else None,
        left_standing=(reader.result and reader.result.left_standing) or None,
        started_at=happened[0].at,
        ended_at=ended.at if ended else None,
        input_check=(*checking, *(e for e in happened if isinstance(e, events.InputChecked))),
        plans=tuple(e for e in happened if isinstance(e, events.Planned | events.Replanned)),
        steps=steps,
        requests=_requests(happened),
        messages=tuple(e for e in happened if isinstance(e, events.MessageReceived)),
        steering=tuple(e for e in happened if isinstance(e, events.Steered)),
        unread_steering=() if ended else _unread_steering(reader),
        awaits=manifest.awaited if manifest else (),
        max_parallel=manifest.options.max_parallel if manifest else 1,
        delays=tuple(e for e in happened if isinstance(e, events.Delayed)),
        delay=status.delay if status and not ended else None,
        undone=_own_undos(reader),
        unsettled=status.all_unsettled if status and status.unsettled else None,
        cancel_requested_at=reader.cancel_requested_at,
        usage=usage,
        earlier_usage=resumed.spend.usage if resumed and resumed.retry_of else None,
        usage_by_model=_by_model([one for step in steps for one in (step, *step.items)], checking),
        cost_summary=_cost_summary(reader, usage),
        domain=manifest.domain if manifest else None,
        descriptions={name: p.description for name, p in manifest.policies.items() if p.description}
        if manifest
        else {},
        events=tuple(
            Moment.model_validate({k: v for k, v in vars(e).items() if k in _MOMENT_FIELDS}) for e in happened
        ),
        declared=declared.counts if declared else None,
    )
    return with_fields(trace, checks=run_checks(trace))


def _steps(
    reader: HistoryReader,
    sub_traces: Mapping[str, Trace],
    unreported: Mapping[tuple[int, int | None], Usage],
    ended_at: datetime | None,
) -> tuple[Step, ...]:
    """Return the run's steps: those kept from the run that it retries, and then those that its events describe.

    If the run has ended, a step with no ending of its own is marked as interrupted at `ended_at`.
    """
    steps: dict[tuple[int, int | None], dict[str, Any]] = {}
    kept = reader.resumed.steps if reader.resumed else ()
    messages = {m.ref: m for m in (*reader.given, *(s.output for s in kept if s.output))}
    for record in kept:
        steps[record.number, None] = {
            **_opening(record.number, record.action, record.key),
            "inputs": [messages[ref] for ref in record.sources if ref in messages],
            "status": "completed" if record.error is None else "failed",
            "output": record.output,
            "error": record.error,
            "kept": True,
        }
    for event in reader.events:
        if isinstance(event, events.ActionStarted):
            steps[event.step, event.item] = {
                **_opening(event.step, event.action, event.key),
                "item": event.item,
                "inputs": event.inputs,
                "started_at": event.at,
            }
        elif isinstance(event, events.StepEvent) and (event.step, event.item) in steps:
            _apply(steps[event.step, event.item], event, sub_traces)
    for asked in _requests(reader.events):
        is_skipped = (
            asked.request.on_denial == "skip" and asked.answer and asked.answer.verdict in ("denied", "timed out")
        )
        if is_skipped and (counted := steps[asked.request.step, None].get("item_count")):
            counted = with_fields(counted.after(failed=False), denied=counted.denied + 1)
            steps[asked.request.step, None]["item_count"] = counted
    for place, usage in unreported.items():
        if place in steps:
            steps[place]["usage"] += usage
    undone = undone_keys(reader.status.undone if reader.status else ())
    for step in steps.values():
        # An undo that ran before a reset has no event in this history. Only the status records it.
        if before_declines(step["idempotency_key"]) in undone and step.get("status") == "completed":
            step["status"] = "undone"
        if ended_at and "status" not in step:
            step |= {"status": "interrupted", "ended_at": ended_at}
        if step.get("ended_at"):
            step["duration_seconds"] = (step["ended_at"] - step["started_at"]).total_seconds()
        step["sub_runs"] = list(step["sub_runs"].values())
    items: defaultdict[int, list[Step]] = defaultdict(list)
    for number, item in sorted(place for place in steps if place[1]):
        items[number].append(Step(**steps.pop((number, item))))
    lists_undone = {undo.step for undo in _own_undos(reader) if undo.item and not undo.error}
    whole = [_with_items(Step(**step), items[number], number in lists_undone) for (number, _), step in steps.items()]
    is_parallel = reader.manifest is not None and reader.manifest.options.max_parallel > 1
    return tuple(sorted(whole, key=lambda step: step.number) if is_parallel else whole)


def _unread_steering(reader: HistoryReader) -> tuple[str, ...]:
    """Return the texts that have no event yet. The run takes them in order, and drops a repeat of an id."""
    taken = [event.id for event in reader.events if isinstance(event, events.Steered)]
    seen, taken_without_id, unread = set(taken), taken.count(None), []
    for steer in reader.steering:
        if steer.id is None and taken_without_id:
            taken_without_id -= 1
        elif steer.id is None or steer.id not in seen:
            seen.add(steer.id)
            unread.append(steer.text)
    return tuple(unread)


def _own_undos(reader: HistoryReader) -> tuple[UndoRecord, ...]:
    """Return this attempt's undos. A retry also knows those before it, whose steps it may have done again."""
    undos, resumed = reader.status.undone if reader.status else (), reader.resumed
    if not (resumed and resumed.retry_of):
        return undos
    tried = {(event.step, event.item) for event in reader.events if isinstance(event, events.Undone)}
    earlier = {undo.key for undo in resumed.undone if not (undo.error and (undo.step, undo.item) in tried)}
    return tuple(undo for undo in undos if undo.key not in earlier)


def _unreported_usage(
    happened: list[events.Event], sub_traces: Mapping[str, Trace]
) -> dict[tuple[int, int | None], Usage]:
    """Return, by step and item, what open sub-runs have used so far. Their parent hears of it only when they end."""
    still_open: dict[str, events.SubRunStarted] = {}
    for event in happened:
        if isinstance(event, events.SubRunStarted):
            still_open[event.sub_run] = event
        elif isinstance(event, events.SubRunEnded):
            still_open.pop(event.sub_run, None)
    used: defaultdict[tuple[int, int | None], Usage] = defaultdict(Usage)
    for started in still_open.values():
        if trace := sub_traces.get(started.execution):
            used[started.step, started.item] += trace.usage
    return used


def _with_items(step: Step, items: list[Step], is_any_undone: bool) -> Step:
    """Return the step with its items, their count and their usage."""
    counted, usage = step.item_count, step.usage
    for item in items:
        usage += item.usage
        if counted and item.status not in ("running", "interrupted"):
            counted = counted.after(failed=item.status == "failed")
    status = "undone" if is_any_undone and step.status == "completed" else step.status
    return with_fields(step, items=tuple(items), item_count=counted, usage=usage, status=status)


def _opening(number: int, action: str, key: str) -> dict[str, Any]:
    """Return the fields that every `Step` starts with. Sub-runs are keyed by id until the step is built."""
    return {
        "number": number,
        "action": action,
        "idempotency_key": key,
        "calls": [],
        "compactions": [],
        "spent": [],
        "sub_runs": {},
        "usage": Usage(),
    }


def _apply(step: dict[str, Any], event: events.StepEvent, sub_traces: Mapping[str, Trace]) -> None:
    """Update a step's fields, in place, with one of its events."""
    match event:
        case events.ActionCompleted(tries=tries):
            step |= {"status": "completed", "output": event.output, "ended_at": event.at}
            step |= {"attempts": tries.count, "earlier_errors": tries.errors}
        case events.ActionFailed(failure=failure):
            step |= {
                "status": "interrupted" if failure.kind == "cancelled" else "failed",
                "ended_at": event.at,
            }
            step |= {"error": failure.message, "where": failure.where}
            step |= {"attempts": failure.tries.count, "earlier_errors": failure.tries.errors}
        case events.ModelCalled() | events.ToolCalled():
            step["calls"].append(event)
        case events.Compacted():
            step["compactions"].append(event)
        case events.Spent():
            step["spent"].append(event)
        case events.SubRunStarted(sub_run=run):
            step["sub_runs"][run] = SubRun(run=run, agent=event.agent, trace=sub_traces.get(event.execution))
        case events.SubRunEnded(sub_run=run):
            step["sub_runs"][run] = with_fields(step["sub_runs"][run], error=event.error)
        case events.ItemsCounted():
            step["item_count"] = ItemCount(total=event.total, finished=event.kept, kept=event.kept)
        case events.Discarded():
            step |= {"discarded": event.reason} | (
                {} if "status" in step else {"status": "interrupted", "ended_at": event.at}
            )
        case events.Escalated():
            step["escalation"] = event
        case events.Undone():
            step |= {"undo_error": event.error} if event.error else {"status": "undone"}
    if isinstance(event, events.ModelCalled | events.SubRunEnded | events.Spent):
        step["usage"] += event.spend.usage


def _requests(happened: list[events.Event]) -> tuple[Asked, ...]:
    """Return each request to a person, with its answer if it has one. An answer goes to the latest with its id."""
    asked: list[Asked] = []
    latest: dict[str, int] = {}
    for event in happened:
        if isinstance(event, events.Waiting):
            latest[event.request.id] = len(asked)
            asked.append(Asked(request=event.request, at=event.at, subject=event.subject))
        elif isinstance(event, events.Answered):
            asked[latest[event.request]] = with_fields(asked[latest[event.request]], answer=event)
    return tuple(asked)


def _by_model(steps: list[Step], checking: list[events.ModelCalled]) -> dict[str, Usage]:
    """Return the total usage of each model, including that of sub-runs whose traces are known."""
    calls = (*checking, *(call for step in steps for call in step.calls))
    parts = [(c.model or "", c.usage) for c in calls if isinstance(c, events.ModelCalled) and c.usage.models]
    parts += [pair for s in steps for sub in s.sub_runs if sub.trace for pair in sub.trace.usage_by_model.items()]
    totals: dict[str, Usage] = {}
    for model, usage in parts:
        totals[model] = totals.get(model, Usage()) + usage
    return totals


def _cost_summary(reader: HistoryReader, usage: Usage) -> str:
    """Return one line with the run's usage and its numbers of model calls and tool calls."""
    calls = [
        e for e in reader.events if isinstance(e, events.ToolCalled) or (isinstance(e, events.ModelCalled) and e.ran)
    ]
    models = sum(isinstance(call, events.ModelCalled) for call in calls)
    made = f"{count(models, 'model call')}, {count(len(calls) - models, 'tool call')}"
    if reader.resumed and reader.resumed.retry_of:
        made += " in this attempt; the cost includes the earlier ones"
    return f"{usage} ({made})" if usage.models else f"{dollars(usage.cost_usd)} ({made})"
