"""Each check passes on a real trace, and fails on that trace with one thing broken."""

import json

import pytest

from goalward import Agent, Context, Trace, tool
from goalward.observe.checks import run_checks
from goalward.testing import ScriptedModel, call
from goalward.testing.runner import AgentRunner
from support.messages import Ask, Notes, Report


@tool
def look() -> str:
    return "seen"


@pytest.fixture(scope="module")
def recorded(goalward_server, tmp_path_factory):
    agent = Agent("checked")

    @agent.action
    async def think(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.llm.chat("go", tools=[look])).text)

    agent.action(name="write", inputs=[Notes], output=Report)(lambda notes: Report())
    agent.goal("done", Report)
    run_agent = AgentRunner(goalward_server, tmp_path_factory.mktemp("home"))
    return run_agent(agent, Ask(), model=ScriptedModel(call(look), "ok")).trace.model_dump_json()


def calls(trace):
    return trace["steps"][0]["calls"]


BREAKS = [
    ("steps_are_in_order", lambda t: t["steps"].reverse()),
    ("times_run_forwards", lambda t: t["events"][3].update(at="2000-01-01T00:00:00Z")),
    ("tool_calls_have_one_result", lambda t: calls(t).pop(1)),
    ("tool_calls_have_one_result", lambda t: calls(t).append(calls(t)[1])),
    ("tool_calls_have_one_result", lambda t: calls(t)[1].update(id="")),
    ("one_terminal_event_last", lambda t: t["events"].append(t["events"][-1])),
    ("one_terminal_event_last", lambda t: t["events"].append({**t["events"][-1], "type": "planned"})),
    ("outcome_matches_terminal_event", lambda t: t.update(status="failed")),
    ("counts_match_events", lambda t: t["declared"].update(model_calls=3)),
    ("counts_match_events", lambda t: t.update(events=[e for e in t["events"] if e["type"] != "tool_called"])),
]


def test_sound_trace_passes_all_six_and_says_what_that_means(recorded):
    trace = Trace.model_validate_json(recorded)
    assert [(check.name, check.passed) for check in trace.checks] == [(name, True) for name in dict(BREAKS)]
    assert "the record, not the answer" in trace.checks_note


@pytest.mark.parametrize(("name", "damage"), BREAKS)
def test_damage_fails_its_check_alone(recorded, name, damage):
    damage(trace := json.loads(recorded))
    assert [check.name for check in run_checks(Trace.model_validate(trace)) if not check.passed] == [name]


def test_where_steps_overlap_each_must_start_once_and_after_those_that_made_its_inputs(recorded):
    def is_in_order(change):
        trace = json.loads(recorded) | {"max_parallel": 2}
        change(trace["events"], next(n for n, e in enumerate(trace["events"]) if e["type"] == "action_completed"))
        return run_checks(Trace.model_validate(trace))[0].passed

    assert is_in_order(lambda events, completed: None)
    assert not is_in_order(lambda events, completed: events.insert(completed + 1, events.pop(completed)))
    assert not is_in_order(lambda events, completed: events.insert(completed + 1, events[completed + 1]))
