"""Waits between the rounds of an MCP call: for a person to answer the server, or for the server's task."""

import contextlib
import itertools
from typing import Any

from goalward.core.copying import with_fields
from goalward.protocol.base_work import WorkResult
from goalward.protocol.failure import FailureError
from goalward.protocol.keys import tool_request_id
from goalward.protocol.manifest import Message
from goalward.protocol.mcp_tasks import NEXT_ROUND, ServerQuestion
from goalward.protocol.record import digest
from goalward.protocol.status import Request
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.work import FormWork

from ..scope import Scope
from ..state.frame import Frame
from ..state.run_state import RunState

_LONGEST_PAUSE = 300
_MOST_CALLS = 20
"""How often a server may answer a call with a wish to be called again."""


async def finish_call(run: RunState, frame: Frame, work: ToolWork, result: ToolResult, summary: str) -> ToolResult:
    """Return the result of the call's last round, or raise FailureError.

    A call that the run gives up gets a last round too, which cancels its task and closes it in the ledger.
    """
    waited, activity_id = 0.0, f"{work.use.ref}-{work.use.tool}{NEXT_ROUND}"
    while before := result.unfinished:
        work = with_fields(work, round=work.round + 1, handed_to=frame.handed_to)
        try:
            if run.capacity.used() >= 1 or (work.round > _MOST_CALLS and not before.task):
                before = with_fields(before, is_abandoned=True)
            elif before.questions:
                answers = {one.key: await _ask(run, frame, work, one) for one in before.questions}
                before = with_fields(before, answers=answers, questions=())
            elif before.poll_seconds:  # The longer a task takes, the less often it is looked at.
                waited += (pause := min(max(before.poll_seconds, waited / 5), _LONGEST_PAUSE))
                with contextlib.suppress(TimeoutError), run.holding(frame):
                    await frame.scope.until(lambda: False, pause, "Waiting for the server's task")
        except FailureError:
            before = with_fields(before, is_abandoned=True)
        with frame.working():
            result = await run.dispatcher.perform(
                Scope(),
                with_fields(work, unfinished=with_fields(before, poll_seconds=before.poll_seconds or 1)),
                ToolResult,
                name=work.use.tool,
                activity_id=f"{activity_id}{work.round}",
                summary=summary,
            )
    return result


async def _ask(run: RunState, frame: Frame, work: ToolWork, question: ServerQuestion) -> Any:
    """Return a person's answer, or None if they have denied one."""
    id, numbers = tool_request_id(digest(work.key, work.use.ref, work.round, question.key)), itertools.count(1)

    async def read(value: Any) -> Message:
        check, name = FormWork(form=question.answer_schema, value=value), f"{id}-answer-{next(numbers)}"
        await run.dispatcher.perform(frame.scope, check, WorkResult, name="check answer", activity_id=name, summary="")
        return Message(type="Answer", data=value)

    request = Request(
        id=id,
        kind="question",
        **frame.where,
        name=work.use.tool,
        text=f'The MCP server "{work.source.partition(":")[2]}" asks: {question.text}',
        answer_schema=question.answer_schema,
        tool_call=work.use.ref,
        on_denial="tell_model",
    )
    with run.holding(frame):
        answer = await run.requests.await_answer(frame.scope, request, None, read, may_time_out=True)
    return answer.data if answer else None
