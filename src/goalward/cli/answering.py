"""The commands that tell a run something: approve, deny, answer, send and cancel."""

from collections.abc import Awaitable, Callable
from typing import Any

from goalward.cli.common import begin, out, styled, wait_for
from goalward.client.client import Client
from goalward.client.run import Run
from goalward.errors import GoalwardError
from goalward.records.events import Answered
from goalward.text.display import choices
from goalward.traces.describe import describe


def tell(id: str, say: Callable[[Run], Awaitable[Answered | None]]) -> None:
    """Call `say` on the run with this id, and print what happened. `say` returns None for a cancellation."""

    async def go() -> Answered | None:
        return await say((await Client.connect()).get_run(id))

    begin()
    answered = wait_for(go())
    said = describe(answered) if answered else "asked to stop; a worker undoes its side effects and ends it"
    out.print(styled(f"{id}: {said}."))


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
