"""Gives each message of a conversation its place, once the turn before it has ended and is in the history."""

import asyncio
import contextlib

from temporalio.api.enums.v1 import WorkflowExecutionStatus

from goalward.client.connection import Connection
from goalward.client.histories import read_folded
from goalward.client.raw_history import latest_execution
from goalward.core.cancelling import in_background
from goalward.core.copying import with_fields
from goalward.core.errors import NoSuchRun
from goalward.core.limits import LOCAL_STORE_SECONDS
from goalward.core.text.attachments import label, replace_attachments
from goalward.core.text.display import preview
from goalward.ledger.views import finished_calls
from goalward.observe.trace import Trace
from goalward.protocol.chat import ChatMessage
from goalward.protocol.conversation_records import Admission, Admitted
from goalward.protocol.events import ModelCalled, ToolCalled
from goalward.protocol.finished_calls import FinishedCalls
from goalward.protocol.said import Exchange, SavedTurn, ending_note
from goalward.protocol.untrusted import joined
from goalward.store.large_values import LargeValues
from goalward.store.store import StoreError
from goalward.store.turns import Row

_CANNOT_SAVE = (
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TERMINATED,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
)
_SECONDS_TO_COLLECT = 120


class Admissions:
    """Answers one worker's requests for admission without waiting long for the store.

    They are local activities, so each holds one of the worker's few workflow tasks, which all other runs need. One that
    takes longer goes on in the background, and the conversation's next request gets its answer.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._under_way: dict[Admission, asyncio.Task[Admitted]] = {}

    async def admit(self, admission: Admission) -> Admitted:
        task = self._under_way.pop(admission, None) or in_background(admit(self._connection, admission))
        if not (await asyncio.wait([task], timeout=LOCAL_STORE_SECONDS))[0]:
            self._under_way[admission], loop = task, asyncio.get_running_loop()
            task.add_done_callback(lambda _: loop.call_later(_SECONDS_TO_COLLECT, self._under_way.pop, admission, None))
            return Admitted(wait_for="Waiting for the store.")
        try:
            return task.result()
        except StoreError as error:
            return Admitted(wait_for=f"Waiting for the store. {error}")


async def admit(connection: Connection, admission: Admission) -> Admitted:
    """Return the message's turn, or what it must wait for, or neither if it repeats one that has had its turn."""
    turns = connection.turns(admission.conversation)
    own, last = await turns.find_and_last(admission.run)
    if own:
        return Admitted(turn=await turns.turn(own.position) if own.token == admission.token else None)
    if await connection.archive.is_erased(admission.run):
        return Admitted()
    if last and not await save_if_ended(connection, admission.conversation, last):  # It was retried or reset.
        return Admitted(wait_for="Waiting for the turn before to end.")
    return Admitted(turn=await turns.add(admission, last.position + 1 if last else 1))


async def save_if_ended(connection: Connection, conversation: str, row: Row) -> bool:
    """Return whether a turn has ended, and make sure that one which has is in the store.

    A turn that was terminated has saved nothing itself, so what it said is made from its trace.
    """
    known = await latest_execution(connection, row.run)
    if known and not known.HasField("close_time"):
        return False
    is_terminated = known is not None and known.status in _CANNOT_SAVE
    if row.is_saved and not is_terminated:
        return True
    turns, execution = connection.turns(conversation), known.execution.run_id if known else ""
    saved = next((one.turn for one in await turns.said(row.position, row.position + 1)), None)
    if saved and (not is_terminated or saved.terminated == execution):
        return True
    said, calls, turn = SavedTurn(), FinishedCalls(), await turns.turn(row.position)
    marks = [turn.untrusted, saved.untrusted if saved else ()]
    with contextlib.suppress(NoSuchRun):
        reader, trace = await read_folded(connection, row.run)
        if trace.is_open:
            return False
        # The input as the hooks have left it.
        input = reader.given[0].data if reader.given and trace.input_check else trace.input
        said = await _from_trace(with_fields(trace, input=input), connection.values_of(row.run))
        marks += [reader.fold.ledger.untrusted, *(message.untrusted for message in reader.given)]
        calls = finished_calls(reader.fold.ledger, row.run)
    if saved:  # By the execution that this one has retried, whose side effects stand too.
        said = with_fields(saved, note=" ".join(filter(None, (saved.note, said.note))) or None)
    said = with_fields(said, terminated=execution, handed_to=turn.handed_to, untrusted=joined(*marks))
    await turns.save(row.position, said, calls)
    return True


async def _from_trace(trace: Trace, values: LargeValues) -> SavedTurn:
    """Return the start of the turn's prompt, and a note with its side effects. A turn that did nothing says nothing."""
    steps = trace.steps_and_items
    if not steps:
        return SavedTurn()
    calls = [call for step in steps for call in step.calls]
    prompts = (call.prompt for call in calls if isinstance(call, ModelCalled) and call.purpose in ("chat", "create"))
    actions = trace.domain.action if trace.domain else {}
    effects = [step for step in steps if step.action in actions and actions[step.action].side_effect]
    standing = [step.action + _caveat(step.status != "completed") for step in effects if step.status != "undone"]
    standing += [
        f"{call.tool} with {preview(call.arguments)}{_caveat(call.interrupted)}"
        for call in calls
        if isinstance(call, ToolCalled) and call.effect_key and (call.interrupted or not call.error)
    ]
    said = ChatMessage(role="user", content=next(filter(None, prompts), None) or preview(trace.input))
    exchange = Exchange(step=0, messages=(await values.put_chat(said),), prompt_length=1, is_finished=False)
    input = await values.put(replace_attachments(trace.input, label))
    return SavedTurn(exchanges=(exchange,), note=ending_note(trace.status, standing), input=input)


def _caveat(is_unknown: bool) -> str:
    return " (it may not have happened)" if is_unknown else ""
