"""`goalward chat`: a conversation with an agent in the terminal."""

import asyncio
import json
import secrets
import shlex
import sys
import threading
from concurrent.futures import Future
from typing import Any

from goalward.authoring.definition.chat_input import input_maker, text_of_result
from goalward.authoring.definition.loading import find_agent
from goalward.cli.common import begin, err, out, read_json, styled, wait_for
from goalward.cli.live import answer_command
from goalward.cli.running import read_options
from goalward.client.client import Client
from goalward.client.parking import park, unpark
from goalward.client.run import Run
from goalward.core.cancelling import is_cancelled
from goalward.core.errors import GoalwardError, RunIsOver
from goalward.hosting.in_process import hosting
from goalward.observe.describe import describe
from goalward.protocol import events
from goalward.protocol.conversation_records import conversation_key
from goalward.protocol.status import Request

_SHOWN = (events.ToolCalled, events.Replanned, events.ActionFailed, events.Delayed, events.Undone)
_LAST_MESSAGES = 6


class _InputEnded(Exception):
    """Standard input has ended while a request is open."""


def chat(name: str, app: str | None, id: str | None, options: str | None) -> None:
    """Serve the agent in this process, and send it each line of standard input until that ends."""
    begin()
    agent, chosen, id = find_agent(name, app), read_options(options), id or secrets.token_hex(4)
    to_input = input_maker(agent)
    again = shlex.join(["goalward", "chat", name, *(["--app", app] if app else []), "--id", id])

    async def go() -> None:
        async with hosting(agent, resumes=conversation_key(agent.name, id)) as (client, _):
            conversation = client.conversation(agent, id)
            err.print(styled(f"Ctrl-D ends. To go on later: {again}", "dim"))
            said = [message for message in await conversation.messages() if message.role != "tool" and message.text]
            for message in said[-_LAST_MESSAGES:]:
                err.print(styled(f"{'> ' * (message.role == 'user')}{message.text}", "dim"))
            try:
                for run in await conversation.open_runs():
                    await unpark(client.connection, run.id)
                    await _show_turn(client, run)
                while (line := await _ask("> ")) is not None:
                    if line:
                        await _show_turn(client, await conversation.send(to_input(line, ()), **chosen))
            except* _InputEnded:
                pass
            finally:
                if is_cancelled():  # Only this chat, or `goalward resume`, carries its open turns on.
                    await park(client.connection, [run.id for run in await conversation.open_runs()])

    wait_for(go())


async def _show_turn(client: Client, run: Run) -> None:
    """Print a turn's reply while it is written, and ask whatever it asks."""
    writing, last_reply = False, None
    async with asyncio.TaskGroup() as sub_runs:
        async for event in run.events(text=True):
            if isinstance(event, events.TextDelta):
                if event.purpose == "chat":
                    out.print(styled(event.text), end="")
                    writing = True
                continue
            if writing:
                out.print(styled(" [starts again]", "dim") if isinstance(event, events.TextReset) else "")
            writing = False
            if isinstance(event, events.ModelCalled) and event.purpose == "chat":
                last_reply = event.text
            await _attend(client, run, event, sub_runs)
    result = await run.result()
    if result.status != "completed":
        err.print(styled(f"{result.status.title()}: {result.reason}", "red"))
    elif (text := text_of_result(result.result)) is None or text != last_reply:
        out.print(styled(text or json.dumps(result.result, ensure_ascii=False)))


async def _attend(client: Client, run: Run, event: Any, sub_runs: asyncio.TaskGroup) -> None:
    async def follow(sub_run: Run) -> None:
        async for inner in sub_run.events():
            await _attend(client, sub_run, inner, sub_runs)

    if isinstance(event, events.SubRunStarted):
        sub_runs.create_task(follow(client.get_run(event.sub_run)))
    elif isinstance(event, events.Waiting):
        async with _asking:
            await _settle(run, event.request)
    elif isinstance(event, _SHOWN):
        err.print(styled(f"  {describe(event)}", "dim"))


async def _settle(run: Run, request: Request) -> None:
    """Ask the person at the terminal until the request is answered. At the end of the input, it is left open."""
    hint = "y, n, n and a note, or JSON with changes" if request.tool_call else "y, n, or n and a note"
    while any(asked.request == request and not asked.answer for asked in (await run.trace()).requests):
        err.print(styled(request.text, "bold yellow"))
        line = None if request.message else await _ask(f"[{hint if request.kind == 'approval' else 'JSON, or n'}] ")
        if line is None:
            err.print(styled(f"It waits for: {answer_command(run.id, request)}", "dim"))
            if request.message:
                return
            raise _InputEnded
        word, _, note = line.partition(" ")
        try:
            if word.lower() in ("n", "no"):
                await run.deny(request.id, note=note or None)
            elif request.kind == "question":
                await run.answer(read_json(line, "the answer"), request.id)
            elif word.lower() in ("y", "yes") or line.startswith("{"):
                await run.approve(request.id, edit=read_json(line, "the edit") if line.startswith("{") else None)
        except RunIsOver:
            return
        except GoalwardError as error:
            err.print(styled(str(error), "red"))


_asking = asyncio.Lock()


async def _ask(prompt: str) -> str | None:
    """Return the next line of standard input, or None at its end. Its thread must not hold up a Ctrl-C."""
    line: Future[str] = Future()
    line.set_running_or_notify_cancel()
    err.print(styled(prompt, "bold"), end="")
    threading.Thread(target=lambda: line.set_result(_read_line()), daemon=True).start()
    text = await asyncio.wrap_future(line)
    return text.strip() if text else None


def _read_line() -> str:
    """Read a line unbuffered, since Python cannot exit while a thread holds a buffered standard input's lock."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
        return stream.readline().decode("utf-8-sig", errors="replace")
