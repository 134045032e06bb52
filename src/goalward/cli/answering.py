"""The commands that tell a run something: approve, deny, answer and cancel."""

from collections.abc import Awaitable, Callable

from goalward.cli.common import begin, out, styled, wait_for
from goalward.client.client import Client
from goalward.client.run import Run
from goalward.records.events import Answered
from goalward.traces.describe import describe


def send(id: str, tell: Callable[[Run], Awaitable[Answered | None]]) -> None:
    """Call `tell` on the run with this id, and print what happened. `tell` returns None for a cancellation."""

    async def go() -> Answered | None:
        return await tell((await Client.connect()).get_run(id))

    begin()
    answered = wait_for(go())
    said = describe(answered) if answered else "asked to stop; a worker undoes its side effects and ends it"
    out.print(styled(f"{id}: {said}."))
