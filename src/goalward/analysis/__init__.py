"""Answers questions about an agent from its definition alone. It runs no action, and needs no server or model."""

from goalward.analysis.findings import Finding, Report, check
from goalward.analysis.flow_search import untrusted_flows
from goalward.analysis.flows import Flow, FlowReport
from goalward.analysis.plans import Outlook, WhyNot, plan_for, why_not
from goalward.analysis.proofs import Proof, Undecided, route_without
from goalward.planning.routes import Route

__all__ = [
    "Finding",
    "Flow",
    "FlowReport",
    "Outlook",
    "Proof",
    "Report",
    "Route",
    "Undecided",
    "WhyNot",
    "check",
    "plan_for",
    "route_without",
    "untrusted_flows",
    "why_not",
]
