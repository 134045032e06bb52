"""Runs today's code on recorded runs, and says where it first goes another way."""

from goalward.replay.replay_report import ReplayResult, RunOverview
from goalward.replay.replaying import replay

__all__ = ["ReplayResult", "RunOverview", "replay"]
