"""Reads the input of an `approve`, `deny` or `answer` update. Pure: no Temporal calls."""

import json
from collections.abc import Sequence

from pydantic import ValidationError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from goalward._sdk.temporal_errors import PlainError
from goalward.core.text.numbers import float_or_text
from goalward.protocol.calls import Answer, Approval, Verdict

_MOST_CHARACTERS = 100_000


def parse_verdict(verb: str, args: Sequence[RawValue]) -> Verdict:
    """Return what an update's input says, or raise a refusal that shows the input it takes."""
    own = {"answer": ', "value": ANSWER', "approve": ', "edit": {ARGUMENT: VALUE}'}.get(verb, "")
    usage = '{"request": ID, "by": NAME, "note": TEXT' + own + "}"
    try:
        (value,) = [json.loads(arg.payload.data or "null", parse_float=float_or_text) for arg in args] or [None]
        if verb != "answer":
            verdict = (Approval if verb == "approve" else Verdict).model_validate({} if value is None else value)
            if len(verdict.model_dump_json()) > _MOST_CHARACTERS:  # It goes into a memo.
                raise refusal(f"An edit may have up to {_MOST_CHARACTERS:,} characters. Nothing was recorded.")
            return verdict
        wrapped = isinstance(value, dict) and {"value"} < set(value) <= set(Answer.model_fields)
        answer = Answer.model_validate(value if wrapped else {"value": value})
        Answer.model_validate_json(answer.model_dump_json())  # Refuses what history could not hold.
        return answer
    except (ValidationError, ValueError, RecursionError):
        optional = "the answer, or" if verb == "answer" else "no input, or any of"
        raise refusal(f"{verb} takes {optional} {usage}. Nothing was recorded.") from None


def refusal(message: str) -> ApplicationError:
    """Return the error with which an update is refused."""
    return PlainError(message, type="AnswerRefused", non_retryable=True)
