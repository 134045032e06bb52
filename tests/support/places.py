"""Runs one body in each kind of frame: as a step, an item, a sub-run's step, an undo, and a turn."""

import secrets
from dataclasses import dataclass

from goalward import Agent, Context, NotApplied

from .messages import Ask, Notes, Report, one_action
from .waiting import failed_checks

PLACES = ["step", "item", "sub-run", "undo", "turn"]


@dataclass
class Ending:
    error: str | None
    """Why the body's frame did not succeed."""
    trace: object


class Placed:
    """An agent that runs `await body(ctx)` in this place. `action` has the options of its action."""

    def __init__(self, place, body, **action):
        self.place, name = place, f"placed-{secrets.token_hex(4)}"
        self.agent = agent = one_action(body, name, action) if place in ("step", "sub-run", "turn") else Agent(name)
        if place == "sub-run":
            self.agent = one_action(lambda ctx: ctx.run(agent, Ask()), f"{name}-parent")
        elif place == "item":

            @agent.action(each=Ask, **action)
            async def work(ask: Ask, ctx: Context) -> Notes:
                return Notes(text=str(await body(ctx)))

            agent.goal("done", list[Notes])
        elif place == "undo":

            async def take_back(ctx: Context) -> None:
                await body(ctx)

            @agent.action(**{"idempotent": True} if not action else {}, side_effect=True, undo=take_back)
            def book(ask: Ask) -> Notes:
                return Notes()

            @agent.action
            def give_up(notes: Notes) -> Report:
                raise NotApplied("sold out")

            agent.goal("done", Report)

    async def start(self, client, **options):
        if self.place == "turn":
            return await client.conversation(self.agent, "ada").send(Ask(), **options)
        return await client.start(self.agent, [Ask()] if self.place == "item" else Ask(), **options)

    async def ending(self, run):
        trace = (await run.outcome()).trace
        assert [failed_checks(one) for one in trace.with_sub_runs] == [[]] * len(trace.with_sub_runs)
        return Ending(trace.steps[0].undo_error if self.place == "undo" else trace.reason, trace)
