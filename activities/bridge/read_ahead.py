"""Fetches the mailbox before an `async def` starts.

A read of `ctx.mailbox` is not awaited. If it had to ask the run, it would hold up the event loop that all of a worker's
async actions and tools share.
"""

import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

from goalward.activities.attempts import Attempt
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.authoring.definition.callables import function_behind
from goalward.core.copying import with_fields
from goalward.protocol.calls import SMALL_MAILBOX_QUERY, MailboxQuery, MailboxSnapshot, SmallMailbox


async def read_ahead(
    worker: WorkerState, attempt: Attempt, function: Callable[..., Any] | None
) -> MailboxSnapshot | None:
    """Return the run's mailbox, if it is small and the function is async and mentions it. Others pay no query."""
    inner = inspect.unwrap(function_behind(function)) if function else None
    code = getattr(inner, "__code__", None)
    if not (code and inspect.iscoroutinefunction(inner) and _mentions_mailbox(code)):
        return None
    run = WorkflowClient(worker.client, attempt.info)
    snapshot = (await run.query(SMALL_MAILBOX_QUERY, MailboxQuery(), SmallMailbox)).snapshot
    return snapshot and with_fields(snapshot, messages=await worker.values(attempt).get_messages(snapshot.messages))


def _mentions_mailbox(code: CodeType) -> bool:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return "mailbox" in code.co_names or any(map(_mentions_mailbox, nested))
