"""Which actions of a plan start, with no server."""

import pytest

from goalward import Agent
from goalward.records.failure import FailureError
from goalward.workflows.run.scheduler import actions_to_start
from support.messages import Ask, Notes, Report

agent = Agent("scheduled")
agent.action(name="read", inputs=[Ask], output=Notes)(lambda ask: Notes())
agent.action(name="write", inputs=[Notes], output=Report)(lambda notes: Report())
agent.goal("done", Report)
TASK = agent.blueprint().task(None)


@pytest.mark.parametrize(("under_way", "starts"), [([], ["read"]), (["read"], [])])
def test_one_action_runs_at_a_time(under_way, starts):
    actions = actions_to_start(TASK.domain, TASK.beliefs, ["read", "write"], under_way)
    assert [action.name for action in actions] == starts


def test_action_that_cannot_run_is_refused_with_those_that_can():
    with pytest.raises(FailureError, match="chose write, which cannot run now; these can: read"):
        actions_to_start(TASK.domain, TASK.beliefs, ["write"], [])
