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
