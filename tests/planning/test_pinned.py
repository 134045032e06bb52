"""Runs in flight replay their searches. If this fails, read docs/upgrades.md before you change the hash."""

from goalward.planning import PLANNER_VERSION, plan_in_slices
from goalward.records.base import digest

from .agents import cover
from .cases import random_rewriting_task, random_task, wide_agent

PINNED = {1: "c799ff32b21a99b6253e89eab1fefefd"}


def search(case):
    slices, pauses = plan_in_slices(case), 0
    while True:
        try:
            next(slices)
        except StopIteration as end:
            return end.value.status, end.value.steps, end.value.outputs, pauses
        pauses += 1


def test_plans_and_pauses_are_those_of_this_planner_version():
    cases = [make(seed) for make in (random_task, random_rewriting_task) for seed in range(150)]
    cases += [wide_agent(), wide_agent(polish=True), cover()]
    assert digest([search(case) for case in cases]) == PINNED[PLANNER_VERSION]
