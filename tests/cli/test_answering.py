"""A command that is typed twice answers nothing unseen."""

import os
import pty

from goalward import Agent, tool
from support.messages import Ask, Notes, Report, one_action
from support.waiting import request_of

paid = []


@tool(side_effect=True, approval=True)
def pay(amount: int) -> None:
    paid.append(amount)


async def test_later_approval_is_shown_in_a_terminal_and_must_be_named_by_a_script(serving, processes, queue):
    async def body(ctx):
        for amount in (5, 5000, 6000):
            await ctx.call(pay, amount=amount)

    async def in_terminal(typed):
        own, terminal = pty.openpty()
        os.write(own, typed)
        try:
            return await processes.goalward("approve", run.id, stdin=terminal)
        finally:
            os.close(own), os.close(terminal)

    async with serving(agent := one_action(body, queue)) as client:
        await request_of(run := await client.start(agent, Ask()))
        assert (await processes.goalward("approve", run.id, input="")).returncode == 0
        second = await request_of(run)
        refused, declined = await processes.goalward("approve", run.id, input="y\n"), await in_terminal(b"n\n")
        assert refused.returncode == 2 and f"--request {second.id}" in refused.stderr
        assert "5000" in declined.stderr and paid == [5]
        assert (await in_terminal(b"y\n")).returncode == 0
        await processes.goalward("approve", run.id, "--request", (await request_of(run)).id, input="")
        assert (await run.result()).status == "completed" and paid == [5, 5000, 6000]


async def test_answer_does_not_go_to_the_next_question(serving, processes, queue):
    agent = Agent(queue)
    agent.question(Notes, name="first")(lambda: "Which lamp?")

    @agent.question(Report)
    def second(notes: Notes) -> str:
        return "Which colour?"

    agent.goal("known", Report)
    async with serving(agent) as client:
        codes, run = [], await client.start(agent)
        for _ in range(2):
            await request_of(run)
            codes.append((await processes.goalward("answer", run.id, '{"text": "a"}', input="")).returncode)
        assert codes == [0, 2] and (await request_of(run)).text == "Which colour?"
