"""What a run that has ended adds to the statistics."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from goalward.observe.assemble import assemble
from goalward.observe.history_reader import HistoryReader
from goalward.observe.trace import Step, Trace
from goalward.protocol.events import ModelCalled, Spent, SubRunEnded, ToolCalled
from goalward.protocol.keys import enclosing_call
from goalward.protocol.usage import Spend
from goalward.store.measures import Measure, Series
from goalward.store.statistics import Stats, Totals, stats_from


def measures_of(reader: HistoryReader) -> list[Measure]:
    """Return the measures of one attempt at a run. What a retry kept or a reset copied belongs to an earlier one."""
    trace = assemble(reader, "", {})
    began = reader.reset_at or trace.started_at
    by_step: defaultdict[int, Spend] = defaultdict(Spend)
    for event in reader.events:
        if isinstance(event, ModelCalled | SubRunEnded | Spent) and event.at >= began:
            usage = event.spend.usage
            known = event.spend.charged if isinstance(event, SubRunEnded) and usage.cost_usd is None else usage.cost_usd
            by_step[event.step] += Spend(usage=usage, charged=known or 0)
    return _measures(trace, began, by_step)


def stats_of(traces: Iterable[Trace]) -> Stats:
    """Return the statistics of just these runs, as far as they have ended. An export shows them.

    What earlier attempts have spent counts for the agent of a retry, unless they are among the traces themselves.
    """
    by_series: defaultdict[Series, list[Measure]] = defaultdict(list)
    ended = sorted((one for one in traces if not one.is_open), key=lambda one: one.started_at)
    given = {f"{trace.run}@{trace.execution}" for trace in ended}
    for trace in ended:
        by_step = {step.number: Spend(usage=step.usage, charged=_known_cost(step)) for step in trace.steps}
        outside_steps = [call.usage for call in trace.input_check if isinstance(call, ModelCalled)]
        outside_steps += [trace.earlier_usage] if trace.earlier_usage and trace.retry_of not in given else []
        by_step[0] = sum((Spend(usage=usage, charged=usage.cost_usd or 0) for usage in outside_steps), Spend())
        for measure in _measures(trace, trace.started_at, by_step):
            by_series[measure.series(trace.agent)].append(measure)
    return stats_from(
        {series: _totals(all_of).figures(series, all_of[-1].declared_cost) for series, all_of in by_series.items()}
    )


def _known_cost(step: Step) -> float:
    """Return the part of a step's cost whose price is known."""
    if step.usage.cost_usd is not None:
        return step.usage.cost_usd
    inner = [*step.items, *(one for sub_run in step.sub_runs if sub_run.trace for one in sub_run.trace.steps)]
    own = [call.usage.cost_usd or 0 for call in step.calls if isinstance(call, ModelCalled)]
    return sum([*own, *(spent.usd for spent in step.spent), *map(_known_cost, inner)])


def _costs(spend: Spend) -> dict[str, Any]:
    return {"cost_usd": spend.usage.cost_usd, "known_usd": spend.charged if spend.usage.cost_usd is None else 0}


def _totals(measures: list[Measure]) -> Totals:
    costs = [one.cost_usd for one in measures if one.cost_usd is not None]
    failed, fell_back = sum(one.failed for one in measures), sum(one.fell_back for one in measures)
    longest_first = sorted((round(one.seconds * 1e6) for one in measures), reverse=True)
    percentiles = statistics.median(longest_first), longest_first[len(measures) // 20]
    return Totals(
        len(measures), failed, fell_back, len(costs), sum(costs), *percentiles, sum(one.known_usd for one in measures)
    )


def _measures(trace: Trace, began: datetime, by_step: Mapping[int, Spend]) -> list[Measure]:
    """Return the measures of the run, and of the steps and calls that ended at or after `began`.

    In `by_step`, `charged` is the part of the cost that is known. A step fell back if it failed, its action did not
    start again, and another action started afterwards.
    """
    steps, found = [step for step in trace.steps if step.ended_at and step.ended_at >= began], []
    last_start = {step.action: step.started_at for step in steps}
    for step in steps:
        is_failure = step.status == "failed"
        others = (at for action, at in last_start.items() if action != step.action)
        fell_back = is_failure and any(at and step.ended_at and at >= step.ended_at for at in others)
        fell_back = fell_back and last_start[step.action] == step.started_at
        declared = trace.domain.action.get(step.action) if trace.domain else None
        facts = (step.duration_seconds or 0, is_failure, fell_back)
        costs = {**_costs(by_step[step.number]), "declared_cost": declared.cost if declared else None}
        found.append(Measure("actions", step.action, *facts, **costs))
        found += [measure for one in (step, *step.items) for measure in _of_calls(one, began)]
    seconds, costs = ((trace.ended_at or began) - began).total_seconds(), _costs(sum(by_step.values(), Spend()))
    has_fallback = any(one.fell_back for one in found if one.kind == "actions")
    return [Measure("agents", trace.agent, seconds, trace.status in ("failed", "stuck"), has_fallback, **costs), *found]


def _of_calls(step: Step, began: datetime) -> Iterator[Measure]:
    last_model = {call.ref: call.model for call in step.calls if isinstance(call, ModelCalled)}
    by_tool = _spend_by_tool_call(step, began)
    for call in step.calls:
        if call.at < began or call.interrupted:
            continue
        seconds, is_failure = (call.at - call.started_at).total_seconds(), call.error is not None
        if isinstance(call, ModelCalled) and call.ran:
            fell_back = is_failure and last_model[call.ref] != call.model
            yield Measure("models", call.model or "(default)", seconds, is_failure, fell_back, call.usage.cost_usd)
        elif isinstance(call, ToolCalled) and call.ran:
            yield Measure("tools", call.tool, seconds, is_failure, False, **_costs(by_tool.pop(call.ref, Spend())))


def _spend_by_tool_call(step: Step, began: datetime) -> dict[str, Spend]:
    """Return what each tool call has spent, with the calls that it has made itself. `charged` is the known part."""
    by_ref = {call.ref: Spend() for call in step.calls if isinstance(call, ToolCalled)}
    parts = [(spent.tool_call, spent.spend.usage) for spent in step.spent if spent.at >= began]
    requests = (call for call in step.calls if isinstance(call, ModelCalled) and call.at >= began)
    for ref, usage in [*parts, *((enclosing_call(call.ref, by_ref), call.usage) for call in requests)]:
        while ref and ref in by_ref:
            by_ref[ref] += Spend(usage=usage, charged=usage.cost_usd or 0)
            ref = enclosing_call(ref, by_ref)
    return by_ref
