"""Validates a person's answer to a question."""

from goalward.activities.actions import find_action
from goalward.activities.attempts import Attempt
from goalward.activities.user_code.runner import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.records.manifest import Message
from goalward.records.work import ActionResult, AnswerWork
from goalward.serialization.messages import message_type
from goalward.serialization.validation import check_nesting, validate


async def read_answer(worker: WorkerState, attempt: Attempt, work: AnswerWork) -> ActionResult:
    """Return the answer as the question's output, or fail with what does not fit."""
    _, action = find_action(worker, attempt, work.action)
    kind = message_type(action.output)

    def read() -> Message:
        check_nesting(work.value, "the answer")
        return kind.encode(validate(kind.adapter, work.value, "the answer"), work.step)

    return ActionResult(output=await worker.values(attempt).put_message(await off_loop(read, action.label)))
