"""Long loops and their steering, while workers are killed. `make chaos` runs them at full size."""

import asyncio
import json
import re
import time
from collections import Counter
from random import Random

import pytest

from goalward import Client
from support.long_work import PageReader, windowed
from support.model_server import Hold, tool_call
from support.provider_servers import APIS, ChatServer
from support.waiting import executions, failed_checks, until

APP = """
    import random
    from goalward import Agent, tool
    @tool(side_effect=True, idempotent=True)
    def fetch(number: int) -> str:
        "Fetch a page."
        with open("fetched", "a") as log: log.write(f"{number} ")
        size = random.Random(number).randint(5_000, 200_000)
        return f"page-{number}. " + random.Random(number).randbytes(size // 2).hex()
    @tool
    def look() -> str:
        "Look."
        return "Seen."
    agent = Agent("reader", system="Read all.", tools=[fetch, look], max_turns=100_000, max_tool_calls=100_000)
"""

pytestmark = pytest.mark.timeout(1500)


async def read_under_kills(server, client, processes, pages, kills):
    reader = PageReader(pages)
    server.always, server.requests = windowed(server, 32_000, reader), _Forgetful()
    worker = await processes.worker(processes.write(APP))
    run = await client.start("reader", "Read", model=server.model)
    for page in sorted(Random(pages).sample(range(5, pages - 5), kills)):
        await until(lambda page=page: page in reader.asked, 600)
        worker.kill()
        worker = await processes.worker("app.py")
    outcome = await run.outcome()
    assert (outcome.result, server.refusals, failed_checks(outcome.trace)) == ({"text": "Done."}, [], [])
    fetched = Counter((processes.folder / "fetched").read_text().split())
    assert len(fetched) == pages and reader.repeats + fetched.total() - pages <= kills  # Only what a kill cut off.
    (step,) = outcome.trace.steps
    assert sum(call.type == "tool_called" for call in step.calls) == pages and step.compactions
    print(
        f"\n{server.model}: {pages} pages, {kills} kills, {reader.repeats} requests and {fetched.total() - pages} tool "
        f"calls sent again, {server.overflows} overflows, {len(step.compactions)} compactions, "
        f"{len(await executions(client, run))} executions"
    )


class _Forgetful(list):
    """Thousands of requests would fill the test's memory."""

    def append(self, request):
        super().append(None)


@pytest.fixture
def chat_server(monkeypatch):
    with ChatServer() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server


async def test_thousands_of_large_results_pass_a_small_window(client, processes, chat_server, size):
    await read_under_kills(chat_server, client, processes, size(60, 2000), size(1, 8))


@pytest.mark.parametrize("api", list(APIS))
async def test_so_they_do_at_each_api(client, provider, processes, size, api):
    await read_under_kills(provider(api), client, processes, size(30, 200), size(0, 2))


async def test_steering_from_several_clients_comes_once_and_in_order(client, processes, chat_server, size):
    each, senders, last = size(10, 125), "abcd", []

    def answer(request):
        last[:] = re.findall(r"steer-(\w)-(\d+)", json.dumps(request))
        time.sleep(0.1)
        return held if len(last) >= each * len(senders) else [tool_call("look")]

    async def send(sender):
        own, random = await Client.connect(task_queue=processes.queue), Random(sender)
        for number in range(each):
            await asyncio.sleep(random.uniform(0, 0.5))
            for _ in range(random.choice((1, 1, 2))):
                await own.get_run(run.id).steer(f"steer-{sender}-{number}", id=f"{sender}{number}")
        own.connection.store.close()

    held, chat_server.always, chat_server.requests = Hold(), answer, _Forgetful()
    worker = await processes.worker(processes.write(APP))
    run = await client.start("reader", "Go", model=chat_server.model, max_history_tokens=8000)
    sending = asyncio.gather(*map(send, senders))
    for _ in range(size(1, 3)):
        known = len(last)
        await until(lambda known=known: len(last) > known or held.reached.is_set())
        worker.kill()
        worker = await processes.worker("app.py")
    await sending
    await until(held.reached.is_set)
    began = time.monotonic()
    await run.stop()
    assert (await run.result()).status == "stopped"
    print(f"\n{len(last)} steering messages, and a stop in {time.monotonic() - began:.2f} s")
    assert [[int(n) for who, n in last if who == sender] for sender in senders] == [list(range(each))] * len(senders)
    trace = await run.trace()
    assert [one.text for one in trace.steering] == [f"steer-{who}-{n}" for who, n in last]
    assert (chat_server.refusals, failed_checks(trace)) == ([], [])
