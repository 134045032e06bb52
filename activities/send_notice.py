"""Tells a receiver that a run waits for a person."""

import contextlib
import functools
import inspect
import logging
from datetime import UTC, datetime
from urllib.parse import quote

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.user_code.run_user_code import run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.authoring.definition.notice import Notice, arguments_wanted
from goalward.core.text.display import one_line
from goalward.protocol.base_work import WorkResult
from goalward.protocol.identity import AgentName
from goalward.protocol.work import NoticeWork

logger = logging.getLogger("goalward")
_AT_ONCE = 10
"""For each receiver on a worker. Notices share slots with calls, and one that hangs must not take them all."""
_LONGEST_WAIT = 900


async def send_notice(worker: WorkerState, attempt: Attempt, work: NoticeWork) -> WorkResult:
    """Send the notice. Whatever goes wrong is tried again, since a receiver or a deploy may mend it."""
    run, age = attempt.info.workflow_id or "", (datetime.now(UTC) - attempt.info.scheduled_time).total_seconds()
    wait = min(max(1, age / 2), _LONGEST_WAIT)
    alike = [one for one in worker.running.values() if getattr(one.work, "receiver", None) == work.receiver]
    if attempt in alike[_AT_ONCE:]:
        raise AttemptFailed("error", "its receiver is busy with other notices", retryable=True, wait=wait)
    url = f"{worker.settings.cockpit_url.rstrip('/')}/#run={quote(run, safe='')}"
    notice = Notice(run=run, agent=attempt.agent, request=work.request, url=url)
    try:
        if isinstance(work.receiver, int):
            await _send_to_url(worker, work.receiver, notice, work.timeout)
        else:
            await _call_on_request(worker, attempt, work.receiver, notice)
    except (AttemptFailed, CodeNotOnWorker) as error:
        logger.warning("%s: a notice could not be sent, and is tried again: %s", run, one_line(str(error), 500))
        raise AttemptFailed("error", str(error), retryable=True, wait=wait) from None
    return WorkResult()


async def _send_to_url(worker: WorkerState, position: int, notice: Notice, timeout: float) -> None:
    if position >= worker.notice_urls.count:
        raise CodeNotOnWorker(f"GOALWARD_NOTIFY has no URL {position + 1} on this worker")
    title = f"{notice.agent} {'needs an approval' if notice.request.kind == 'approval' else 'has a question'}"
    send = functools.partial(worker.notice_urls.send, position, title, notice.request.text, notice.url)
    await run_user_code(send, is_async=False, timeout=timeout, label="sending the notice")


async def _call_on_request(worker: WorkerState, attempt: Attempt, owner: AgentName, notice: Notice) -> None:
    agent, work = worker.find_agent(owner.name, owner.identity), attempt.work
    if (function := agent.on_request) is None:
        raise CodeNotOnWorker(f"{agent.name} has no on_request on this worker")
    deps = await worker.deps.of(agent, work.given_deps, work.timeout)
    with contextlib.closing(ContextBridge(worker, attempt)) as bridge:
        arguments = (notice, bridge.context(agent, "", deps))[: arguments_wanted(function)]
        await run_user_code(
            lambda: function(*arguments),
            is_async=inspect.iscoroutinefunction(function),
            timeout=work.timeout,
            label=f"{agent.name}: on_request",
            on=deps.user_loop if deps else None,
        )
