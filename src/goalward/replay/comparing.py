"""Finds the first difference between a recorded run and its replay."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from goalward.core.text.display import dollars, one_line, preview
from goalward.observe.trace import Step, SubRun, Trace
from goalward.protocol.events import ToolCalled
from goalward.protocol.inputs import untyped
from goalward.protocol.untrusted import MEMORY
from goalward.replay.hook_differences import hook_differences
from goalward.replay.playback import Playback
from goalward.replay.progress import Miss, is_cut_short
from goalward.replay.texts import diff

_Pair = tuple[Step | None, Step | None]


@dataclass(frozen=True)
class Difference:
    """One way in which a replay differs from its recording. `step` names the action, if it is about one."""

    step: str | None
    text: str


def first_difference(playback: Playback, new: Trace) -> Difference | None:
    """Return the first way in which the replay's trace differs from the recording, or None if it does not."""
    misses = [miss for miss in playback.progress.misses if miss.counts]
    unplaced = (Difference(miss.place.action, miss.text or "") for miss in misses)
    return next(
        itertools.chain(_Comparison(playback, misses, playback.recording.trace, new).differences(), unplaced), None
    )


class _Comparison:
    """Compares one run or sub-run with its replay. Each method yields differences in the order of the run."""

    def __init__(self, playback: Playback, misses: Sequence[Miss], old: Trace, new: Trace) -> None:
        self._playback, self._all_misses, self._old, self._new = playback, misses, old, new
        self._texts = playback.texts
        self._misses: defaultdict[tuple[int, int | None], list[Miss]] = defaultdict(list)
        for miss in (miss for miss in misses if miss.place.run == new.run):
            self._misses[miss.place.step, miss.place.item].append(miss)

    def differences(self) -> Iterator[Difference]:
        old, new = self._old, self._new
        for _, text in hook_differences(
            old.input_check, new.input_check, self._texts, new.plans[0].at if new.plans else new.ended_at
        ):
            yield Difference(None, text)
        yield from (Difference(None, miss.text or "") for miss in self._misses.pop((0, None), ()))
        is_parallel = max(old.max_parallel, new.max_parallel) > 1
        pairs = list((_by_action if is_parallel else itertools.zip_longest)(_steps_of(old), _steps_of(new)))
        # Which steps get done before another ends the run is chance.
        is_open_ended = is_cut_short(old) or (is_parallel and old.status == new.status != "completed")
        for before, after in pairs:
            if before and after and before.action == after.action:
                yield from self._of_step(before, after)
            elif before and after:
                yield self._of_plan(before, after.action, after.number)
            elif before and _has_ended(before):
                yield from self._of_missing(before, is_parallel)
            elif after and not is_open_ended and (_has_ended(after) or self._misses.get((after.number, None))):
                yield Difference(
                    after.action, f"the plan has changed: it now runs {after.action}{self._plans(after.number)}"
                )
        yield from (Difference(m.place.action, m.text or "") for misses in self._misses.values() for m in misses)
        if new.is_open or is_cut_short(old) or is_cut_short(new):
            return
        if old.status != new.status:
            yield Difference(None, f"it now ends as {_ending(new)}, and the recording as {_ending(old)}")
        elif changes := diff(self._texts.of_value(old.result), self._texts.of_value(new.result)):
            yield Difference(None, f"its result has changed\n{changes}")
        for before, after in pairs if old.status == new.status else ():
            if before and after and {before.status, after.status} == {"completed", "undone"}:
                yield Difference(
                    after.action, "it is now undone" if after.status == "undone" else "it is no longer undone"
                )
        if new.parent is None:
            yield from self._of_budget()

    def _of_budget(self) -> Iterator[Difference]:
        """Yield a difference if today's budget is lower, and the run's cost does not fit it.

        The replay itself does not notice: it gives a recorded reply whatever is left of the budget.
        """
        before, now = self._playback.recording.budget_usd, self._playback.budget_usd
        spent = self._new.usage.cost_usd
        if now is not None and (before is None or now < before) and (spent is None or spent > now):
            cost = "has no known cost" if spent is None else f"costs {dollars(spent)}"
            yield Difference(None, f"its budget is now {dollars(now)}, and the run {cost}")

    def _of_missing(self, before: Step, is_parallel: bool) -> Iterator[Difference]:
        """Yield the difference, if any, for a recorded step that the replay has not started."""
        new = self._new
        started = {step.number for step in new.steps}
        asking = next(
            (miss for (number, _), misses in self._misses.items() if number not in started for miss in misses), None
        )
        is_planned = bool(new.plans) and before.action in new.plans[-1].actions
        if asking and (asking.place.action == before.action or not is_parallel):
            is_same = asking.place.action == before.action
            yield (
                Difference(before.action, asking.text or "")
                if is_same
                else self._of_plan(before, asking.place.action, asking.place.step)
            )
        elif is_parallel and new.plans and not is_planned and new.status not in ("stuck", "failed"):
            yield Difference(
                before.action, f"the plan has changed: it no longer has {before.action}{self._plans(before.number)}"
            )
        elif not (new.is_open or is_cut_short(new) or (is_parallel and new.status == self._old.status != "completed")):
            yield Difference(before.action, f"the run now ends without this step, as {_ending(new)}")

    def _of_plan(self, before: Step, action: str, number: int) -> Difference:
        return Difference(before.action, f"the plan has changed: it now takes {action} here{self._plans(number)}")

    def _plans(self, number: int) -> str:
        """Return two lines with the plans that the run and its replay followed at this step."""
        lines = []
        for sign, trace in (("-", self._old), ("+", self._new)):
            if plans := [plan for plan in trace.plans if plan.step <= number]:
                lines.append(f"\n{sign} {' → '.join(plans[-1].actions)}")
        return "".join(lines)

    def _of_step(self, before: Step, after: Step) -> Iterator[Difference]:
        during = [*self._refusals(before, after), *self._of_sub_runs(before, after)]
        has_run = (self._old.run, before.number, before.item) not in self._playback.stood_in
        hooked = hook_differences(
            before.calls, after.calls, self._texts, after.ended_at if has_run and _has_ended(after) else None
        )
        during += [(at, Difference(after.action, text)) for at, text in hooked]
        during += [
            (m.at, Difference(after.action, m.text or "")) for m in self._misses.pop((after.number, after.item), ())
        ]
        yield from (difference for _, difference in sorted(during, key=lambda pair: pair[0]))
        items = {item.item: item for item in after.items}
        for item in before.items:
            for found in self._of_step(item, items[item.item]) if item.item in items else ():
                yield replace(found, text=f"item {item.item}: {found.text}")
        if _has_ended(before) and _has_ended(after):
            yield from (Difference(after.action, text) for text in self._of_ending(before, after))

    def _of_ending(self, before: Step, after: Step) -> Iterator[str]:
        playback, where = self._playback, (self._old.run, before.number, before.item)
        if (before.error is None) != (after.error is None):
            yield (
                f"it now fails: {after.error}"
                if after.error
                else f"it now succeeds, and in the recording it failed: {before.error}"
            )
        for asked in (
            one.request for one in playback.answers.left_in(*where) if one.request and one.kind == "approval"
        ):
            if (
                where not in playback.stood_in
                or asked.name == before.action
                or (asked.tool_call and asked.name != MEMORY)
            ):
                yield f"it no longer asks for an approval: {asked.text}"
        if where not in playback.stood_in and not any(call.interrupted for call in (*before.calls, *after.calls)):
            for call in (call for call in playback.tools.left_in(*where) if ".undo." not in call.ref):
                yield f"it no longer calls {call.tool} with {preview(call.arguments)}"
            if any(".undo." not in reply.ref for reply in playback.replies.entries.left_in(*where)):
                yield "it no longer makes one of its requests to a model"
            if len(before.sub_runs) != len(after.sub_runs):
                yield f"it now starts {len(after.sub_runs)} sub-runs, and in the recording {len(before.sub_runs)}"
        # 0.1 worded some errors otherwise, and a list's names whichever item failed last.
        if before.error and after.error and not (playback.recording.is_from_first_engine or before.items):
            if changes := diff(self._texts.masked(before.error), self._texts.masked(after.error)):
                yield f"it fails in another way\n{changes}"
        elif changes := diff(self._output_of(before), self._output_of(after)):
            yield f"its output has changed\n{changes}"

    def _output_of(self, step: Step) -> str:
        return f"{step.output.type} {self._texts.of_value(step.output.data)}" if step.output else "None"

    def _refusals(self, before: Step, after: Step) -> Iterator[tuple[datetime, Difference]]:
        """Yield each tool call that a rule refuses now and did not refuse in the recording, with its time."""

        def name(call: ToolCalled) -> tuple[str, str]:
            return call.tool, self._texts.of_value(call.arguments)

        earlier = Counter(name(call) for call in before.calls if isinstance(call, ToolCalled) and call.refusal)
        for call in after.calls:
            if isinstance(call, ToolCalled) and (refusal := call.refusal):
                earlier[name(call)] -= 1
                if earlier[name(call)] < 0:
                    why = f"the rule failed: {refusal.error}" if refusal.error else refusal.text
                    text = f"the rule {refusal.rule} now refuses {call.tool} with {preview(call.arguments)}: {why}"
                    yield call.at, Difference(after.action, text)

    def _of_sub_runs(self, before: Step, after: Step) -> Iterator[tuple[datetime, Difference]]:
        for old, new in self._paired(before.sub_runs, after.sub_runs):
            if changes := diff(self._texts.of_value(untyped(old.input)), self._texts.of_value(new.input)):
                yield new.started_at, Difference(after.action, f"it gives {new.agent} another input\n{changes}")
            for found in itertools.islice(_Comparison(self._playback, self._all_misses, old, new).differences(), 1):
                yield (
                    new.started_at,
                    Difference(found.step or after.action, f"in the sub-agent {new.agent}, {found.text}"),
                )

    def _paired(self, before: Sequence[SubRun], after: Sequence[SubRun]) -> Iterator[tuple[Trace, Trace]]:
        """Pair sub-runs by their ids, else by their inputs, else in order."""
        old, new = ([one.trace for one in sub_runs if one.trace] for sub_runs in (before, after))
        for name in (lambda t: t.run, lambda t: (t.agent, self._texts.of_value(untyped(t.input))), lambda t: t.agent):
            by_name = defaultdict(list)
            for trace in old:
                by_name[name(trace)].append(trace)
            unpaired = []
            for trace in new:
                if namesakes := by_name[name(trace)]:
                    yield namesakes.pop(0), trace
                else:
                    unpaired.append(trace)
            old, new = [trace for traces in by_name.values() for trace in traces], unpaired


def _steps_of(trace: Trace) -> list[Step]:
    """Return the steps that count. Equal failures in a row count once: how often an outage is met is partly chance."""
    steps = [step for step in trace.steps if not step.kept and not step.discarded]
    repeats = {b.number for a, b in itertools.pairwise(steps) if b.error and (a.action, a.error) == (b.action, b.error)}
    return [step for step in steps if step.number not in repeats or not trace.delays]


def _by_action(old: Sequence[Step], new: Sequence[Step]) -> Iterator[_Pair]:
    """Pair steps that may have started in another order."""
    left = defaultdict(list)
    for step in new:
        left[step.action].append(step)
    for step in old:
        yield step, left[step.action].pop(0) if left[step.action] else None
    yield from ((None, step) for step in sorted(itertools.chain(*left.values()), key=lambda step: step.number))


def _has_ended(step: Step) -> bool:
    return step.status in ("completed", "failed", "undone")


def _ending(trace: Trace) -> str:
    return trace.status + (f" ({one_line(trace.reason, 500)})" if trace.reason else "")
