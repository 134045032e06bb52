"""The commands that tell a run something: approve, deny, answer, send, steer, stop and cancel."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from goalward.cli.common import ask_first, begin, err, out, styled, wait_for
from goalward.cli.live import answer_command
from goalward.client.client import Client
from goalward.client.run import Run
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices
from goalward.observe.describe import describe
from goalward.protocol.events import Answered


def tell(id: str, say: Callable[[Run], Awaitable[Answered | None]], done: str = "") -> None:
    """Call `say` on the run with this id, and print what happened. That is `done` if `say` returns None."""

    async def go() -> Answered | None:
        return await say((await Client.connect()).get_run(id))

    begin()
    answered = wait_for(go())
    said = describe(answered) if answered else done
    out.print(styled(f"{id}: {said}."))


def settle(id: str, kind: str, request: str | None, say: Callable[[Run, str | None], Awaitable[Answered]]) -> None:
    """Call `say` on the run and the id of its request of this kind, which is an "approval" or a "question"."""

    async def say_to_request(run: Run) -> Answered:
        return await say(run, request or await _request_seen(run, kind))

    tell(id, say_to_request)


async def _request_seen(run: Run, kind: str) -> str | None:
    """Return the approval or question that a command without --request is for, or raise GoalwardError.

    Only a run's first is answered unseen. A command that is typed twice would otherwise answer the next one too.
    """
    trace = await run.trace()
    asked = [one for one in trace.requests if one.request.kind == kind]
    waiting = [one.request for one in asked if one.answer is None and trace.is_open]
    if not waiting:  # The run then says how that one was answered, even if another opens meanwhile.
        return asked[-1].request.id if asked and not any(one.answer is None for one in trace.requests) else None
    if len(waiting) > 1:
        return None
    if len(asked) > 1 or trace.retry_of:
        problem = f"This is not the run's first {kind}, and you may not have seen it"
        if not sys.stdin.isatty():
            raise GoalwardError(f"{problem}:\n{waiting[0].text}\nName it: {answer_command(run.id, waiting[0])}")
        err.print(styled(f"{problem}:\n{waiting[0].text}", "bold yellow"))
        ask_first("Approve it?" if kind == "approval" else "Give it this answer?", "Nothing was sent.")
    return waiting[0].id


def send_message(id: str, type: str, value: Any, message_id: str | None) -> None:
    """Send a message, unless the run's history shows that no wait could take one of this type."""

    async def go() -> None:
        run = (await Client.connect()).get_run(id)
        trace = await run.trace()
        if trace.is_open and trace.goal and type not in trace.awaits:
            known = choices(type, trace.awaits, "messages") if trace.awaits else "Its agent has no waits."
            raise GoalwardError(f'"{id}" never waits for {type}, so nothing was sent. {known}')
        await run.send(value, id=message_id, type=type)

    begin()
    wait_for(go())
    out.print(styled(f"{id}: sent {type}. Its trace shows whether it fitted."))
