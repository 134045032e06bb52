"""Runs in flight replay their searches. If this fails, read CONTRIBUTING.md before you change the hash."""

from goalward.planning import PLANNER_VERSION
from goalward.protocol.record import digest

from .agents import cover
from .cases import in_slices, random_rewriting_task, random_task, wide_agent

PINNED = {1: "c799ff32b21a99b6253e89eab1fefefd"}


def test_plans_and_pauses_are_those_of_this_planner_version():
    cases = [make(seed) for make in (random_task, random_rewriting_task) for seed in range(150)]
    cases += [wide_agent(), wide_agent(polish=True), cover()]
    searches = [(plan.status, plan.steps, plan.outputs, pauses) for plan, pauses in map(in_slices, cases)]
    assert digest(searches) == PINNED[PLANNER_VERSION]
