"""Runs today's code on recorded runs, and says where it first goes another way."""

from goalward.replay.replaying import replay
from goalward.replay.results import ReplayResult, RunOverview

__all__ = ["ReplayResult", "RunOverview", "replay"]
