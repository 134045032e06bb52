"""What `untrusted_flows`, `check` and `assert_guarded` say of an agent's definition."""

import pytest
from pydantic import BaseModel

from goalward import Agent, Context, McpServer, handoff, tool
from goalward.analysis import check, untrusted_flows
from goalward.testing import assert_guarded
from support.messages import Ask, Notes, Report


class Order(BaseModel):
    payee: str = ""


@tool(untrusted=True)
def inbox() -> str: ...


@tool(side_effect=True, safe_if=[lambda payee: payee == "Acme"])
def transfer(payee: str) -> str: ...


@tool(outbound=True, safe_if=[lambda: True])
def visit(url: str) -> str: ...


def planned(reading=None, paying=None, *, takes=Order, **options):
    agent = Agent("planned", **options)
    agent.action(name="read", inputs=[Ask], output=Notes, establishes=["seen"], **reading or {})(lambda ask: None)
    agent.action(name="parse", inputs=[Notes], output=Order)(lambda notes: None)
    agent.action(name="pay", inputs=[takes], output=Report, side_effect=True, **paying or {})(lambda order: None)
    agent.goal("done", Report)
    return agent


def is_known(order: Order) -> bool: ...


READS = {"untrusted": True}


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (lambda: planned(), []),
        (lambda: planned(READS), [("the action read", ("parse",), "approval")]),
        (lambda: planned(untrusted_input=True), [("the input of planned", ("read", "parse"), "approval")]),
        (lambda: planned(READS, on_untrusted="refuse"), [("the action read", ("parse",), "refusal")]),
        (lambda: planned(READS, {"safe_if": [is_known]}), [("the action read", ("parse",), "safe_if")]),
        (lambda: planned(READS, takes=Ask), []),
        (lambda: planned(READS, {"requires": ["seen"]}, takes=Ask), [("the action read", (), "nothing")]),
        (lambda: planned(READS, {"requires": [is_known]}, takes=Ask), [("the action read", ("parse",), "nothing")]),
        (
            lambda: planned(READS, {"requires": ["seen"], "approval": True}, takes=Ask),
            [("the action read", (), "approval")],
        ),
        (lambda: planned(None, READS), [("the action pay", (), "nothing")]),
    ],
)
def test_each_way_between_planned_steps_has_its_guard(agent, expected):
    report = untrusted_flows(agent())
    assert [(flow.source, flow.through, flow.guard) for flow in report.flows] == expected
    assert report.proved == all(guard != "nothing" for *_, guard in expected)


def test_a_declared_agent_is_followed_through_hand_offs_and_sub_agents_both_ways():
    reader = Agent("flows-reader", system="", tools=[inbox])
    payer = Agent("flows-payer", system="", tools=[transfer, handoff("flows-front")])
    browser = Agent("flows-browser", system="", tools=[visit])
    front = Agent("flows-front", system="", tools=[reader.as_tool(), handoff(payer), browser.as_tool()])
    assert sorted(str(untrusted_flows(front)).splitlines()) == [
        "the tool inbox → flows-reader → flows-front → flows-browser → visit: "
        "nothing guards it: its safe_if looks at no argument",
        "the tool inbox → flows-reader → flows-front → transfer: a person must approve it, unless <lambda> holds",
    ]
    assert not check(front).passes(strict=True)
    with pytest.raises(AssertionError, match="visit: nothing guards it"):
        assert_guarded(front)
    assert_guarded(browser)


def test_an_mcp_server_is_a_source_unless_it_is_trusted():
    for trusted, effects in ((False, ["send of crm-False", "any other tool of crm-False that may write"]), (True, [])):
        server = McpServer(f"crm-{trusted}", command=["never-run"], side_effects=["send"], trusted=trusted)
        assert [flow.effect for flow in untrusted_flows(Agent("crm", system="", tools=[server])).flows] == effects


def test_only_the_run_can_tell_of_code_that_chooses_its_calls():
    agent = Agent("chooses")

    @agent.action
    async def triage(ask: Ask, ctx: Context) -> Order:
        await ctx.llm.chat("Go", tools=[inbox, transfer])

    @agent.action(side_effect=True)
    def pay(order: Order) -> Report: ...

    agent.goal("done", Report)
    found = [
        (one.kind, one.subject) for one in check(agent).findings if one.kind in ("guarded_flow", "only_at_run_time")
    ]
    assert found == [("guarded_flow", "pay"), ("only_at_run_time", "triage")]
    with pytest.raises(AssertionError, match="triage chooses its calls in its own code, so only the run can tell"):
        assert_guarded(agent)
    assert_guarded(agent, at_run_time=["triage"])
