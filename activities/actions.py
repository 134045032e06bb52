"""Action bodies, their undos, and the answers to questions."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from goalward.activities.attempts import Attempt, CodeNotOnWorker
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.bridge.workflow_client import WorkflowClient
from goalward.activities.user_code.runner import off_loop, run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.definition.agent import Agent
from goalward.definition.declarations import ActionDeclaration
from goalward.definition.signature import Signature
from goalward.records.base import digest
from goalward.records.calls import UNDONE_SIGNAL
from goalward.records.manifest import Message
from goalward.records.steps import UndoRecord
from goalward.records.work import ActionResult, ActionWork, AnswerWork, BodyWork, UndoWork
from goalward.serialization.messages import message_type
from goalward.serialization.validation import Invalid, check_nesting, validate
from goalward.text.unicode import clean


async def act(host: WorkerState, attempt: Attempt, work: ActionWork) -> ActionResult:
    agent, action = _find(host, attempt, work.action)

    def finish(value: Any) -> ActionResult:
        if not action.is_question:
            return ActionResult(output=_as_message(agent, work, value))
        if not isinstance(value, str):
            raise Invalid(f"a question must return its text, not {type(value).__name__}")
        return ActionResult(question=clean(value))

    return await _run_body(host, attempt, action.signature, work, work.key, finish)


async def undo(host: WorkerState, attempt: Attempt, work: UndoWork) -> ActionResult:
    _, action = _find(host, attempt, work.action)
    if action.undo_signature is None:
        raise CodeNotOnWorker("a deploy removed its undo")
    acted = await _run_body(
        host, attempt, action.undo_signature, work, digest(work.key, "undo"), lambda _: ActionResult()
    )
    if not acted.suspended:
        record = UndoRecord(step=work.step, action=work.action, key=work.key)
        await WorkflowClient(host.client, attempt.info).signal(UNDONE_SIGNAL, record)
    return acted


async def read_answer(host: WorkerState, attempt: Attempt, work: AnswerWork) -> ActionResult:
    _, action = _find(host, attempt, work.action)
    kind = message_type(action.output)

    def read() -> Message:
        check_nesting(work.value, "the answer")
        return kind.encode(validate(kind.adapter, work.value, "the answer"), work.step)

    return ActionResult(output=await off_loop(read, action.label))


def _find(host: WorkerState, attempt: Attempt, name: str) -> tuple[Agent, ActionDeclaration]:
    agent = host.agent(attempt.agent)
    if name not in agent.actions:
        raise CodeNotOnWorker("no worker has this action any more; a deploy removed or renamed it")
    return agent, agent.actions[name]


async def _run_body(
    host: WorkerState,
    attempt: Attempt,
    signature: Signature,
    work: BodyWork,
    key: str,
    finish: Callable[[Any], ActionResult],
) -> ActionResult:
    agent, line = host.agent(attempt.agent), ContextBridge(host, attempt, may_call=True)
    context = line.context(agent, key) if signature.context else None

    def call() -> Any:
        try:
            bound = signature.call(work.messages, agent.blueprint().classes, context)
        except Invalid as error:
            raise CodeNotOnWorker(f"its messages no longer fit the deployed code: {error}") from None
        attempt.begun = True
        return bound()

    is_async, label = inspect.iscoroutinefunction(signature.function), f"{agent.name}: {work.action}"
    running: Coroutine[Any, Any, ActionResult] = run_user_code(
        call, then=finish, is_async=is_async, timeout=work.timeout, label=label
    )
    if context is None:
        return await running
    body, suspended = asyncio.ensure_future(running), asyncio.ensure_future(line.suspended.wait())
    try:
        await asyncio.wait([body, suspended], return_when=asyncio.FIRST_COMPLETED)
        return body.result() if body.done() else ActionResult(suspended=True)
    finally:
        body.cancel()
        suspended.cancel()
        line.close()


def _as_message(agent: Agent, work: ActionWork, value: Any) -> Message | None:
    """A subclass that no signature names is posted as its nearest parent that one does."""
    known = agent.blueprint().classes
    if value is None and None in work.outputs:
        return None
    for cls in type(value).__mro__:
        if cls.__name__ in work.outputs and known.get(cls.__name__) is cls:
            return message_type(cls).encode(value, work.step)
    promised = " or ".join(str(name) for name in work.outputs)
    found = "None" if value is None else f"the class {value.__name__}" if isinstance(value, type) else None
    mend = "; an `await` is missing" if inspect.iscoroutine(value) else ""
    raise Invalid(f"it returned {found or type(value).__name__}, not {promised}{mend}")
