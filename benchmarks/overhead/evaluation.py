"""Times an evaluation against as many plain runs, on a model that answers at once: evaluation.py [CASES]."""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from goalward import Agent, Client
from goalward.core.settings import Settings
from goalward.evals import Variant, evaluate
from goalward.hosting.worker import Worker
from goalward.replay.private_engine import private_connection
from goalward.testing import ScriptedModel

AT_ONCE = 16
agent = Agent("echo", system="Repeat.")


async def plain_runs(number: int, model: ScriptedModel, folder: Path) -> None:
    todo = iter(range(number))
    async with private_connection(folder, Settings.load()) as connection, Worker(connection, [agent], "plain"):
        client = Client(connection, "plain")

        async def work() -> None:
            for n in todo:
                run = await client.start(agent, {"text": str(n)}, model=model)
                assert (await run.result()).status == "completed"

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))


async def evaluation(number: int, model: ScriptedModel, folder: Path) -> None:
    cases = [{"input": str(n), "expected": {"text": "Done."}} for n in range(number)]
    report = await evaluate(agent, cases, variants={"echo": Variant({"model": model})}, at_once=AT_ONCE, min_score=1)
    assert not report.failures


async def main(number: int) -> None:
    model, seconds = ScriptedModel(*["Done."] * 2 * number), []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GOALWARD_HOME"] = folder
        for work in (plain_runs, evaluation):
            began = time.monotonic()
            await work(number, model, Path(folder))
            seconds.append(time.monotonic() - began)
    print(
        f"{number:,} plain runs: {seconds[0]:.1f} s. As cases: {seconds[1]:.1f} s, or {seconds[1] / seconds[0]:.2f}x."
    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
