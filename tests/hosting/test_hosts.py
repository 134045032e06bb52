"""`run_sync` inside the programs that people call it from: threads, web servers and notebooks."""

import asyncio
import os
import sys

import httpx2
import pytest
from jupyter_client.manager import start_new_async_kernel

from goalward.client.devserver.embedded import free_port
from support.waiting import listens, until

APP = """
    import os, time
    from flask import Flask
    from pydantic import BaseModel
    from goalward import Agent

    class Order(BaseModel):
        id: int

    class Receipt(BaseModel):
        text: str

    agent, web = Agent("web-shop"), Flask("shop")

    @agent.action(side_effect=True)
    def pay(order: Order) -> Receipt:
        with open("paid.txt", "a") as ledger:
            print(order.id, file=ledger)
        time.sleep(0.1 * (order.id % 5))
        return Receipt(text=f"{order.id} {os.environ['SHOP_KEY']}")

    agent.goal("paid", Receipt)

    @web.get("/<int:id>")
    def order(id):
        return agent.run_sync(Order(id=id)).result.text
"""
HOSTS = {
    "flask": ["flask", "--app", "app:web", "run", "--with-threads", "--port", "{port}"],
    "gunicorn": ["gunicorn", "app:web", "--workers", "2", "--threads", "3", "--bind", "127.0.0.1:{port}"],
}
HOSTS["gunicorn that loads before it forks"] = [*HOSTS["gunicorn"], "--preload"]


@pytest.mark.parametrize("host", HOSTS)
async def test_requests_at_once_pay_once_each(temporal, processes, tmp_path, host):
    processes.write(APP)
    processes.write("SHOP_KEY=from-dotenv", ".env")
    port = free_port()
    command = (part.format(port=port) for part in HOSTS[host])
    surroundings = os.environ | {"FLASK_SKIP_DOTENV": "1", "HOME": os.environ["HOME"], "XDG_RUNTIME_DIR": str(tmp_path)}
    server = processes.spawn(sys.executable, "-m", *command, env=surroundings)
    try:
        await until(lambda: listens(port), 60)
        async with httpx2.AsyncClient(timeout=90, trust_env=False) as http:
            replies = await asyncio.gather(*(http.get(f"http://127.0.0.1:{port}/{id}") for id in range(10)))
    finally:
        server.terminate()
        await server.ends()
    assert [reply.text for reply in replies] == [f"{id} from-dotenv" for id in range(10)], server.output
    assert sorted(map(int, (tmp_path / "paid.txt").read_text().split())) == list(range(10))


@pytest.mark.parametrize(("method", "told"), [("fork", "forked after its parent had used Goalward"), ("spawn", "1 k")])
async def test_child_of_a_process_that_ran_is_refused_unless_spawned(temporal, processes, tmp_path, method, told):
    processes.write(APP)
    script = f"""
        import multiprocessing
        from app import order
        from goalward import GoalwardError

        def call():
            try:
                print(order(1))
            except GoalwardError as error:
                print(error)

        if __name__ == "__main__":
            order(0)
            child = multiprocessing.get_context("{method}").Process(target=call)
            child.start()
            child.join()
            print(order(2), child.exitcode)
    """
    done = await processes.call(sys.executable, processes.write(script, "main.py"), env=os.environ | {"SHOP_KEY": "k"})
    child, parent = done.stdout.splitlines()
    assert told in child, done.stderr
    assert parent == "2 k 0"
    assert (tmp_path / "paid.txt").read_text().split() == (["0", "2"] if method == "fork" else ["0", "1", "2"])


async def test_calls_from_threads_share_one_worker_and_outlast_the_main_thread(temporal, processes, tmp_path):
    processes.write(APP)
    script = """
        import threading
        from app import order
        from goalward.hosting import in_process

        def call(id):
            print(f"{order(id)} on {len(in_process._hosts)}\\n", end="", flush=True)

        order(0)
        threads = [threading.Thread(target=call, args=(id,)) for id in range(1, 7)]
        for thread in threads:
            thread.start()
        while sum(thread.is_alive() for thread in threads) > len(in_process._calls):
            threads[-1].join(0.01)

        def too_late():
            threading.main_thread().join()
            order(7)

        threading.Thread(target=too_late).start()
    """
    done = await processes.call(sys.executable, processes.write(script, "main.py"), env=os.environ | {"SHOP_KEY": "k"})
    assert sorted(done.stdout.splitlines()) == [f"{id} k on 1" for id in range(1, 7)], done.stderr
    assert len((tmp_path / "paid.txt").read_text().split()) == 7 and "Python is exiting" in done.stderr


@pytest.mark.slow
async def test_notebook_cells_can_be_run_again(temporal, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    manager, kernel = await start_new_async_kernel(cwd=str(tmp_path))

    async def cell(source):
        shown = []
        reply = await kernel.execute_interactive(source, timeout=90, output_hook=lambda m: shown.append(m["content"]))
        return reply["content"].get("evalue") or "".join(one.get("text", "") for one in shown).strip()

    classes = "class In(BaseModel):\n    n: int\nclass Out(BaseModel):\n    n: int"
    action = "@agent.action\ndef work(one: In) -> Out:\n    return Out(n=one.n * {})\nagent.goal('done', Out)"
    try:
        await cell("from pydantic import BaseModel\nfrom goalward import Agent, Fail")
        await cell(f"agent = Agent('notebook', supervision=Fail())\n{classes}")
        for factor, running in ((2, "agent.run_sync"), (3, "await agent.run")):
            assert await cell(action.format(factor)) == ""
            assert await cell(f"print(({running}(In(n=1))).result.n)") == str(factor)
        await cell(classes)
        assert "has been defined again" in await cell("print(agent.run_sync(In(n=1)).reason)")
        assert await cell(action.format(4)) == ""
        assert await cell("print(agent.run_sync(In(n=1)).result.n)") == "4"
    finally:
        kernel.stop_channels()
        await manager.shutdown_kernel()
