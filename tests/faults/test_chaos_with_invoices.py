"""Many invoices wait at once on one worker, which is killed and comes back with new code."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from goalward import Client
from goalward.examples import invoice
from support.waiting import failed_checks, replay, until

SOURCE = Path(invoice.__file__).read_text()
FATES = ["on time", "twice", "late", "never"]
MAILS = {"late": ["Please", "Invoice"], "never": ["Please", "Invoice"]}


def app(first_wait, second_wait, reference):
    changes = {
        "timeout=DAY": f"timeout={first_wait}",
        "timeout=2 * DAY": f"timeout={second_wait}",
        "payment=payment.reference": f"payment={reference}",
        '"invoice"': '"many-invoices"',
    }
    source = SOURCE
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    return source


async def each(numbers, work):
    """Return `work(number)` for each number, with a few under way at once."""
    few = asyncio.Semaphore(8)

    async def one(number):
        async with few:
            return await work(number)

    return await asyncio.gather(*map(one, numbers))


@pytest.mark.timeout(1800)
async def test_each_invoice_ends_right(own_server, processes, queue, size):
    waiting, waits, began = size(20, 500), size((45, 25), (480, 60)), time.monotonic()
    fates = [FATES[number % 4] for number in range(waiting)] + ["early"] * (waiting // 4)
    own_server()
    client, runs = await Client.connect(task_queue=queue), {}

    async def start(number):
        runs[number] = await client.start("many-invoices", {"number": str(number), "amount": 250}, id=f"i-{number}")

    async def pay(number):
        await runs[number].send(invoice.Payment(reference=f"p-{number}", amount=250), id=f"hook-{number}")

    def having(*wanted):
        return [number for number, fate in enumerate(fates) if fate in wanted]

    await each(range(len(fates)), start)
    await each(having("early"), pay)
    old = await processes.worker(processes.write(app(*waits, "payment.reference")))

    async def all_wait():
        await asyncio.sleep(1)
        counted = client.connection.temporal.count_workflows
        is_waiting, is_done = "GoalwardState = 'waiting'", "ExecutionStatus = 'Completed'"
        return ((await counted(is_waiting)).count, (await counted(is_done)).count) == (waiting, len(having("early")))

    await until(all_wait, waits[0])
    peak = old.peak_mib
    old.kill()
    await each([*having("on time", "twice"), *having("twice")], pay)
    new = await processes.worker(processes.write(app(1, 1, "payment.reference.upper()"), "deployed.py"))

    unpaid = set(having("late"))
    while unpaid:  # Each pays once reminded.
        reminded = await until(lambda: unpaid & set(map(int, re.findall(r"Invoice (\d+) is still", new.output))), 600)
        await each(reminded, pay)
        unpaid.difference_update(reminded)
    outcomes = await each(range(len(fates)), lambda number: runs[number].outcome())
    await replay(client, *runs.values())

    mails = defaultdict(dict)
    for key, text in re.findall(r"mail (\w+): (.*?)\.(?=\n|mail|\d\d:)", old.output + new.output):
        mails[int(re.search(r"nvoice (\d+)", text)[1])][key] = text.split()[0]
    for number, (fate, outcome) in enumerate(zip(fates, outcomes, strict=True)):
        reference = {"never": None, "early": f"p-{number}"}.get(fate, f"P-{number}")
        assert outcome.result == {"payment": reference, "written_off": "0" if reference else "250"}, (number, fate)
        assert list(mails[number].values()) == MAILS.get(fate, ["Please"]) and failed_checks(outcome.trace) == []
        dropped = [bool(message.dropped) for message in outcome.trace.messages]
        assert dropped == {"never": [], "twice": [False, True]}.get(fate, [False]), (number, fate)
    client.connection.store.close()
    print(f"\n{waiting} invoices waited at once in {peak:.0f} MiB, across a kill and a deploy; all ended right")
    print(f"in {time.monotonic() - began:.0f} s: {dict(Counter(fates))}")
