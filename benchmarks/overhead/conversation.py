"""What a conversation costs: a turn beside a plain run, a late turn beside an early one, and the delay of live text."""

import argparse
import asyncio
import os
import secrets
import statistics
import time
from collections.abc import Awaitable
from pathlib import Path

import temporalio.client
from instant_model import InstantModel
from run import Contestant, own_server, worker_environment

from goalward import Client, Conversation, Run
from goalward.events import TextDelta

MESSAGE = {"prompt": "turns=1 size=0"}
AROUND = 5
"""A turn's figure is the median of the turns this near to it."""


async def timed(starting: Awaitable[Run], calls: int = 1) -> tuple[float, Run]:
    began = time.perf_counter()
    run = await starting
    ended = await run.result()
    if ended.result != {"text": f"done {calls - 1}"}:
        raise SystemExit(f"A wrong result: {ended}")
    return (time.perf_counter() - began) * 1000, run


def verdict(what: str, value: float, target: float, unit: str = "×") -> None:
    print(f"{what}: {value:.2f}{unit}, target {target}: {'met' if value <= target else 'MISSED'}")


async def turn_beside_plain_run(client: Client, calls: int) -> None:
    """Time second turns, which also check and load the turn before."""
    plain, turns, message = [], [], {"prompt": f"turns={calls} size=64"}
    for _ in range(30):
        chat = client.conversation("chat", secrets.token_hex(4))
        await timed(chat.send(MESSAGE))
        await asyncio.sleep(0.1)
        plain.append((await timed(client.start("chat", message), calls))[0])
        await asyncio.sleep(0.1)
        turns.append((await timed(chat.send(message), calls))[0])
        await asyncio.sleep(0.1)
    turn, run = statistics.median(turns), statistics.median(plain)
    verdict(f"With {calls} model call(s), a turn, {turn:.0f} ms, beside a plain run, {run:.0f} ms", turn / run, 1.5)


async def late_beside_early(
    client: Client, temporal: temporalio.client.Client, long: Conversation, **options: int
) -> None:
    """Alternate the turns around the tenth of a new conversation with the next ones of a long one."""
    new = client.conversation("chat", secrets.token_hex(4))
    for _ in range(10 - AROUND):
        await timed(new.send(MESSAGE, **options))
    times: dict[Conversation, list[float]] = {new: [], long: []}
    sizes: dict[Conversation, list[tuple[int, int]]] = {new: [], long: []}
    for chat in [new, long] * (2 * AROUND + 1):
        took, run = await timed(chat.send(MESSAGE, **options))
        times[chat].append(took)
        await asyncio.sleep(0.1)
        histories = [await temporal.get_workflow_handle(id).fetch_history() for id in (run.id, chat.workflow_id)]
        events = [event for history in histories for event in history.events]
        sizes[chat].append((len(events), sum(event.ByteSize() for event in events)))
    early, late = (statistics.median(times[chat]) for chat in (new, long))
    verdict(f"  Time, {late:.0f} ms beside {early:.0f} ms", late / early, 1.2)
    (early_events, early_bytes), (late_events, late_bytes) = (statistics.median_low(sizes[c]) for c in (new, long))
    history = f"{late_events} events of {late_bytes:,} bytes beside {early_events} of {early_bytes:,}"
    verdict(f"  History, {history}", late_events / early_events, 1)


async def delay_of_text(client: Client, model: InstantModel) -> None:
    delays = []
    for _ in range(3):
        model.words_sent.clear()
        run = await client.conversation("chat", secrets.token_hex(4)).send({"prompt": "turns=1 seconds=5 words=200"})
        arrived = [
            time.monotonic()
            async for event in run.events(text=True)
            if isinstance(event, TextDelta)
            for _ in range(event.text.count("word "))
        ]
        delays += [(got - sent) * 1000 for sent, got in zip(model.words_sent, arrived, strict=True)]
    spread = f"median {statistics.median(delays):.0f} ms, most {max(delays):.0f} ms, 99th percentile"
    verdict(f"Delay of {len(delays)} words, {spread}", statistics.quantiles(delays, n=100)[-1], 150, " ms")


async def measure(turns: int, folder: Path, address: str) -> None:
    model = InstantModel()
    environment = worker_environment(address, await model.start())
    environment["GOALWARD_DATABASE_URL"] = f"sqlite:///{folder / 'store.db'}"
    os.environ.clear()
    os.environ.update(environment)
    temporal, client = await temporalio.client.Client.connect(address), await Client.connect(task_queue="goalward")
    worker = Contestant("goalward", temporal, environment, folder)
    try:
        long = client.conversation("chat", secrets.token_hex(4))
        for _ in range(10):
            await timed(long.send(MESSAGE))
        await turn_beside_plain_run(client, 1)
        await turn_beside_plain_run(client, 3)
        await delay_of_text(client, model)
        for _ in range(10, turns - AROUND):
            await timed(long.send(MESSAGE))
        print(f"Turn {turns:,} beside turn 10. The model is sent every message:")
        await late_beside_early(client, temporal, long)
        print("The same, with old turns summarised past 1,000 tokens:")
        await timed(long.send(MESSAGE, max_history_tokens=1000))
        await late_beside_early(client, temporal, long, max_history_tokens=1000)
    finally:
        worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    turns = parser.parse_args().turns
    with own_server() as (folder, address):
        asyncio.run(measure(turns, folder, address))


if __name__ == "__main__":
    main()
