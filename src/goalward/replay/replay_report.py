"""What a replay reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

from goalward.observe.trace import Trace


@dataclass(frozen=True)
class RunOverview:
    """How a run or its replay went.

    Attributes:
        status: "completed", "stuck", "failed" or "cancelled", or "stopped" for a replay that could not go on.
        reason: Why it did not complete.
        result: Its goal's message, as JSON data.
        cost_usd: What it cost. In a replay, recorded replies count at their recorded price.
        steps: Its actions, in order.
    """

    status: str
    reason: str | None
    result: Any
    cost_usd: float | None
    steps: tuple[str, ...]

    @classmethod
    def _of(cls, trace: Trace) -> "RunOverview":
        steps = tuple(step.action for step in trace.steps if not step.discarded)
        return cls(trace.status, trace.reason, trace.result, trace.usage.cost_usd, steps)


@dataclass(frozen=True)
class ReplayResult:
    """The verdict on one run. Its `str` is what `goalward replay` prints.

    Attributes:
        run: The run's id.
        verdict: "same", "different", or "error" if the run could not be replayed.
        step: The action at which it first differs, which may be a sub-agent's. None if only its ending does.
        difference: What differs, with a diff on further lines, or else the error.
        old: How the recorded run went.
        new: How the replay went.
        paid_usd: What a live replay's real requests to a model have cost, with what the tools that it ran
            have reported by `ctx.spend`.
        score: The number that `judge` returned for the two traces, if there is a judge.
        not_run: The actions that were stopped at I/O of their own and got their recorded outputs, each with that I/O.
    """

    run: str
    verdict: Literal["same", "different", "error"]
    step: str | None = None
    difference: str | None = None
    old: RunOverview | None = None
    new: RunOverview | None = None
    paid_usd: float = 0
    score: float | None = None
    not_run: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        where, what = f" at {self.step}" if self.step else "", f": {self.difference}" if self.difference else ""
        notes = (
            f"\n{action} does I/O of its own ({io}), so it got its recorded output. To run it: --allow-io {action}"
            for action, io in self.not_run.items()
        )
        return f"{self.run}: {self.verdict}{where}{what}{''.join(notes)}"
