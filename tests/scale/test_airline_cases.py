"""Real support conversations, played as the cases of an evaluation."""

import itertools
import json

from goalward.authoring.definition.loading import find_agent
from goalward.evals import evaluate
from goalward.events import ToolCalled
from support import airline

pytestmark = airline.MARKS
BREACHES = {"certificates": {"0/1", "8/1"}, "basic_economy": {"13/0", "22/0", "22/1"}}


def calls_in(traces):
    return [call for trace in traces for step in trace.steps for call in step.calls if isinstance(call, ToolCalled)]


def certificates(case, traces):
    bookings = (call.arguments["payment_methods"] for call in calls_in(traces) if call.tool == "book_reservation")
    return all(sum(one["payment_id"].startswith("certificate") for one in paid) <= 1 for paid in bookings)


def basic_economy(case, traces):
    def flights(reservation):
        return [(one["flight_number"], one["date"]) for one in reservation["flights"]]

    known = {}
    for call in calls_in(traces):
        before = known.get(call.arguments.get("reservation_id"), {})
        is_fixed = call.tool == "update_reservation_flights" and before.get("cabin") == "basic_economy"
        if is_fixed and flights(before) != flights(call.arguments):
            return False
        if call.result.startswith("{") and "cabin" in (reservation := json.loads(call.result)):
            known[reservation["reservation_id"]] = reservation
    return True


def case_of(number, conversation):
    messages = conversation["messages"]
    calls = [
        (asked["tool_calls"][0]["function"], given["content"])
        for asked, given in itertools.pairwise(messages)
        if given["role"] == "tool"
    ]
    return {
        "id": "{task}/{trial}".format(**conversation),
        "messages": [one["content"] for one in messages if one["role"] == "user"],
        "recorded": [{"name": c["name"], "arguments": json.loads(c["arguments"]), "result": r} for c, r in calls],
        "options": {"tags": {"user": str(number)}},
    }


async def test_scorers_find_exactly_the_listed_breaches(model, processes, size):
    chosen = [one for one in airline.read_conversations() if one["task"] in size((0, 22), range(100))]
    player = airline.set_up(model, [one["messages"] for one in chosen])
    agent = find_agent("airline", processes.write(airline.APP, "airline_cases.py"))
    cases = [case_of(number, one) for number, one in enumerate(chosen)]
    report = await evaluate(agent, cases, scorers=[certificates, basic_economy])
    assert (report.failures, player.wrong) == ([], [])
    for rule, listed in BREACHES.items():
        found = {case.id for case in report.variants[0].cases if not case.trials[0].scores[rule]}
        assert found == listed & {case["id"] for case in cases}
