"""Builds the object that a run returns."""

from collections.abc import Iterable
from typing import Any

from goalward.protocol.result import Ending, Result, StepSummary
from goalward.protocol.usage import Usage


def build_result(
    *,
    agent: str,
    status: Ending,
    reason: str | None,
    goal: str | None,
    steps: Iterable[tuple[str, str, str | None]],
    usage: Usage,
    output: tuple[str | None, Any] = (None, None),
) -> Result:
    """Return a run's result, from each step's action, status and error, and the goal message's type and data.

    A step that neither completed nor was undone counts as failed.
    """
    summaries = tuple(
        StepSummary(
            action=action,
            status="completed" if state == "completed" else "undone" if state == "undone" else "failed",
            error=error,
        )
        for action, state, error in steps
    )
    kind, data = output
    return Result(
        status=status,
        agent=agent,
        goal=goal,
        result=data,
        result_type=kind,
        reason=reason,
        steps=summaries,
        usage=usage,
    )
