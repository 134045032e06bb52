"""Answers about an agent from its definition alone. Nothing here runs an action, or needs a server or a model."""

from goalward.analysis.findings import Finding, Report, check
from goalward.analysis.plans import Outlook, WhyNot, plan_for, why_not
from goalward.analysis.proofs import Proof, Undecided, route_without
from goalward.planning.routes import Route

__all__ = [
    "Finding",
    "Outlook",
    "Proof",
    "Report",
    "Route",
    "Undecided",
    "WhyNot",
    "check",
    "plan_for",
    "route_without",
    "why_not",
]
