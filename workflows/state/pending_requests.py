"""The approvals and questions that a run waits on, and people's answers to them."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from goalward._sdk.errors import PlainError
from goalward.records.calls import Answer, Verdict
from goalward.records.events import Answered, Waiting
from goalward.records.failure import Failure, FailureError
from goalward.records.manifest import Message
from goalward.records.status import OPEN_STATES, Request
from goalward.text.display import choices

from ..capacity import HISTORY_IS_FULL, MAX_UPDATES, Capacity, weight
from ..reporting.reporter import Reporter
from ..scope import Scope

ReadAnswer = Callable[[Any], Awaitable[Message | None]]
"""Validates a person's answer and returns its message, or raises FailureError."""

_VERDICTS = {"approve": "approved", "deny": "denied", "answer": "answered"}
_MOST_SHOWN = 10
_MOST_SHOWN_CHARACTERS = 4000


@dataclass
class _OpenRequest:
    request: Request
    opened_in: int
    """The history length, which names the workflow task."""
    read: ReadAnswer | None
    is_being_read: bool = False
    answer: Answered | None = None
    message: Message | None = None


class PendingRequests:
    def __init__(self, reporter: Reporter, capacity: Capacity, approved: Iterable[str]) -> None:
        self.approved = dict.fromkeys(approved)
        """The ids of the approvals that were given, in order."""
        self.has_asked = False
        """Whether this execution has opened a request, so that an answer may come, or come again."""
        self._reporter = reporter
        self._capacity = capacity
        self._open: dict[str, _OpenRequest] = {}
        self._closed: dict[str, Answered] = {}
        self._waiting_sub_runs: dict[str, None] = {}
        self._saving: asyncio.Task[None] | None = None

    @property
    def any_open(self) -> bool:
        """Whether the run, or one of its sub-runs, waits for a person."""
        return bool(self._open or self._waiting_sub_runs)

    async def await_approval(self, scope: Scope, request: Request, timeout: float | None) -> None:
        """Return once the request is approved. Equal requests have equal ids, and are asked only once."""
        await self._capacity.pace(weight(request.text))
        await scope.until(lambda: request.id not in self._open)
        if request.id not in self.approved:
            await self._wait(scope, request, timeout, None)

    async def await_answer(
        self, scope: Scope, request: Request, timeout: float | None, read: ReadAnswer
    ) -> Message | None:
        """Return the message that `read` makes of the first answer that it accepts."""
        await self._capacity.pace(weight(request.text, request.answer_schema))
        return await self._wait(scope, request, timeout, read)

    def set_sub_run_waiting(self, run: str, waits: bool) -> None:
        if waits:
            self._waiting_sub_runs[run] = None
        else:
            self._waiting_sub_runs.pop(run, None)
        self._save_status_soon()

    def validate_answer(self, verb: str, args: Sequence[RawValue]) -> tuple[_OpenRequest, Verdict]:
        """Return the request that an update is for and what it says, or raise a refusal. This changes nothing."""
        if verb not in _VERDICTS:
            raise _refusal(f'A run has no update "{verb}". {choices(verb, _VERDICTS, "updates")}')
        verdict = _parse(verb, args)
        entry = self._find(verdict.request)
        if entry.request.kind == "approval" and verb == "answer":
            raise _refusal(f"{entry.request.name} waits for an approval, not an answer: use approve or deny.")
        if entry.request.kind == "question" and verb == "approve":
            raise _refusal(f"{entry.request.name} asks a question, not for an approval: use answer or deny.")
        return entry, verdict

    async def apply_answer(self, verb: str, args: Sequence[RawValue]) -> Answered:
        """Close the request that an update is for. An answer that does not fit is refused, and leaves it open."""
        entry, verdict = self.validate_answer(verb, args)
        if entry.read and isinstance(verdict, Answer):
            entry.is_being_read = True
            try:
                entry.message = await entry.read(verdict.value)
            except FailureError as error:
                raise _refusal(error.failure.message) from None
            finally:
                entry.is_being_read = False
        return self._close(entry, _VERDICTS[verb], verdict)

    async def _wait(
        self, scope: Scope, request: Request, timeout: float | None, read: ReadAnswer | None
    ) -> Message | None:
        """Open a request and wait for its answer. A denial or a time-out stops the scope and raises FailureError."""
        scope.check()
        if self._capacity.updates + len(self._open) >= MAX_UPDATES:  # Temporal would not take its answer.
            raise FailureError(HISTORY_IS_FULL)
        if timeout:
            request = request.model_copy(update={"deadline": workflow.now() + timedelta(seconds=timeout)})
        self.has_asked = True
        entry = self._open[request.id] = _OpenRequest(request, workflow.info().get_current_history_length(), read)
        self._reporter.record_event(Waiting(**self._reporter.stamp(), step=request.step, request=request))
        self._save_status_soon()
        try:
            await scope.until(lambda: entry.answer, timeout, "Time to answer")
        except TimeoutError:
            await workflow.wait_condition(lambda: not entry.is_being_read)
            if entry.answer is None:
                self._close(entry, "timed out", Verdict())
        except FailureError:
            pass  # The scope has stopped; that is raised below, once the request is withdrawn.
        del self._open[request.id]
        self._save_status_soon()
        if entry.answer and entry.answer.verdict in ("denied", "timed out"):
            scope.stop(_denial(request, entry.answer, timeout))
        if entry.answer and entry.answer.verdict != "timed out":
            # End the task that carries the answer. The SDK hands over an answer before a cancel that came with it.
            # And Temporal fails a task that closes its run while an event waits, which would drop a denial.
            await workflow.sleep(0.001, summary="Recording the answer")
        scope.check()
        return entry.message

    def _find(self, wanted: str | None) -> _OpenRequest:
        free = {key: entry for key, entry in self._open.items() if entry.answer is None and not entry.is_being_read}
        if wanted is None:
            # Nobody can have seen a request that opened in this very task. An answer that arrives with
            # it is a double click, or an old one that a reset sent again.
            now = workflow.info().get_current_history_length()
            seen = [entry for entry in free.values() if entry.opened_in < now]
            if len(seen) == 1:
                return seen[0]
            if seen:
                raise _refusal(f'Several requests are open; name one of {_some_of(free)} as "request".')
            if self._waiting_sub_runs:
                raise _refusal(f"Answer the sub-run that waits: {_some_of(self._waiting_sub_runs)}.")
            wanted = next(reversed(self._closed), None)
            if wanted is None or free:
                raise _refusal("This run is not waiting for an answer.")
        if wanted in free:
            return free[wanted]
        if earlier := self._closed.get(wanted):
            raise _refusal(f"Request {wanted} was already {earlier.verdict} at {earlier.at:%Y-%m-%d %H:%M:%S} UTC.")
        raise _refusal(f'No request "{wanted}" is open. {choices(wanted, free, "requests")}')

    def _close(self, entry: _OpenRequest, outcome: Any, verdict: Verdict) -> Answered:
        request = entry.request
        entry.answer = self._closed[request.id] = Answered(
            **self._reporter.stamp(),
            step=request.step,
            request=request.id,
            verdict=outcome,
            by=verdict.by,
            note=verdict.note,
        )
        if outcome == "approved":
            self.approved[request.id] = None
        self._reporter.record_event(entry.answer)
        return entry.answer

    def _save_status_soon(self) -> None:
        """Save the status once the other tasks have had their turn, so that many changes make one memo update."""
        if self._saving is None:
            self._saving = asyncio.create_task(self._save_status())

    async def _save_status(self) -> None:
        await workflow.wait_condition(lambda: True)
        self._saving, status = None, self._reporter.status
        shown = _oldest(entry.request for entry in self._open.values())
        state, more = "waiting" if self.any_open else "running", len(shown) < len(self._open)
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


def _denial(request: Request, answer: Answered, timeout: float | None) -> Failure:
    if answer.verdict == "timed out":
        message = f"nobody answered for {request.name} within {timeout:g} s, which counts as a denial"
    else:
        who, why = f" by {answer.by}" if answer.by else "", f" ({answer.note})" if answer.note else ""
        message = f"{request.name} was denied{who}{why}"
    is_unanswered = answer.verdict == "timed out" and request.kind == "question"
    return Failure(kind="denied", message=message, is_unanswered=is_unanswered)


def _parse(verb: str, args: Sequence[RawValue]) -> Verdict:
    usage = '{"request": ID, "by": NAME, "note": TEXT' + (', "value": ANSWER}' if verb == "answer" else "}")
    try:
        (value,) = [json.loads(arg.payload.data or "null") for arg in args] or [None]
        if verb != "answer":
            return Verdict.model_validate({} if value is None else value)
        wrapped = isinstance(value, dict) and {"value"} < set(value) <= set(Answer.model_fields)
        answer = Answer.model_validate(value if wrapped else {"value": value})
        Answer.model_validate_json(answer.model_dump_json())  # Refuses what history could not hold.
        return answer
    except (ValidationError, ValueError, RecursionError):
        optional = "the answer, or" if verb == "answer" else "no input, or any of"
        raise _refusal(f"{verb} takes {optional} {usage}. Nothing was recorded.") from None


def _refusal(message: str) -> ApplicationError:
    return PlainError(message, type="AnswerRefused", non_retryable=True)
