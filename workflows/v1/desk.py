"""Where a run waits for people: approvals and questions."""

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
from goalward.records.failure import FailureError, failed
from goalward.records.manifest import Message
from goalward.records.status import Request
from goalward.text.display import choices

from .reporter import Reporter
from .scope import Scope

_VERDICTS = {"approve": "approved", "deny": "denied", "answer": "answered"}


@dataclass
class _Open:
    request: Request
    opened_in: int
    """The history length, which names the workflow task."""
    read: Callable[[Any], Awaitable[Message | None]] | None
    reading: bool = False
    answer: Answered | None = None
    message: Message | None = None


class Desk:
    def __init__(self, reporter: Reporter, approved: Iterable[str]) -> None:
        self.approved = list(approved)
        self._reporter = reporter
        self._open: dict[str, _Open] = {}
        self._closed: dict[str, Answered] = {}
        self._waiting_sub_runs: set[str] = set()

    @property
    def waiting(self) -> bool:
        return bool(self._open or self._waiting_sub_runs)

    async def approval(self, scope: Scope, request: Request, timeout: float | None) -> None:
        """Return once approved. The id is a hash of all that is asked, so a yes covers nothing else."""
        await scope.until(lambda: request.id not in self._open)
        if request.id not in self.approved:
            await self.ask(scope, request, timeout)

    async def ask(
        self,
        scope: Scope,
        request: Request,
        timeout: float | None,
        read: Callable[[Any], Awaitable[Message | None]] | None = None,
    ) -> Message | None:
        scope.check()
        if timeout:
            request = request.model_copy(update={"deadline": workflow.now() + timedelta(seconds=timeout)})
        entry = self._open[request.id] = _Open(request, workflow.info().get_current_history_length(), read)
        self._reporter.note(Waiting(**self._reporter.stamp(), step=request.step, request=request))
        self._publish()
        try:
            await scope.until(lambda: entry.answer is not None, timeout)
        except TimeoutError:
            await workflow.wait_condition(lambda: not entry.reading)
            if entry.answer is None:
                self._close(entry, "timed out", Verdict())
        except FailureError:
            pass  # The scope has stopped; that is raised below, once the request is withdrawn.
        del self._open[request.id]
        self._publish()
        if entry.answer and entry.answer.verdict in ("approved", "answered"):
            # The SDK hands over an answer before a cancel that came with it, or even before it.
            await workflow.sleep(0.001, summary="Checking for a cancel")
        scope.check()
        answer = entry.answer
        assert answer is not None
        if answer.verdict in ("approved", "answered"):
            return entry.message
        if answer.verdict == "timed out":
            refusal = failed(
                "denied", f"nobody answered for {request.name} within {timeout:g} s, which counts as a denial"
            )
        else:
            who, why = f" by {answer.by}" if answer.by else "", f" ({answer.note})" if answer.note else ""
            refusal = failed("denied", f"{request.name} was denied{who}{why}")
        scope.stop(refusal.failure)
        raise refusal

    def sub_run_waits(self, run: str, waits: bool) -> None:
        if waits != (run in self._waiting_sub_runs):
            self._waiting_sub_runs ^= {run}
            self._publish()

    def accept(self, verb: str, args: Sequence[RawValue]) -> tuple[_Open, Verdict]:
        """Find the request that an answer is for, or refuse it. This changes nothing."""
        if verb not in _VERDICTS:
            raise _refusal(f'A run has no update "{verb}". {choices(verb, _VERDICTS, "updates")}')
        verdict = _parse(verb, args)
        entry = self._find(verdict.request)
        if entry.request.kind == "approval" and verb == "answer":
            raise _refusal(f"{entry.request.name} waits for an approval, not an answer: use approve or deny.")
        if entry.request.kind == "question" and verb == "approve":
            raise _refusal(f"{entry.request.name} asks a question, not for an approval: use answer or deny.")
        return entry, verdict

    async def take(self, verb: str, args: Sequence[RawValue]) -> Answered:
        entry, verdict = self.accept(verb, args)
        if entry.read and isinstance(verdict, Answer):
            entry.reading = True
            try:
                entry.message = await entry.read(verdict.value)
            except FailureError as error:
                raise _refusal(error.failure.message) from None
            finally:
                entry.reading = False
        return self._close(entry, _VERDICTS[verb], verdict)

    def _find(self, wanted: str | None) -> _Open:
        free = {key: entry for key, entry in self._open.items() if entry.answer is None and not entry.reading}
        if wanted is None:
            # Nobody can have seen a request that opened in this very task. An answer that arrives with
            # it is a double click, or an old one that a reset sent again.
            now = workflow.info().get_current_history_length()
            seen = [entry for entry in free.values() if entry.opened_in < now]
            if len(seen) == 1:
                return seen[0]
            if seen:
                raise _refusal(f'Several requests are open; name one of {", ".join(free)} as "request".')
            if self._waiting_sub_runs:
                raise _refusal(f"Answer the sub-run that waits: {', '.join(sorted(self._waiting_sub_runs))}.")
            wanted = next(reversed(self._closed), None)
            if wanted is None or free:
                raise _refusal("This run is not waiting for an answer.")
        if wanted in free:
            return free[wanted]
        if earlier := self._closed.get(wanted):
            raise _refusal(f"Request {wanted} was already {earlier.verdict} at {earlier.at:%Y-%m-%d %H:%M:%S} UTC.")
        raise _refusal(f'No request "{wanted}" is open. {choices(wanted, free, "requests")}')

    def _close(self, entry: _Open, outcome: Any, verdict: Verdict) -> Answered:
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
            self.approved.append(request.id)
        self._reporter.note(entry.answer)
        return entry.answer

    def _publish(self) -> None:
        waiting = tuple(entry.request for entry in self._open.values())
        self._reporter.publish(state="waiting" if self.waiting else "running", waiting=waiting)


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
