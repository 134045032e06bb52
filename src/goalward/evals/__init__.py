"""Scores an agent on cases, with no side effect, and says whether a change has made it better or worse."""

from goalward.evals.archived_cases import cases_from_runs
from goalward.evals.case import Case, ExpectedCall, RecordedResult
from goalward.evals.eval_report import CaseResult, Comparison, Report, Trial, VariantResult
from goalward.evals.evaluating import Variant, evaluate

__all__ = [
    "Case",
    "CaseResult",
    "Comparison",
    "ExpectedCall",
    "RecordedResult",
    "Report",
    "Trial",
    "Variant",
    "VariantResult",
    "cases_from_runs",
    "evaluate",
]
