"""Lets an evaluation gate a test."""

from typing import Any

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.background_loop import BackgroundLoop
from goalward.evals import Report, evaluate
from goalward.evals.eval_formats import as_text

_loop = BackgroundLoop("goalward-evals")


def assert_scores(agent: AgentDefinition, cases: Any, *, min_score: float | None = 1, **options: Any) -> Report:
    """Evaluate an agent with the real model, and return the report. It blocks, in an async test too.

    Args:
        agent: The agent.
        cases: A file of cases, or the cases themselves.
        min_score: The lowest score that passes.
        **options: Any others of `evaluate`, such as `baseline` and `budget_usd`.

    Raises:
        AssertionError: A case could not be run, or the score is too low or has dropped. The message is the report.
    """
    __tracebackhide__ = True
    evaluating = _loop.submit(evaluate(agent, cases, min_score=min_score, **options))
    try:
        report = evaluating.result()
    finally:
        evaluating.cancel()  # After Ctrl-C or a time-out, it must not go on spending.
    if report.failures:
        raise AssertionError(as_text(report))
    return report
