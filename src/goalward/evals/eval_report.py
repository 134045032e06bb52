"""What an evaluation has found. As JSON it is a baseline, and so a stored format: only add to it."""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist, fmean

from pydantic import BaseModel, Field, computed_field

from goalward.observe.trace import Trace

_Z = NormalDist().inv_cdf(0.975)


class Trial(BaseModel):
    """One try at a case."""

    scores: dict[str, float] = Field(default_factory=dict)
    """By the scorer's name."""
    error: str | None = None
    """Why it could not be run or scored. It then has no score."""
    remark: str | None = None
    """Why a run has not completed, or else what is wrong with its calls, or else the judge's reason."""
    cost_usd: float | None = None
    """What the agent's runs cost, or None if a price is unknown."""
    seconds: float = 0
    runs: list[str] = Field(default_factory=list)
    """The id of its run, or of each turn's."""
    traces: list[Trace] = Field(default_factory=list, exclude=True)
    """Their traces, which JSON leaves out."""


class CaseResult(BaseModel):
    """The tries at one case."""

    id: str
    where: str
    """Its file and line, or its position."""
    trials: list[Trial]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float | None:
        """The mean over its scorers, and then over its tries. None if none has a score."""
        return _mean(_mean(trial.scores.values()) for trial in self.trials)


class VariantResult(BaseModel):
    """How one variant has done."""

    name: str
    cases: list[CaseResult]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float | None:
        """The mean over the cases that have a score."""
        return _mean(case.score for case in self.cases)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def errors(self) -> int:
        """How many tries could not be run or scored."""
        return sum(trial.error is not None for case in self.cases for trial in case.trials)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_usd(self) -> float | None:
        """The mean cost of a try, or None if a price is unknown."""
        costs = [trial.cost_usd for case in self.cases for trial in case.trials if trial.error is None]
        return None if None in costs else _mean(costs)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds(self) -> float | None:
        """The mean time of a try."""
        return _mean(trial.seconds for case in self.cases for trial in case.trials if trial.error is None)


class Comparison(BaseModel):
    """A variant against the first one or a baseline, over the cases that have a score in both."""

    variant: str
    against: str
    cases: int
    difference: float
    low: float
    """With `high`, the difference's 95% confidence interval."""
    high: float
    worse: list[str]
    """The ids of the cases whose score is lower, the largest drop first."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        """One of "worse", "better" and "within noise"."""
        return "worse" if self.high < 0 else "better" if self.low > 0 else "within noise"


class Report(BaseModel):
    """The result of `evaluate`."""

    goalward_evaluation: int = 1
    """The format's number."""
    variants: list[VariantResult]
    comparisons: list[Comparison] = Field(default_factory=list)
    paid_usd: float = 0
    """All that it has cost, with the judge and with what was paid before an interruption."""
    was_resumed: bool = False
    failures: list[str] = Field(default_factory=list)
    """Why it does not pass: errors, a score below the minimum, or a drop from the baseline."""


def compare(new: VariantResult, old: VariantResult, against: str) -> Comparison | None:
    """Return None if no case has a score in both."""
    before, after = _scores(old), _scores(new)
    changes = {id: score - before[id] for id, score in after.items() if id in before}
    if not changes:
        return None
    low, high = interval(list(changes.values()))
    worse = sorted((id for id, change in changes.items() if change < 0), key=changes.__getitem__)
    mean = fmean(changes.values())
    return Comparison(
        variant=new.name, against=against, cases=len(changes), difference=mean, low=low, high=high, worse=worse
    )


def interval(changes: list[float]) -> tuple[float, float]:
    """Return the 95% interval of the mean of paired differences.

    As in Agresti and Min's for paired proportions, two made-up cases count too: half a one each for the largest change
    up and down, and one for none. Without those, two cases that both got worse would be a sure drop.
    """
    size = len(changes) + 2
    mean = sum(changes) / size
    variance = (sum(change**2 for change in changes) + (max(map(abs, changes)) or 1) ** 2) / size - mean**2
    widened = _Z + (_Z**3 + _Z) / (4 * (size - 1))  # Close to Student's t, which matters for few cases.
    margin = widened * math.sqrt(max(0, variance) / size)
    return mean - margin, mean + margin


def _scores(variant: VariantResult) -> Mapping[str, float]:
    return {case.id: score for case in variant.cases if (score := case.score) is not None}


def _mean(values: Iterable[float | None]) -> float | None:
    return fmean(known) if (known := [value for value in values if value is not None]) else None
