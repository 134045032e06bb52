"""The flags of the commands that tell a run something. `answering.py` carries them out."""

from typing import Annotated

from typer import Argument, Option

from goalward.cli.flags import (
    By,
    Note,
    RequestId,
    RunId,
)


def approve(
    run: RunId,
    request: RequestId = None,
    by: By = None,
    note: Note = None,
    edit: Annotated[str | None, Option(metavar="JSON|@FILE|-", help="New values for a tool call's arguments.")] = None,
) -> None:
    """Let a waiting action or tool run."""
    from goalward.cli import answering
    from goalward.cli.common import read_json

    changes = None if edit is None else read_json(edit, "--edit")
    answering.settle(run, "approval", request, lambda found, id: found.approve(id, by=by, note=note, edit=changes))


def deny(run: RunId, request: RequestId = None, by: By = None, note: Note = None) -> None:
    """Refuse what a run waits for. That ends it, unless the tool tells the model."""
    from goalward.cli import answering

    answering.tell(run, lambda found: found.deny(request, by=by, note=note))


def answer(
    run: RunId, value: Annotated[str, Argument(metavar="JSON|@FILE|-")], request: RequestId = None, by: By = None
) -> None:
    """Answer a run's question."""
    from goalward.cli import answering
    from goalward.cli.common import read_json

    parsed = read_json(value, "the answer")
    answering.settle(run, "question", request, lambda found, id: found.answer(parsed, id, by=by))


def send(
    run: RunId,
    type: Annotated[str, Argument(metavar="TYPE", help="The message's class, such as Payment.")],
    value: Annotated[str, Argument(metavar="JSON|@FILE|-")] = "{}",
    id: Annotated[str | None, Option(help="A second message with the same id is dropped.")] = None,
) -> None:
    """Send a message that a run waits for, or will. Needs no worker."""
    from goalward.cli import answering
    from goalward.cli.common import read_json

    answering.send_message(run, type, read_json(value, "the message"), id)


def cancel(run: RunId) -> None:
    """End a run. It undoes its side effects first."""
    from goalward.cli import answering

    answering.tell(run, lambda found: found.cancel(), "asked to stop; a worker undoes its side effects and ends it")


def steer(
    run: RunId,
    text: Annotated[str, Argument(help="What to tell its model.")],
    id: Annotated[str | None, Option(help="A second message with the same id is dropped.")] = None,
) -> None:
    """Tell a run's model something while it works. No worker is needed."""
    from goalward.cli import answering

    answering.tell(run, lambda found: found.steer(text, id=id), "sent; its model gets it before its next request")


def stop(run: RunId) -> None:
    """Stop a run where it is. Nothing is undone, and `goalward retry` goes on from there."""
    from goalward.cli import answering

    answering.tell(run, lambda found: found.stop(), "asked to stop; `goalward retry` goes on from there")


COMMANDS = (approve, deny, answer, send, cancel, steer, stop)
