"""Reads the input of an `approve`, `deny` or `answer` update. Pure: no Temporal calls."""

import json
from collections.abc import Sequence

from pydantic import ValidationError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from goalward._sdk.errors import PlainError
from goalward.records.calls import Answer, Verdict


def parse_verdict(verb: str, args: Sequence[RawValue]) -> Verdict:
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
        raise refusal(f"{verb} takes {optional} {usage}. Nothing was recorded.") from None


def refusal(message: str) -> ApplicationError:
    return PlainError(message, type="AnswerRefused", non_retryable=True)
