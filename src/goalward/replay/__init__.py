"""Runs today's code on recorded runs, and says where it first goes another way."""

from goalward.replay.replaying import replay
from goalward.replay.results import Replayed, RunFigures

__all__ = ["Replayed", "RunFigures", "replay"]
