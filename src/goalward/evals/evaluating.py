"""`evaluate`: checks the cases, runs each variant on a private server, and compares them."""

import asyncio
import contextlib
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.authoring.definition.loading import by_name
from goalward.authoring.definition.read_options import plain_options
from goalward.client.connection import configured_codec
from goalward.core.errors import GoalwardError
from goalward.core.files import read_text
from goalward.core.limits import MIB
from goalward.core.settings import Settings, export_dotenv
from goalward.core.text.display import count
from goalward.evals.case import Case
from goalward.evals.case_files import check_case, located_cases
from goalward.evals.eval_folder import eval_folder, outline_of
from goalward.evals.eval_report import CaseResult, Report, Trial, VariantResult, compare
from goalward.evals.kept_reports import KeptReports
from goalward.evals.scorers import Scorer
from goalward.evals.trials import TrialSettings, VariantTrials, options_for
from goalward.replay.chosen_runs import checked_actions
from goalward.replay.private_engine import private_connection

logger = logging.getLogger("goalward")


@dataclass(frozen=True)
class Variant:
    """One of the things to compare.

    Attributes:
        options: Run options, such as `model`.
        agent: Another version of the agent. By default, the one that `evaluate` is given.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    agent: AgentDefinition | None = None


async def evaluate(
    agent: AgentDefinition,
    cases: str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]],
    *,
    scorers: Iterable[Scorer] = (),
    variants: Mapping[str, Variant] | None = None,
    repeat: int = 1,
    min_score: float | None = None,
    baseline: Report | str | os.PathLike[str] | None = None,
    budget_usd: float | None = None,
    judge_model: str | None = None,
    allow_io: Iterable[str] = (),
    deps: Any = ...,
    hooks: Iterable[BaseHooks] = (),
    at_once: int = 16,
    timeout: float = 600,
    fresh: bool = False,
    on_start: Callable[[int], object] | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> Report:
    """Run an agent on cases with the real model and no side effect, and score it.

    After an interruption or a spent budget, the same call with the same code goes on, and pays for nothing again.

    Args:
        agent: The agent.
        cases: A file of JSON Lines or CSV, or the cases themselves.
        scorers: Functions of the case and its trace, or of a conversation's list of traces. Each returns a number, a
            bool, or None if it has nothing to say. They may be async.
        variants: What to compare, by name. Each is set against the first.
        repeat: How many tries each case gets.
        min_score: It fails if a variant scores less.
        baseline: An earlier report, or the file of its JSON. It fails if a variant has dropped beyond noise.
        budget_usd: The most that all requests may cost. Each run has its own budget too.
        judge_model: The model that judges by a case's `rubric`. By default, the configured one.
        allow_io: Actions that may do I/O of their own.
        deps: What actions get as `ctx.deps`, in place of what `Agent(deps=...)` would open.
        hooks: Those that you give to `serve`. The agents' own run anyway.
        at_once: How many tries are under way at a time.
        timeout: The seconds after which a try is an error.
        fresh: Drop what an interrupted evaluation has left.
        on_start: Called with the number of tries, once the cases are checked.
        on_trial: Called with each try when it has ended.

    Raises:
        GoalwardError: An argument or a case is not valid. Nothing was spent.
    """
    export_dotenv()
    for name, number in (("repeat", repeat), ("at_once", at_once), ("timeout", timeout), ("budget", budget_usd)):
        if number is not None and not 0 < number < math.inf:
            raise GoalwardError(f"{name} must be above 0, not {number!r}.")
    settings, earlier = Settings.load(), _read_baseline(baseline)
    codec = configured_codec(settings)
    chosen = {
        name: (by_name([one.agent or agent]).popitem()[1], one.options)
        for name, one in (variants or {agent.name: Variant()}).items()
    }
    located = located_cases(Path(cases) if isinstance(cases, str | os.PathLike) else cases, agent)
    for own, options in chosen.values():
        await asyncio.to_thread(_check_all, located, own, plain_options(options))
    if earlier and not {case.id for _, case in located} & {c.id for one in earlier.variants for c in one.cases}:
        raise GoalwardError("Nothing was run. The baseline has none of these cases.")
    allowed = checked_actions(list(allow_io), {name: own for name, (own, _) in chosen.items()}, "allow I/O for")
    how = TrialSettings(_named(scorers), judge_model, allowed, deps, tuple(hooks), at_once, timeout, on_trial)
    what = [(name, own.name, outline_of(own), repr(plain_options(options))) for name, (own, options) in chosen.items()]
    results, only_cases = [], [case for _, case in located]
    if on_start:
        on_start(len(chosen) * len(located) * repeat)
    with eval_folder(settings.home, (what, settings.model, judge_model, allowed), budget_usd, fresh) as folder:
        async with private_connection(folder.path, settings) as connection:
            for position, (name, (own, options)) in enumerate(chosen.items()):
                tries = await VariantTrials(connection, folder, position, own, options, how).run_all(only_cases, repeat)
                done = [
                    CaseResult(id=str(c.id), where=at, trials=one) for (at, c), one in zip(located, tries, strict=True)
                ]
                results.append(VariantResult(name=name, cases=done))
    report = Report(variants=results, paid_usd=round(folder.paid_usd, 12), was_resumed=folder.is_resumed)
    report = _judged(report, min_score, earlier)
    try:
        await KeptReports(settings.home, codec).keep(agent.name, report)
    except OSError as error:  # The report has been paid for, and must reach the caller.
        logger.warning("The evaluation is not kept for the cockpit: %s", error)
    return report


def _check_all(located: Sequence[tuple[str, Case]], agent: AgentDefinition, options: Mapping[str, Any]) -> None:
    for at, case in located:
        check_case(at, case, agent, options_for(case, options))


def _named(scorers: Iterable[Scorer]) -> dict[str, Scorer]:
    named: dict[str, Scorer] = {}
    for scorer in scorers:
        if not callable(scorer):
            raise GoalwardError(f"A scorer is a function of the case and the trace, unlike {scorer!r:.80}.")
        name = getattr(scorer, "__name__", type(scorer).__name__)
        named[f"{name} {len(named) + 1}" if name in (*named, "expected", "calls", "rubric") else name] = scorer
    return named


def _read_baseline(baseline: Report | str | os.PathLike[str] | None) -> Report | None:
    if baseline is None or isinstance(baseline, Report):
        return baseline
    with contextlib.suppress(ValidationError):
        if (report := Report.model_validate_json(read_text(Path(baseline), 1024 * MIB))).variants:
            return report
    raise GoalwardError(f"{baseline} is no baseline. `goalward eval --json` writes one.")


def _judged(report: Report, min_score: float | None, baseline: Report | None) -> Report:
    """Return the report with its comparisons and failures."""
    first = report.variants[0]
    report.comparisons += filter(None, (compare(one, first, first.name) for one in report.variants[1:]))
    for variant in report.variants:
        name, score = variant.name, variant.score
        if variant.errors:
            report.failures.append(f"{name} has {count(variant.errors, 'error')}.")
        if min_score is not None and (score is None or score < min_score - 1e-9):
            report.failures.append(f"{name} scores less than {min_score:g}.")
        if baseline:
            old = next((one for one in baseline.variants if one.name == name), baseline.variants[0])
            report.comparisons += filter(None, [change := compare(variant, old, "the baseline")])
            if change is None or change.verdict == "worse":
                why = "is worse than the baseline" if change else "has no score to set against the baseline"
                report.failures.append(f"{name} {why}.")
    return report
