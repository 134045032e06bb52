"""Shows a run's events as they happen, and a model's text while it is written."""

import asyncio
import contextlib
import shlex
from datetime import datetime, timedelta

from rich.console import Console

from goalward.cli.common import styled
from goalward.client.pending_activities import Activity
from goalward.client.run import Run
from goalward.observe.describe import describe
from goalward.observe.trace import ItemCount
from goalward.protocol import events
from goalward.protocol.request_wording import fields_to_fill
from goalward.protocol.status import Request

_STYLES = {
    "planned": "cyan",
    "replanned": "yellow",
    "action_completed": "green",
    "action_failed": "red",
    "waiting": "bold yellow",
    "delayed": "yellow",
    "escalated": "yellow",
    "undone": "yellow",
    "discarded": "yellow",
    "message_received": "cyan",
}
_WITHIN_A_STEP = (events.CallEvent, events.SubRunStarted, events.SubRunEnded, events.Compacted, events.Spent)
_BETWEEN_COUNTS = timedelta(seconds=1)


class LiveView:
    """Prints one run's progress to a console."""

    def __init__(self, run: Run, console: Console) -> None:
        self._run = run
        self._console = console
        self._shown: dict[str, str] = {}
        self._writing: str | None = None
        self._seen = 0
        self._waits: set[str] = set()
        self._counts: dict[int, tuple[ItemCount, datetime]] = {}
        """For each list, its count and when that was last printed."""

    async def follow(self) -> None:
        """Print the run's events, and any streamed model text, until the run ends."""
        watching = asyncio.create_task(self._watch_text())
        try:
            async for event in self._run.events():
                self._show(event)
        finally:
            watching.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await watching
            self._end_text()

    def _show(self, event: events.Event) -> None:
        """Print an event, after finishing any line of model text that is in progress."""
        self._seen += 1
        if isinstance(event, events.ModelCalled) and self._writing:
            self._write(self._writing, event.text or self._shown[self._writing])
        self._end_text()
        if isinstance(event, events.RunEnded):
            return
        if isinstance(event, events.ItemsCounted):
            self._counts[event.step] = ItemCount(total=event.total, finished=event.kept, kept=event.kept), event.at
        if not _is_routine_for_item(event):
            self._print(event)
        if isinstance(event, events.ActionCompleted | events.ActionFailed) and event.item:
            self._count(event)

    def _count(self, event: events.ActionCompleted | events.ActionFailed) -> None:
        """Count an item that has ended, and print the count if it is the last or a second has passed."""
        counted, shown_at = self._counts[event.step]
        if not (isinstance(event, events.ActionFailed) and event.failure.kind == "cancelled"):
            counted = counted.after(failed=isinstance(event, events.ActionFailed))
            if counted.finished == counted.total or event.at - shown_at >= _BETWEEN_COUNTS:
                self._console.print(styled(f"{event.step}. {event.action}: {counted}", "dim"))
                shown_at = event.at
        self._counts[event.step] = counted, shown_at

    def _print(self, event: events.Event) -> None:
        indent = "   " if isinstance(event, _WITHIN_A_STEP) else ""
        self._console.print(styled(indent + describe(event), _STYLES.get(event.type, "dim")))
        if isinstance(event, events.Waiting):
            self._console.print(styled(f"   {answer_command(event.run, event.request)}"))

    async def _watch_text(self) -> None:
        """Poll the run's activities for streamed model text and print it, following one activity at a time."""
        while True:
            await asyncio.sleep(0.2)
            seen = self._seen
            activities = await self._run.activities()
            self._show_waits(activities)
            writing = [activity for activity in activities if activity.text]
            if writing and seen == self._seen:  # If an event came during the poll, the call may have ended.
                current = next((a for a in writing if a.id == self._writing), writing[0])
                self._write(current.id, current.text)

    def _show_waits(self, activities: list[Activity]) -> None:
        """Say once what an activity is outwaiting, such as a store that is down."""
        waits = {one.last_error for one in activities if one.last_error and one.last_error.startswith("Waiting for")}
        for wait in sorted(waits - self._waits):
            self._end_text()
            self._console.print(styled(f"   {wait}", "yellow"))
        self._waits = waits

    def _write(self, activity: str, text: str) -> None:
        """Print the part of an activity's text that has not been shown yet."""
        shown = self._shown.get(activity, "")
        # Only the end of a long text is kept, so find where the shown part stops.
        overlap = len(shown) if text.startswith(shown) else text.rfind(shown[-60:]) + len(shown[-60:])
        if shown[-60:] not in text or activity != self._writing:
            self._end_text()
            self._console.print("   ", end="")
            overlap = overlap if shown[-60:] in text else 0
        self._console.print(styled(text[overlap:], "italic"), end="")
        self._shown, self._writing = {activity: text}, activity

    def _end_text(self) -> None:
        """End the line of model text that is in progress, if there is one."""
        if self._writing:
            self._console.print()
        self._writing = None


def _is_routine_for_item(event: events.Event) -> bool:
    """Return whether the event says only that an item goes well. Its list's count stands for those."""
    is_routine = isinstance(event, events.ActionStarted | events.ActionCompleted | events.SubRunStarted) or (
        isinstance(event, events.CallEvent | events.SubRunEnded) and not event.error
    )
    return is_routine and isinstance(event, events.StepEvent) and event.item is not None


def answer_command(run: str, request: Request) -> str:
    """Return the shell command that ends the wait for this request."""
    if request.kind == "approval":
        return f"goalward approve {shlex.quote(run)} --request {request.id}   (or deny)"
    value = fields_to_fill(request.answer_schema)
    if request.message:
        return shlex.join(["goalward", "send", run, request.message, value])
    return shlex.join(["goalward", "answer", run, value, "--request", request.id])
