"""Agents whose actions end only when the test lets them."""

import asyncio
import threading
from collections import Counter, defaultdict

from pydantic import create_model

from goalward import Agent

from .waiting import until


class Gated:
    """`gated.step("b", "A C -> B")` declares an action. One that is `held` runs until `gated.finish("b")`."""

    def __init__(self, held="", **options):
        self.agent, self.log, self.runs = Agent("gated", **{"max_parallel": 8, **options}), [], Counter()
        self.types = defaultdict(lambda: None)
        self._gates = {name: threading.Event() for name in held.split()}

    def type(self, name):
        if self.types[name] is None:
            self.types[name] = create_model(name, text=(str, ""))
        return self.types[name]

    def step(self, name, signature, does=None, **options):
        """`does(*messages)` may raise, or return the name of the branch to take."""
        takes, _, gives = (part.split() for part in signature.partition("->"))
        inputs = [self.type(one.strip("?")) | None if "?" in one else self.type(one) for one in takes]
        output = None
        for one in gives:
            output = self.type(one) if output is None else output | self.type(one)

        async def body(*messages):
            self.runs[name] += 1
            self.log.append(f"{name} started")
            while name in self._gates and not self._gates[name].is_set():
                await asyncio.sleep(0.01)
            branch = (does and does(*messages)) or next(iter(gives), None)
            self.log.append(f"{name} ended")
            made_from = ",".join(message.text if message else "-" for message in messages)
            return branch and self.type(branch)(text=f"{name}({made_from})")

        self.agent.action(name=name, inputs=inputs, output=output, **options)(body)

    def goal(self, name):
        self.agent.goal("done", self.type(name))
        return self.agent

    def finish(self, *names):
        for name in names:
            self._gates[name].set()

    async def until(self, *entries):
        await until(lambda: set(entries) <= set(self.log))


def fails(*messages):
    raise OSError("down")
