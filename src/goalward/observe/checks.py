"""Six integrity checks. They judge the record, not the answer: a run can pass them all and be wrong."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise

from goalward.observe.trace import Check, Trace
from goalward.protocol.events import ModelCalled, ToolCalled


def steps_are_in_order(trace: Trace) -> bool:
    """Return whether step numbers rise, both in the events and in the list of steps.

    Where steps overlap, one can be approved after a later one has started. Then each must start once, and only after
    the steps that made its inputs have completed.
    """
    moments = [moment for moment in trace.events if moment.item is None]
    started = [moment.step or 0 for moment in moments if moment.type == "action_started"]
    listed = [step.number for step in trace.steps]
    if trace.max_parallel > 1:
        sources = {step.number: {message.step for message in step.inputs} for step in trace.steps}
        completed = {0, *(step.number for step in trace.steps if step.kept)}
        for moment in moments:
            if moment.type == "action_started" and not sources.get(moment.step or 0, set()) <= completed:
                return False
            if moment.type == "action_completed":
                completed.add(moment.step or 0)
        started.sort()
    return all(a < b for numbers in (started, listed) for a, b in pairwise(numbers))


def times_run_forwards(trace: Trace) -> bool:
    """Return whether no event is earlier than the one before it, and no step ends before it starts."""
    spans = [(step.started_at, step.ended_at) for step in trace.steps_and_items if step.started_at and step.ended_at]
    return all(a <= b for a, b in [*pairwise(moment.at for moment in trace.events), *spans])


def tool_calls_have_one_result(trace: Trace) -> bool:
    """Return whether each tool call has an id and exactly one result with that id. An open run may still lack some."""
    calls = [call for step in trace.steps_and_items for call in step.calls]
    asked = {
        f"{call.ref}.{position}": wanted.id
        for call in calls
        # The caller of `ctx.openai()` runs its tools, and of a summary only the text counts.
        if isinstance(call, ModelCalled) and call.purpose not in ("openai", "summary")
        for position, wanted in enumerate(call.tool_calls, 1)
    }
    answered = [call for call in calls if isinstance(call, ToolCalled)]
    results = Counter(call.ref for call in answered)
    return (
        all(asked.values())
        and all(call.id and call.id == asked.get(call.ref, call.ref) and results[call.ref] == 1 for call in answered)
        and (trace.is_open or all(ref in results for ref in asked))
    )


def one_terminal_event_last(trace: Trace) -> bool:
    """Return whether an ended run has exactly one `run_ended` event, as its last, and an open run has none."""
    positions = [position for position, moment in enumerate(trace.events) if moment.type == "run_ended"]
    return positions == ([] if trace.is_open else [len(trace.events) - 1])


def outcome_matches_terminal_event(trace: Trace) -> bool:
    """Return whether the trace's status is that of its `run_ended` event. An open run must have no such event."""
    endings = {moment.status for moment in trace.events if moment.type == "run_ended"}
    return endings == (set() if trace.is_open else {trace.status})


def counts_match_events(trace: Trace) -> bool:
    """Return whether the workflow's own counts of model calls and tool calls equal the numbers of their events.

    Interrupted calls are not counted. An open or terminated run has reported no counts, so it passes.
    """
    seen = Counter(moment.type for moment in trace.events if not moment.interrupted)
    declared = trace.declared
    return declared is None or (declared.model_calls, declared.tool_calls) == (
        seen["model_called"],
        seen["tool_called"],
    )


CHECKS: tuple[Callable[[Trace], bool], ...] = (
    steps_are_in_order,
    times_run_forwards,
    tool_calls_have_one_result,
    one_terminal_event_last,
    outcome_matches_terminal_event,
    counts_match_events,
)


def run_checks(trace: Trace) -> tuple[Check, ...]:
    return tuple(Check(name=check.__name__, passed=check(trace)) for check in CHECKS)
