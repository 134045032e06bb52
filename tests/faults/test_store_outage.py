"""A store that is down delays large values, says so, and makes no action run again."""

import os
from urllib.parse import urlsplit

import pytest

from goalward import Client
from support.apps import HEAD, logged
from support.link import Link
from support.waiting import until

APP = f"""{HEAD}
    @agent.action(side_effect=True)
    def pay(ask: Ask) -> Report:
        log("pay")
        return Report(text="x" * 400_000)
"""


@pytest.mark.parametrize("size_of_input", [0, 400_000])
async def test_run_waits_for_the_store_and_says_so(
    temporal, postgres_url, processes, queue, monkeypatch, size_of_input
):
    monkeypatch.setenv("GOALWARD_DATABASE_URL", postgres_url)
    client, port = await Client.connect(task_queue=queue), urlsplit(postgres_url).port
    with Link(port) as link:
        link.cut()
        through_link = {**os.environ, "GOALWARD_DATABASE_URL": postgres_url.replace(str(port), str(link.port), 1)}
        await processes.worker(processes.write(APP), env=through_link)
        processes.write(f'{{"name": "{"x" * size_of_input}"}}', "input.json")
        args = ["--task-queue", queue, "--type", "app", "--workflow-id", queue, "--input-file", "input.json"]
        assert (await processes.temporal("workflow", "start", *args)).returncode == 0
        following = processes.start("trace", queue, "--follow")
        await following.says("Waiting for the store")
        link.mend()
        outcome = await client.get_run(queue).outcome()
        await until(lambda: following.poll() is not None)
    assert (len(outcome.result["text"]), logged(processes), outcome.trace.steps[0].attempts) == (400_000, ["pay"], 1)
    client.connection.store.close()


PAYS_IN_A_SUB_RUN = f"""{HEAD}
    payer = Agent("payer")
    payer.goal("paid", Report)

    @payer.action(side_effect=True)
    def pay(ask: Ask) -> Report:
        log("pay")
        return Report(text="paid")

    @agent.action
    def delegate(ask: Ask, ctx: Context) -> Report:
        return ctx.run(payer, ask)
"""


@pytest.mark.parametrize("app", [APP.replace("400_000", "1"), PAYS_IN_A_SUB_RUN], ids=["action", "sub-run"])
async def test_erased_id_that_starts_while_the_store_is_down_does_not_pay_again(
    temporal, postgres_url, processes, queue, monkeypatch, app
):
    monkeypatch.setenv("GOALWARD_DATABASE_URL", postgres_url)
    client, port = await Client.connect(task_queue=queue), urlsplit(postgres_url).port
    with Link(port) as link:
        through_link = {**os.environ, "GOALWARD_DATABASE_URL": postgres_url.replace(str(port), str(link.port), 1)}
        worker = await processes.worker(processes.write(app), env=through_link)
        await (await client.start("app", {}, id=queue)).result()
        await client.erase(queue)
        link.cut()

        assert (await (await client.start("app", {})).result()).status == "completed"  # Its id is new.
        for id in (queue, f"{queue}-other"):
            await client.connection.temporal.start_workflow("app", {}, id=id, task_queue=queue)
        await until(lambda: worker.output.count("pay waits for the store") == 2)
        assert logged(processes) == ["pay"] * 2
        link.mend()
        assert "was erased, and must not run again" in (await client.get_run(queue).result()).reason
        assert (await client.get_run(f"{queue}-other").result()).status == "completed"
    assert logged(processes) == ["pay"] * 3
    client.connection.store.close()
