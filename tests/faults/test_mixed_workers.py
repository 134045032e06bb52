"""Workers with different code on one task queue: a rolling deploy, or two apps."""

import asyncio

from goalward import Client
from support.apps import HEAD, logged
from support.model_server import ModelServer
from support.waiting import attributes, failed_checks, history_of, replay, until

OLD = f"""{HEAD}
    @agent.action(supervision=Fail())
    async def work(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat(ask.name)).text)
"""


def new_code(private):
    model = f'OpenAIModel("llama", name="private", base_url="{private.url}", api_key="none")'
    declared = f'from goalward.models import OpenAIModel\n    agent = Agent("app", model={model})'
    return OLD.replace('agent = Agent("app")', declared).replace('name: str = ""', 'name: str = ""; added: int = 0')


async def test_new_model_and_new_field_reach_the_one_new_worker_among_old_ones(client, model, processes):
    with ModelServer() as private:
        private.always, model.always = "private", "public"
        processes.write(OLD, "old.py")
        await asyncio.gather(*(processes.worker("old.py") for _ in range(4)))
        await processes.worker(processes.write(new_code(private)))
        runs = [await client.start("app", {"name": "secret", "added": 1}) for _ in range(10)]
        runs += [await client.start("app", {"name": "secret"}, model="private") for _ in range(10)]
        outcomes = [await run.outcome() for run in runs]
    assert [(outcome.trace.result, failed_checks(outcome.trace)) for outcome in outcomes] == [
        ({"text": "private"}, [])
    ] * 20
    assert (len(private.requests), model.requests) == (20, [])
    offers = [attributes(await history_of(client, run), "activity_task_scheduled") for run in runs]
    assert 1 < max(sum(offer.activity_type.name == "model" for offer in one) for one in offers) <= 5
    await replay(client, *runs)

    refused = await (await client.start("app", {"nmae": "x"})).result()
    assert 'has no field "nmae"' in refused.reason


async def test_app_that_is_down_is_waited_for_and_an_unknown_agent_is_not(client, processes):
    source = f"""{HEAD}
    @agent.action
    async def work(ask: Ask) -> Report:
        log(ask.name)
        await told(ask.name)
        return Report(text=ask.name)
    """
    down = await processes.worker(processes.write(source))
    cut_off, cancelled = await client.start("app", {"name": "go"}), await client.start("app", {"name": "never"})
    await until(lambda: len(logged(processes)) == 2)
    await processes.worker(processes.write(source.replace('"app"', '"other"'), "other.py"))
    down.kill()
    (processes.folder / "go").touch()
    later = await client.start("app", {"name": "go"})

    misspelt = await (await client.start("othre", {})).outcome()
    assert 'Did you mean "other"?' in misspelt.reason
    assert len(attributes(await history_of(client, client.get_run(misspelt.run_id)), "timer_fired")) == 1

    async def has_waited_longer_than_for_missing_code(run):
        await asyncio.sleep(1)
        timers = attributes(await history_of(client, run), "timer_started")
        is_long = sum(timer.start_to_fire_timeout.ToMilliseconds() for timer in timers) > 12_000
        return is_long and (await run.trace()).delay == "waiting for another worker: no worker that is up serves app"

    for run in (cut_off, later):
        await until(lambda run=run: has_waited_longer_than_for_missing_code(run), 200)
    await cancelled.cancel()
    ended = await cancelled.outcome()
    assert (ended.status, failed_checks(ended.trace)) == ("cancelled", [])

    await processes.worker("app.py")
    for run in (cut_off, later):
        outcome = await run.outcome()
        assert (outcome.result, failed_checks(outcome.trace), len(outcome.trace.delays)) == ({"text": "go"}, [], 1)
    await replay(client, cut_off, later, cancelled)


async def test_new_code_is_waited_for_though_a_restarted_server_has_forgotten_it(own_server, model, processes, queue):
    server, model.always = own_server(), "private"
    client, new = await Client.connect(task_queue=queue), await processes.worker(processes.write(new_code(model)))
    await processes.worker(processes.write(OLD, "old.py"))
    await (await client.start("app", {"name": "x", "added": 1})).result()
    new.kill()
    server.kill()
    await asyncio.to_thread(server.start)
    run = await client.start("app", {"name": "x", "added": 1})

    async def has_waited_thrice():
        assert (await run.trace()).is_open
        return len(attributes(await history_of(client, run), "timer_fired")) >= 3

    await until(has_waited_thrice, 120)
    await processes.worker("app.py")
    assert (await run.outcome()).result == {"text": "private"}
