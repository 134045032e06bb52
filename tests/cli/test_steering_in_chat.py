"""`goalward chat` at a terminal."""

import os
import pty

from support.model_server import Hold, tool_call
from support.waiting import attributes, history_of, until

APP = """
    from goalward import Agent, tool
    @tool
    def look() -> str:
        "Look."
        return "Seen."
    agent = Agent("talker", system="Work.", tools=[look])
"""


async def test_a_line_steers_a_late_one_is_the_next_turn_and_a_command_stops(client, processes, model):
    async def type_before_the_reply(held, line):
        await until(held.reached.is_set)
        (run,) = await client.conversation("talker", "c").open_runs()
        before = len(attributes(await history_of(client, run), "workflow_execution_signaled"))
        os.write(keyboard, f"{line}\n".encode())

        async def has_come():
            return len(attributes(await history_of(client, run), "workflow_execution_signaled")) > before

        await until(has_come)

    model.say(first := Hold([tool_call("look")]), second := Hold("Un."), third := Hold(), "Again.")
    keyboard, terminal = pty.openpty()
    chat = processes.start("chat", "talker", "--app", processes.write(APP), "--id", "c", stdin=terminal)
    os.write(keyboard, b"Go\n")
    for held, line in ((first, "In French"), (second, "One more")):
        await type_before_the_reply(held, line)
        held.released.set()
    await chat.says("Un.")
    await until(third.reached.is_set)
    os.write(keyboard, b"/stop\n")
    await chat.says("Stopped:")
    os.write(keyboard, b"Next\n")
    await chat.says("Again.")
    os.write(keyboard, b"\x04")
    assert (await chat.ends(), model.prompts) == (0, ["Go", "In French", "One more", "Next"])
    os.close(keyboard)
    os.close(terminal)
