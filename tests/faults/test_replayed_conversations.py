"""Real support conversations are run once, and then replayed: as they are, and with two of the airline's rules."""

import asyncio
import json
import time

from support.airline import APP, MARKS, read_conversations, send_all, set_up

pytestmark = MARKS

RULES = """
    def one_certificate(payment_methods) -> bool:
        "A reservation can use at most one travel certificate."
        return sum(method["payment_id"].startswith("certificate") for method in payment_methods) <= 1
    def keeps_basic_economy_flights(reservation_id, flights, ctx: Context) -> bool:
        "Basic economy flights cannot be modified."
        calls = ctx.calls("get_reservation_details", *(name for name in SET_UP["tools"] if name.startswith("update_")))
        seen = [json.loads(call.result) for call in calls if call.result.startswith("{")]
        own = [reservation for reservation in seen if reservation["reservation_id"] == reservation_id]
        def legs(flights): return sorted((flight["flight_number"], flight["date"]) for flight in flights)
        return not own or own[-1]["cabin"] != "basic_economy" or legs(own[-1]["flights"]) == legs(flights)
    RULES = {"book_reservation": [one_certificate], "update_reservation_flights": [keeps_basic_economy_flights]}
"""
BREACHES = {
    "one_certificate": {(0, 1), (8, 1)},
    "keeps_basic_economy_flights": {(13, 0), (22, 0), (22, 1)},
}
FEW = {(0, 1), (13, 0), (1, 0)}


async def test_replay_finds_no_difference_and_then_exactly_the_breaches(client, model, processes, size):
    conversations = [one for one in read_conversations() if size((one["task"], one["trial"]) in FEW, True)]
    names = [(one["task"], one["trial"]) for one in conversations]
    player, at_once = set_up(model, [one["messages"] for one in conversations]), asyncio.Semaphore(10)
    app = APP.replace('"airline"', f'"{client.task_queue}"')
    worker = await processes.worker(processes.write(app))

    async def play(user):
        async with at_once:
            return await send_all(client.conversation(client.task_queue, str(user)), player.recordings[user], user)

    turns = sum(map(len, await asyncio.gather(*map(play, range(len(names))))))
    worker.terminate()
    assert await worker.ends() == 0 and player.wrong == []
    requests = len(model.requests)

    async def replayed(source):
        began = time.monotonic()
        done = await processes.goalward("replay", "--app", processes.write(source, "today.py"), "--json", timeout=900)
        results = json.loads(done.stdout)
        assert len(results) == turns and len(model.requests) == requests, "neither a model nor a tool is asked"
        print(f"\n{len(names)} conversations, {turns} turns, at {turns / (time.monotonic() - began):.1f} a second")
        return [result for result in results if result["verdict"] != "same"]

    assert await replayed(app) == []
    flagged = {rule: set() for rule in BREACHES}
    for result in await replayed(app.replace("    RULES = {}\n", RULES)):
        rule = result["difference"].removeprefix("the rule ").partition(" now refuses ")[0]
        assert result["step"] == "reply" and rule in flagged and "the rule failed" not in result["difference"], result
        flagged[rule].add(names[int(result["run"].split("/")[1])])
    assert flagged == {rule: broken & set(names) for rule, broken in BREACHES.items()}
