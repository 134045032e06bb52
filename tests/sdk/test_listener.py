"""Extern functions, which `_sdk/listener.py` relies on."""

from temporalio import workflow
from temporalio.worker import Replayer, Worker

from goalward._sdk.listener import ProvideListener, tell_listener


@workflow.defn(sandboxed=False)
class Teller:
    @workflow.run
    async def run(self):
        tell_listener("hello")


async def test_each_worker_hears_its_own_runs_and_no_replay(client, queue):
    temporal, heard = client.connection.temporal, {"a": [], "b": [], "replay": []}

    def options(name):
        return {"workflows": [Teller], "interceptors": [ProvideListener(lambda *told: heard[name].append(told))]}

    async with Worker(temporal, task_queue=queue, **options("a")), Worker(temporal, task_queue="b", **options("b")):
        run = await temporal.start_workflow(Teller.run, id=queue, task_queue=queue)
        await run.result()
    await Replayer(**options("replay")).replay_workflow(await run.fetch_history())
    assert heard == {"a": [("hello", run.result_run_id)], "b": [], "replay": []}
