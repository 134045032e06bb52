"""`goalward chat`: a conversation with an agent in the terminal."""

import asyncio
import json
import secrets
import shlex
import sys
from typing import Any

from goalward.authoring.definition.chat_input import input_maker, text_of_result
from goalward.cli.common import begin, err, out, read_json, styled, wait_for
from goalward.cli.live import answer_command
from goalward.cli.running import client_for, read_options, where_to_run
from goalward.cli.typed_lines import TypedLines
from goalward.client.client import Client
from goalward.client.conversation import Conversation
from goalward.client.parking import park, unpark
from goalward.client.run import Run
from goalward.core.cancelling import is_cancelled
from goalward.core.errors import GoalwardError, RunIsOver
from goalward.observe.describe import describe
from goalward.protocol import events
from goalward.protocol.conversation_records import conversation_key
from goalward.protocol.status import Request
from goalward.protocol.tenants import checked_tenant, within

_SHOWN = (events.ToolCalled, events.Replanned, events.ActionFailed, events.Delayed, events.Undone)
_LAST_MESSAGES = 6
_STOP = "/stop"


class _InputEnded(Exception):
    """Standard input has ended while a request is open."""


def chat(
    name: str, app: str | None, id: str | None, options: str | None, queue: str | None, tenant: str | None
) -> None:
    """Send the agent each line of standard input until that ends.

    With `queue`, its workers serve the turns, and `app` only says which field of the input takes the text.
    """
    begin()
    chosen, id = read_options(options, tenant), id or secrets.token_hex(4)
    tenant = checked_tenant(chosen["tenant"]) if "tenant" in chosen else None
    again = shlex.join(["goalward", "chat", name, *(["--app", app] if app else []), "--id", id])
    again += f" --tenant {tenant}" if tenant else ""
    again += f" --task-queue {shlex.quote(queue)}" if queue else ""

    async def go() -> None:
        agent, place = await where_to_run(name, app, queue)
        to_input = input_maker(agent) if agent else lambda text, _: {"text": text}
        served = None if queue else agent
        async with client_for(served, place, within(tenant, conversation_key(name, id))) as client:
            conversation = (client.for_tenant(tenant) if tenant else client).conversation(agent or name, id)
            err.print(styled(f"Ctrl-D ends. To go on later: {again}", "dim"))
            if sys.stdin.isatty():
                err.print(styled(f"A line that you type while it works steers it, and {_STOP} stops it.", "dim"))
            said = [message for message in await conversation.messages() if message.role != "tool" and message.text]
            for message in said[-_LAST_MESSAGES:]:
                err.print(styled(f"{'> ' * (message.role == 'user')}{message.text}", "dim"))
            try:
                for run in await conversation.open_runs():
                    await unpark(client.connection, run.id)
                    await _show_steered_turn(client, conversation, run, chosen)
                while (line := await _ask("> ")) is not None:
                    if line and line != _STOP:
                        run = await conversation.send(to_input(line, ()), **chosen)
                        await _show_steered_turn(client, conversation, run, chosen)
            except* _InputEnded:
                pass
            finally:
                if served and is_cancelled():  # Only this chat, or `goalward resume`, carries its open turns on.
                    await park(client.connection, [run.id for run in await conversation.open_runs()])

    wait_for(go())


async def _show_steered_turn(client: Client, conversation: Conversation, run: Run, options: dict[str, Any]) -> None:
    """Show a turn while the person steers it, and then the turns that any late steering has become."""
    if not sys.stdin.isatty():  # A script's lines are all there at once, and each is meant as a turn.
        return await _show_turn(client, run)
    has_steered = False
    while True:
        async with asyncio.TaskGroup() as tasks:
            showing = tasks.create_task(_show_turn(client, run))
            while line := await _typed_before(showing):
                try:
                    await (run.stop() if line == _STOP else conversation.send(line, steer=True, **options))
                except GoalwardError as error:
                    err.print(styled(str(error), "red"))
                has_steered = True
        if not (has_steered and (waiting := await conversation.open_runs())):
            return None
        run = waiting[0]


async def _typed_before(showing: "asyncio.Task[None]") -> str | None:
    """Return the next line that answers no request, or None once the turn is shown or the input has ended."""
    while True:
        either: list[asyncio.Future[Any]] = [showing, _lines.coming()]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        async with _asking:
            if showing.done() or _lines.has_ended:
                return None
            if _lines.coming().done() and (line := await _lines.take()):
                return line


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


_asking, _lines = asyncio.Lock(), TypedLines()


async def _ask(prompt: str) -> str | None:
    """Return the next line of standard input, or None at its end."""
    err.print(styled(prompt, "bold"), end="")
    return await _lines.take()
