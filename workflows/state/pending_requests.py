"""The approvals, questions and messages that a run waits on, and people's answers."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.core.text.display import choices
from goalward.ledger.apply import apply
from goalward.ledger.endings import denial
from goalward.ledger.state import Ledger
from goalward.protocol.calls import Answer, Approval, Verdict
from goalward.protocol.edits import Edit
from goalward.protocol.events import Answered, Subject, Waiting
from goalward.protocol.failure import NOT_NEEDED, FailureError
from goalward.protocol.manifest import Message
from goalward.protocol.status import OPEN_STATES, Request

from ..capacity import HISTORY_IS_FULL, MAX_UPDATES, Capacity, weight
from ..reporting.reporter import Reporter
from ..scope import Scope
from .notices import Notices
from .verdicts import parse_verdict, refusal

ReadAnswer = Callable[[Any], Awaitable[Message | None]]
"""Validates a person's answer and returns its message, or raises FailureError."""
ReadEdit = Callable[[dict[str, Any]], Awaitable[Edit]]
"""Validates an approver's changes to a tool call, or raises FailureError."""

_VERDICTS = {"approve": "approved", "deny": "denied", "answer": "answered"}
_MOST_SHOWN = 10
_MOST_SHOWN_CHARACTERS = 4000


@dataclass
class _OpenRequest:
    """A request that the run waits on, and its answer once it has one."""

    request: Request
    opened_in: int
    """The history length, which names the workflow task."""
    read: ReadAnswer | None
    read_edit: ReadEdit | None = None
    is_asked: bool = True
    """False for a request of an earlier execution, until its step has come to it again."""
    is_being_read: bool = False
    is_overdue: bool = False
    answer: Answered | None = None
    message: Message | None = None


class PendingRequests:
    """Opens requests, matches updates to them, and keeps the open ones in the run's status."""

    def __init__(self, reporter: Reporter, capacity: Capacity, ledger: Ledger) -> None:
        self.has_asked = False
        """Whether this execution has asked a person, so that an answer may come, or come again."""
        self.opened = 0
        """How many requests this execution has opened."""
        self.has_timers = True
        """False in tests and replays that skip time, where only `time_out` lets a request's time run out."""
        self.notices: Notices | None = None
        """Set once the agent is loaded."""
        self._for_people = 0
        self._reporter = reporter
        self._capacity = capacity
        self._ledger = ledger
        self._open: dict[str, _OpenRequest] = {}
        self._closed: dict[str, Answered] = {}
        self._waiting_sub_runs: dict[str, None] = {}
        self._saving: asyncio.Task[None] | None = None

    @property
    def awaits_people(self) -> bool:
        """Whether the run waits for a person, or one of its sub-runs waits for anything."""
        return bool(self._for_people or self._waiting_sub_runs)

    def reopen(self, requests: Iterable[Request]) -> None:
        """Open the requests of an earlier execution. They can be answered before their steps have come to them."""
        for request in requests:
            self._ledger.asked[request.id], self.has_asked = request, True
            entry = self._open_request(request, None)
            entry.is_asked, entry.opened_in = False, 0

    def withdraw_unasked(self, step: int, item: int | None, action: str) -> None:
        """Close the reopened requests that this step or item has ended without coming to."""
        for entry in [entry for entry in self._open.values() if not entry.is_asked]:
            request = entry.request
            if (request.step, request.item) == (step, item) and (request.tool_call or request.name == action):
                if entry.answer is None:
                    self._close(entry, "withdrawn", Verdict())
                self._remove_request(Scope(), entry)

    def is_for(self, step: int) -> bool:
        """Return whether this step has a request open."""
        return any(entry.request.step == step for entry in self._open.values())

    async def await_approval(
        self, scope: Scope, request: Request, subject: Subject, timeout: float | None, read_edit: ReadEdit | None = None
    ) -> None:
        """Return once the ledger has the request as approved, or with `on_denial` as denied.

        Equal requests have equal ids, and are asked only once.
        """
        values = (weight(message.data) for message in subject.values)
        await self._capacity.pace(weight(request.text, subject.parameters) + sum(values))
        await scope.until(lambda: request.id not in self._open or not self._open[request.id].is_asked)
        is_denied = request.on_denial and request.id in self._ledger.denials
        if request.id in self._open or not (request.id in self._ledger.approved or is_denied):
            await self._ask(scope, request, timeout, None, read_edit=read_edit, subject=subject)

    async def await_answer(
        self, scope: Scope, request: Request, timeout: float | None, read: ReadAnswer, may_time_out: bool
    ) -> Message | None:
        """Return the message that `read` makes of the first answer that it accepts.

        With `may_time_out`, a time-out returns None. Without, it counts as a denial.
        """
        await self._capacity.pace(weight(request.text, request.answer_schema))
        return await self._ask(scope, request, timeout, read, may_time_out)

    async def await_message(
        self, scope: Scope, request: Request, has_come: Callable[[], bool], may_have_come: Callable[[], bool]
    ) -> None:
        """Show a request that has been announced, until its message has come or its deadline has passed.

        A message that is still being checked at the deadline is waited for. It came in time, or while no worker ran.
        """
        entry = self._open_request(request, None)
        with contextlib.suppress(TimeoutError, FailureError):
            await scope.until(lambda: has_come() or entry.is_overdue, self._time_left(request), "Time for the message")
        with contextlib.suppress(FailureError):
            await scope.until(lambda: has_come() or not may_have_come())
        if not scope.failure:
            self._close(entry, "answered" if has_come() else "timed out", Verdict())
        self._remove_request(scope, entry)
        scope.check()

    def announce(self, request: Request, timeout: float | None, subject: Subject | None = None) -> Request:
        """Record that the run begins to wait, and return the request with its deadline."""
        if timeout:
            request = with_fields(request, deadline=workflow.now() + timedelta(seconds=timeout))
        self._reporter.record_event(
            Waiting(**self._reporter.stamp(), step=request.step, item=request.item, request=request, subject=subject)
        )
        return request

    def time_out(self, request: str) -> None:
        """Let a request's time run out now, if it has a deadline."""
        if (entry := self._open.get(request)) and entry.request.deadline:
            entry.is_overdue = True

    def set_sub_run_waiting(self, run: str, waits: bool) -> None:
        if waits:
            self._waiting_sub_runs[run] = None
        else:
            self._waiting_sub_runs.pop(run, None)
        self._save_status_soon()

    def validate_answer(self, verb: str, args: Sequence[RawValue]) -> tuple[_OpenRequest, Verdict]:
        """Return the request that an update is for and what it says, or raise a refusal. This changes nothing."""
        if verb not in _VERDICTS:
            raise refusal(f'A run has no update "{verb}". {choices(verb, _VERDICTS, "updates")}')
        verdict = parse_verdict(verb, args)
        entry = self._find(verdict.request)
        if entry.request.kind == "message":
            name, message = entry.request.name, entry.request.message
            raise refusal(f"{name} waits for a message, not for a person: send it a {message}, or cancel the run.")
        if entry.request.kind == "approval" and verb == "answer":
            raise refusal(f"{entry.request.name} waits for an approval, not an answer: use approve or deny.")
        if entry.request.kind == "question" and verb == "approve":
            raise refusal(f"{entry.request.name} asks a question, not for an approval: use answer or deny.")
        if isinstance(verdict, Approval) and verdict.edit and not entry.request.tool_call:
            raise refusal(f"{entry.request.name} is an action, and only a tool call's arguments can be edited.")
        return entry, verdict

    async def apply_answer(self, verb: str, args: Sequence[RawValue]) -> Answered:
        """Close the request that an update is for. An answer that does not fit is refused, and leaves it open."""
        entry, verdict = self.validate_answer(verb, args)
        entry.is_being_read = True
        try:
            if not entry.is_asked and (isinstance(verdict, Answer) or (isinstance(verdict, Approval) and verdict.edit)):
                await Scope().until(lambda: entry.is_asked or entry.answer)  # Only its step can check the value.
                if entry.answer:
                    raise refusal(f"Request {entry.request.id} was withdrawn.")
            if entry.read and isinstance(verdict, Answer):
                entry.message = await entry.read(verdict.value)
            elif entry.read_edit and isinstance(verdict, Approval) and verdict.edit:
                apply(self._ledger, await entry.read_edit(verdict.edit))
        except FailureError as error:
            raise refusal(error.failure.message) from None
        finally:
            entry.is_being_read = False
        return entry.answer or self._close(entry, _VERDICTS[verb], verdict)

    async def _ask(
        self,
        scope: Scope,
        request: Request,
        timeout: float | None,
        read: ReadAnswer | None,
        may_time_out: bool = False,
        read_edit: ReadEdit | None = None,
        subject: Subject | None = None,
    ) -> Message | None:
        """Ask a person and wait for the answer. A denial or a time-out stops the scope and raises FailureError."""
        scope.check()
        if self._capacity.updates + len(self._open) >= MAX_UPDATES:  # Temporal would not take its answer.
            raise FailureError(HISTORY_IS_FULL)
        self.has_asked = True
        entry = self._open.get(request.id) or self._open_request(self.announce(request, timeout, subject), read)
        entry.read, entry.read_edit, entry.is_asked = read, read_edit, True
        while_open = Scope()
        if self.notices and entry.answer is None:
            self.notices.send(entry.request, while_open)
        with contextlib.suppress(TimeoutError, FailureError):  # A scope that has stopped is raised below.
            await scope.until(
                lambda: entry.answer or entry.is_overdue, self._time_left(entry.request), "Time to answer"
            )
        while_open.stop(NOT_NEEDED)
        await wait_until(lambda: not entry.is_being_read)
        if entry.answer is None and not scope.failure:
            self._close(entry, "timed out", Verdict())
        self._remove_request(scope, entry)
        verdict = entry.answer.verdict if entry.answer else None
        is_denied = verdict == "denied" or (verdict == "timed out" and not may_time_out)
        if entry.answer and is_denied and not request.on_denial:
            scope.stop(denial(request, entry.answer, timeout))
        if verdict in _VERDICTS.values():
            # End the task that carries the answer. The SDK hands over an answer before a cancel that came with it.
            # And Temporal fails a task that closes its run while an event waits, which would drop a denial.
            await workflow.sleep(0.001, summary="Recording the answer")
        scope.check()
        return entry.message

    def _time_left(self, request: Request) -> float | None:
        deadline = request.deadline if self.has_timers else None
        return max(0.001, (deadline - workflow.now()).total_seconds()) if deadline else None

    def _open_request(self, request: Request, read: ReadAnswer | None) -> _OpenRequest:
        entry = self._open[request.id] = _OpenRequest(request, workflow.info().get_current_history_length(), read)
        self.opened += 1
        self._for_people += request.kind != "message"
        self._save_status_soon()
        return entry

    def _remove_request(self, scope: Scope, entry: _OpenRequest) -> None:
        """Take a request off the open ones. One whose step is no longer needed is recorded as withdrawn."""
        if entry.answer is None and scope.failure == NOT_NEEDED:
            self._close(entry, "withdrawn", Verdict())
        del self._open[entry.request.id]
        self._for_people -= entry.request.kind != "message"
        self._save_status_soon()

    def _find(self, wanted: str | None) -> _OpenRequest:
        """Return the open request with this id, or with None the only one that can be meant, or raise a refusal."""
        free = {key: entry for key, entry in self._open.items() if entry.answer is None and not entry.is_being_read}
        if wanted is None:
            # Nobody can have seen a request that opened in this very task. An answer that arrives with
            # it is a double click, or an old one that a reset sent again.
            now = workflow.info().get_current_history_length()
            seen = [entry for entry in free.values() if entry.opened_in < now]
            seen = [entry for entry in seen if entry.request.kind != "message"] or seen[:1]
            if len(seen) == 1:
                return seen[0]
            if seen:
                raise refusal(f'Several requests are open; name one of {_some_of(free)} as "request".')
            if self._waiting_sub_runs:
                raise refusal(f"Answer the sub-run that waits: {_some_of(self._waiting_sub_runs)}.")
            wanted = next(reversed(self._closed), None)
            if wanted is None or free:
                raise refusal("This run is not waiting for an answer.")
        if wanted in free:
            return free[wanted]
        if earlier := self._closed.get(wanted):
            when, who = f"{earlier.at:%Y-%m-%d %H:%M:%S} UTC", f" by {earlier.by}" if earlier.by else ""
            raise refusal(f"Request {wanted} was already {earlier.verdict} at {when}{who}.")
        raise refusal(f'No request "{wanted}" is open. {choices(wanted, free, "requests")}')

    def _close(self, entry: _OpenRequest, outcome: Any, verdict: Verdict) -> Answered:
        """Record how a request has ended, which wakes the step that waits on it."""
        request = entry.request
        entry.answer = self._closed[request.id] = Answered(
            **self._reporter.stamp(),
            step=request.step,
            item=request.item,
            request=request.id,
            verdict=outcome,
            by=verdict.by,
            note=verdict.note,
            edit=(verdict.edit or None) if isinstance(verdict, Approval) else None,
        )
        self._reporter.record_event(entry.answer)
        return entry.answer

    def _save_status_soon(self) -> None:
        """Save the status once the other tasks have run, so that many changes make one memo update."""
        if self._saving is None:
            self._saving = asyncio.create_task(self._save_status())

    async def _save_status(self) -> None:
        await wait_until(lambda: True)
        self._saving, status = None, self._reporter.status
        shown = _oldest(entry.request for entry in self._open.values())
        state, more = "waiting" if self._open or self._waiting_sub_runs else "running", len(shown) < len(self._open)
        if status.state in OPEN_STATES and (state, shown, more) != (status.state, status.waiting, status.more_waiting):
            self._reporter.save_status(state=state, waiting=shown, more_waiting=more)


def _oldest(requests: Iterable[Request]) -> tuple[Request, ...]:
    """Return the first few requests, so that the status stays small however many are open."""
    shown: list[Request] = []
    characters = 0
    for request in itertools.islice(requests, _MOST_SHOWN):
        characters += len(request.text)
        if shown and characters > _MOST_SHOWN_CHARACTERS:
            break
        shown.append(request)
    return tuple(shown)


def _some_of(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_MOST_SHOWN]) + (", …" if len(listed) > _MOST_SHOWN else "")
