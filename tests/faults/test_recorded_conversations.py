"""Real support conversations are played with their recorded replies and tool results, while workers are killed."""

import asyncio
import random
import time
from collections import Counter

from support.airline import APP, MARKS, THE_END, read_conversations, send_all, set_up
from support.waiting import failed_checks

pytestmark = MARKS


async def test_each_request_holds_the_recording_so_far_and_none_is_sent_again(client, model, processes, size, request):
    recordings = [one["messages"] for one in read_conversations()][: size(4, 100)]
    player = set_up(model, recordings)
    chance, at_once, kills = random.Random(request.config.getoption("--seed")), asyncio.Semaphore(10), []
    workers = [await processes.worker(processes.write(APP)) for _ in range(2)]

    async def play(user):
        chat, recorded = client.conversation("airline", f"{client.task_queue}-{user}"), recordings[user]
        async with at_once:
            traces = await send_all(chat, recorded, user)
        assert [(trace.reason, failed_checks(trace)) for trace in traces] == [(None, [])] * len(traces)
        assert [m.text for m in await chat.messages()] == [m["content"] or "" for m in (*recorded[1:], THE_END)]
        return traces

    playing = asyncio.gather(*map(play, range(len(recordings))))
    next_kill = 0
    while not playing.done():
        next_kill += chance.randint(*size((25, 45), (120, 220)))
        while len(player.requests) < next_kill and not playing.done():
            await asyncio.sleep(0.01)
        workers.pop(chance.randrange(2)).kill()
        kills.append(time.monotonic())
        workers.append(await processes.worker("app.py"))
    traces = [trace for one in await playing for trace in one]

    sent = Counter((user, position) for user, position, _ in player.requests)
    assert player.wrong == [] and len(kills) >= 2
    calls = [call for trace in traces for step in trace.steps for call in step.calls]
    assert len(calls) == len(sent), "each call is recorded once"
    # Only a call whose attempt a kill cut off, before it was recorded, may have been sent again.
    again = sum(sent.values()) - len(sent)
    assert again <= sum(call.tries.count - 1 for call in calls)
    repeated = [(key, at) for *key, at in player.requests if sent[tuple(key)] > 1]
    first_times = {tuple(key): at for key, at in reversed(repeated)}
    assert all(any(abs(kill - at) < 5 for kill in kills) for at in first_times.values())
    kinds = Counter(call.type for call in calls)
    print(f"\n{len(recordings)} conversations, {len(traces)} turns, {dict(kinds)}, {len(kills)} kills; {again} cut off")
