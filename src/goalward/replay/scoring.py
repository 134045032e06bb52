"""Calls a user's scorer, for a live replay or an evaluation."""

import asyncio
import inspect
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from goalward.core.errors import GoalwardError
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line


async def score_by(function: Callable[..., Any], name: str, *arguments: Any) -> float | None:
    """Return what a user's function, plain or async, gives. Raises GoalwardError unless that is a number or None."""
    try:
        score = await asyncio.to_thread(function, *arguments)
        score = await score if inspect.isawaitable(score) else score
        if not (score is None or (isinstance(score, Real) and math.isfinite(score))):
            raise ValueError(f"it must return a number, not {score!r:.80}")
    except Exception as error:
        raise GoalwardError(f"{name} failed: {one_line(scrub(repr(error)), 500)}") from None
    return None if score is None else float(score)
