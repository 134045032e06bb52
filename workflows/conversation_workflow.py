"""The workflow of one conversation. It runs a turn for each message, in order, and ends when none is left.

Its id is "AGENT/CONVERSATION". A signal-with-start brings it back for the next message, so an idle conversation is only
rows in the store. Temporal does not let a workflow end while a signal waits, so no accepted message is lost.
"""

import contextlib
from collections import deque
from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError, WorkflowAlreadyStartedError

from goalward._sdk.child_cancel import cancel_and_wait
from goalward._sdk.temporal_errors import PlainError
from goalward._sdk.wait_condition import wait_until
from goalward.core.copying import with_fields
from goalward.core.text.display import plain_markdown
from goalward.protocol.checkpoint import Checkpoint, pack_checkpoint
from goalward.protocol.conversation_records import (
    ADMIT_ACTIVITY,
    CONVERSATION_WORKFLOW,
    MAX_KEY_BYTES,
    WITHDRAW_SIGNAL,
    Admission,
    Admitted,
    Queue,
    Queued,
    Turn,
)
from goalward.protocol.record import pack, raw_json, unpack
from goalward.protocol.status import STATUS_MEMO, Status, tags_in
from goalward.protocol.tenants import priority_of, without_tenant
from goalward.protocol.turn_signals import parsed_json, queued_from, withdrawn_run

from .scope import despite_cancel

_NOTHING = raw_json("{}")
_LONGEST_PAUSE = 30
_EVENTS_PER_EXECUTION = 500
"""A client reads this workflow's history to find a turn that has not begun, so it is kept short."""


@workflow.defn(name=CONVERSATION_WORKFLOW, sandboxed=False)
class ConversationWorkflow:
    """Queues a conversation's messages, and answers them one at a time, each in a child run."""

    @workflow.init
    def __init__(self, carried: RawValue = _NOTHING) -> None:
        self._key = workflow.info().workflow_id
        self._queue: deque[Queued] = deque()
        """Its first message is the one that is being answered."""
        if workflow.info().continued_run_id:
            self._queue.extend(unpack(Queue, carried).messages)
        self._admissions = 0

    @workflow.run
    async def run(self, carried: RawValue = _NOTHING) -> None:
        agent, _, id = without_tenant(self._key).partition("/")
        if not (agent and id) or "/" in id:
            raise PlainError('The id of a conversation\'s workflow is "AGENT/CONVERSATION".', non_retryable=True)
        if len(self._key.encode()) > MAX_KEY_BYTES:
            raise PlainError(
                f"The id of a conversation's workflow has up to {MAX_KEY_BYTES} bytes.", non_retryable=True
            )
        await despite_cancel(self._answer_all(agent))  # `_is_withdrawn` sees a cancel, and each turn is cancelled.
        if self._queue:
            workflow.continue_as_new(pack(Queue(messages=tuple(self._queue))))

    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        """Queue a message, or withdraw one. Any other name counts as a message, so a misspelt one loses nothing."""
        if name == WITHDRAW_SIGNAL:
            run = withdrawn_run(args)
            self._queue = deque(with_fields(m, is_withdrawn=True) if m.run == run else m for m in self._queue)
            return
        message = queued_from(self._key, args, workflow.uuid4().hex[:12])
        if all(other.run != message.run for other in self._queue):
            self._queue.append(message)

    async def _answer_all(self, agent: str) -> None:
        """Answer the queued messages in order, until none is left or it is time to continue as new."""
        pause = 0.2
        while self._queue and (self._is_cancelled or not self._should_continue_as_new()):
            admitted = await self._admit(self._queue[0])
            workflow.set_current_details(plain_markdown(admitted.wait_for or ""))
            if admitted.wait_for:
                await workflow.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE), summary="Waiting to begin a turn")
                continue
            if admitted.turn:
                await self._answer(agent, admitted.turn)
            self._queue.popleft()
            pause = 0.2

    @property
    def _is_cancelled(self) -> bool:
        return workflow.cancellation_reason() is not None

    def _should_continue_as_new(self) -> bool:
        return self._admissions > 0 and workflow.info().get_current_history_length() > _EVENTS_PER_EXECUTION

    def _is_withdrawn(self) -> bool:
        return self._queue[0].is_withdrawn or self._is_cancelled

    async def _admit(self, message: Queued) -> Admitted:
        """Return the message's turn, a reason to wait, or neither if it is not to be answered."""
        self._admissions += 1
        try:
            raw = await workflow.execute_local_activity(
                ADMIT_ACTIVITY,
                pack(Admission(conversation=self._key, run=message.run, token=message.token)),
                result_type=RawValue,
                start_to_close_timeout=timedelta(seconds=8),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
        except (ActivityError, ApplicationError):
            return Admitted(wait_for="Waiting for the store, or for Temporal.")
        return unpack(Admitted, raw)

    async def _answer(self, agent: str, turn: Turn) -> None:
        """Run the first message's turn to its end, however it ends."""
        message = self._queue[0]
        turn = with_fields(turn, is_withdrawn=self._is_withdrawn())
        state = Checkpoint(
            turn=turn, patience=message.patience, traceparent=message.traceparent, turn_options=message.options
        )
        with contextlib.suppress(WorkflowAlreadyStartedError, ChildWorkflowError):
            child = await workflow.start_child_workflow(
                agent,
                args=[raw_json(message.input), raw_json(message.options), *pack_checkpoint(state)],
                id=message.run,
                result_type=RawValue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                priority=priority_of(message.run, parsed_json(message.options)),
                memo={STATUS_MEMO: pack(Status(agent=agent, tags=tags_in(parsed_json(message.options))))},
            )
            await wait_until(lambda: child.done() or self._is_withdrawn())
            await cancel_and_wait(child)
            await child
