"""Validates what comes from outside: a person's answer to a question, and a message that was sent for a wait."""

from goalward.activities.actions import find_action
from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.user_code.run_user_code import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import check_nesting, parse_json, validate
from goalward.authoring.tools.tool_interface import schema_problems
from goalward.core.copying import with_fields
from goalward.protocol.base_work import WorkResult
from goalward.protocol.manifest import Message
from goalward.protocol.sent import Sent
from goalward.protocol.untrusted import action_source
from goalward.protocol.work import ActionResult, AnswerWork, FormWork, MessageWork


async def read_answer(worker: WorkerState, attempt: Attempt, work: AnswerWork) -> ActionResult:
    """Return the output of a question or a wait, or fail with what does not fit."""
    _, action = find_action(worker, attempt, work.action)
    if work.timed_out and action.otherwise is None:
        raise CodeNotOnWorker("a deploy removed its otherwise=")

    value = await worker.values(attempt).get(work.value)

    def read() -> Message:
        if work.timed_out:
            return message_type(action.otherwise).encode(action.otherwise(), work.step)
        kind = message_type(action.output)
        check_nesting(value, "the answer")
        return kind.encode(validate(kind.adapter, value, "the answer"), work.step)

    output = await (_read_sent(worker, attempt, work.sent, work.step) if work.sent else off_loop(read, action.label))
    if work.sent and action.untrusted:
        output = with_fields(output, untrusted=(action_source(work.action),))
    return ActionResult(output=await worker.values(attempt).put_message(output))


async def check_message(worker: WorkerState, attempt: Attempt, work: MessageWork) -> WorkResult:
    """Fail unless a message that was sent to the run fits its class."""
    await _read_sent(worker, attempt, work.sent, 0)
    return WorkResult()


async def check_form(worker: WorkerState, attempt: Attempt, work: FormWork) -> WorkResult:
    """Fail unless an answer fits an MCP server's form, which has only the plain fields that it names."""
    value = await worker.values(attempt).get(work.value)
    form = {**work.form, "type": "object", "additionalProperties": False}
    if problems := await off_loop(lambda: schema_problems(form, value), "checking the answer"):
        raise AttemptFailed("invalid", f"the answer does not fit: {problems}")
    return WorkResult()


async def _read_sent(worker: WorkerState, attempt: Attempt, sent: Sent, step: int) -> Message:
    name, label = sent.type or "", f"reading a {sent.type}"
    cls = worker.agent(attempt).blueprint().classes.get(name)
    if cls is None:
        raise CodeNotOnWorker(f"a deploy removed {name}")
    kind = message_type(cls)
    data = await worker.values(attempt).get(await off_loop(lambda: parse_json(sent.text, name), label))

    def read() -> Message:
        # What was made from an object is read as a stored message is, and not as JSON that a person typed.
        return kind.encode(kind.decode(data) if sent.envelope.classes else validate(kind.adapter, data, name), step)

    message: Message = await off_loop(read, label)
    return message
