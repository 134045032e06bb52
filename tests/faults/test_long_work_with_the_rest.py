"""One run with every feature of long work, under a kill, a reset, a replay and an erasure."""

import json

import pytest

from support.long_work import is_for_summary
from support.model_server import Hold, tool_call
from support.searches import in_files, in_rows
from support.waiting import failed_checks, reset, until
from support.waiting import replay as replay_history

APP = """
    from goalward import Agent, Context, handoff, tool
    @tool(side_effect=True)
    def pay(amount: int) -> str:
        "Pay."
        with open("paid", "a") as log: log.write(f"{amount} ")
        return "Paid."
    @tool
    async def settle(ctx: Context) -> str:
        "Settle the bill."
        return await ctx.call(pay, amount=5) + (await ctx.llm.chat("Thank them")).text
    @tool
    def ledger(part: int) -> str:
        "A part of the ledger."
        return f"Zebedee {part} " * (3000 if part == 0 else 45)
    bills = Agent("NAME-bills", system="Bills.", tools=[settle, ledger])
    agent = Agent("NAME", system="Front.", tools=[handoff(bills)], max_history_tokens=1500)
"""


@pytest.fixture
async def worked(client, processes, model, queue):
    """The run, once it has ended. Its worker was killed inside a tool, and it was steered meanwhile."""
    calls = [f"transfer_to_{queue}-bills", "settle"]
    script = [[tool_call(name)] for name in calls] + [[tool_call("ledger", part=n)] for n in range(12)] + ["Done."]
    inner = [held := Hold(), "Thanks."]

    def answer(request):
        if is_for_summary(request):
            return "Zebedee's bill is settled."
        return inner.pop(0) if "tools" not in request else script.pop(0) if len(script) > 1 else script[0]

    model.always = answer
    worker = await processes.worker(processes.write(APP.replace("NAME", queue)))
    run = await client.start(queue, "Go")
    await until(held.reached.is_set)
    worker.kill()
    await run.steer("Be quick, Zebedee")
    await processes.worker("app.py")
    outcome = await run.outcome()
    assert (outcome.result, failed_checks(outcome.trace)) == ({"text": "Done."}, [])
    assert any(one.summarised for one in outcome.trace.steps[0].compactions) and "Be quick" in str(model.requests[-1])
    yield run
    assert (processes.folder / "paid").read_text() == "5 "


async def test_a_replay_matches_and_asks_no_model(client, worked, model, processes, queue):
    await replay_history(client, worked)
    sent = len(model.requests)
    done = await processes.goalward("replay", worked.id, "--app", "app.py")
    assert (done.returncode, len(model.requests)) == (0, sent), done.stdout + done.stderr
    processes.write(APP.replace("NAME", queue).replace('"Bills."', '"Other words."'))
    done = await processes.goalward("replay", worked.id, "--app", "app.py")
    assert done.returncode == 1 and "the prompt has changed" in done.stdout and "Other words." in done.stdout


async def test_a_reset_keeps_its_steering_and_pays_nothing_again(client, worked, model, processes):
    outcome = await (await reset(processes, client, worked, before="ledger")).outcome()
    assert (outcome.result, failed_checks(outcome.trace)) == ({"text": "Done."}, [])
    assert json.dumps(model.requests[-1]).count("Be quick") == 1


async def test_an_erasure_leaves_no_stored_result_or_summary(client, worked):
    await until(lambda: client.connection.archive.has(worked.id))
    assert b"Zebedee" in await in_rows(client)
    await client.erase(worked.id, rewrite=True)
    assert b"Zebedee" not in await in_rows(client) + await in_files(client)
