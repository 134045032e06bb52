"""Runs the bodies of actions and of their undos."""

import inspect
from collections.abc import Callable
from typing import Any

from goalward.activities.attempt_rules import CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.bridge.read_ahead import read_ahead
from goalward.activities.effect_guard import EffectGuard
from goalward.activities.user_code.exceptions import text_of
from goalward.activities.user_code.run_user_code import run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.activities.workflow_client import WorkflowClient
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.declarations import ActionDeclaration
from goalward.authoring.definition.signature import Signature
from goalward.authoring.serialization.list_types import is_instance, item_of
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from goalward.core.copying import with_fields
from goalward.core.limits import INLINE_BYTES, INLINE_ITEM_BYTES
from goalward.core.own_io import begin_stopping
from goalward.core.text.unicode import clean
from goalward.identity.origins import defined_twice, is_redefinition
from goalward.protocol.calls import UNDONE_SIGNAL
from goalward.protocol.failure import UNUSABLE_RESULT
from goalward.protocol.keys import undo_key
from goalward.protocol.manifest import Message
from goalward.protocol.steps import UndoRecord
from goalward.protocol.untrusted import action_source
from goalward.protocol.work import ActionResult, ActionWork, BodyWork, UndoWork


async def act(worker: WorkerState, attempt: Attempt, work: ActionWork) -> ActionResult:
    """Run an action's body, and return its output, the text of its question, or that it was set aside."""
    agent, action = find_action(worker, attempt, work.action)

    def finish(value: Any) -> ActionResult:
        if not action.is_question:
            try:
                return ActionResult(output=_as_message(agent, work, value))
            except Exception as error:
                if work.side_effect and not inspect.iscoroutine(value):
                    raise Invalid(UNUSABLE_RESULT + text_of(error)) from None
                raise
        if not isinstance(value, str):
            raise Invalid(
                f"a {'wait' if action.is_wait else 'question'} must return its text, not {type(value).__name__}"
            )
        return ActionResult(question=clean(value))

    guard = EffectGuard(worker, attempt, work.key, action.idempotent)
    attempt.mark.add([action_source(work.action)] * action.untrusted)

    async def run() -> ActionResult:
        result = await _run_body(worker, attempt, action.signature, work, guard, finish)
        if result.output is None:
            return result
        inline_bytes = INLINE_BYTES if work.item is None else INLINE_ITEM_BYTES
        output = with_fields(result.output, untrusted=attempt.mark.sources)
        return ActionResult(output=await worker.values(attempt).put_message(output, inline_bytes))

    result = await guard.outcome(ActionResult, run())
    if result.output and result.output.step != work.step:  # It is from an earlier try.
        return ActionResult(output=with_fields(result.output, step=work.step))
    return result


async def undo(worker: WorkerState, attempt: Attempt, work: UndoWork) -> ActionResult:
    """Run an undo, and then tell the run by signal: unlike an activity's result, a signal outlives a reset."""
    _, action = find_action(worker, attempt, work.action)
    if action.undo_signature is None:
        raise CodeNotOnWorker("a deploy removed its undo")
    guard = EffectGuard(worker, attempt, undo_key(work.key), action.idempotent or None)
    running = _run_body(worker, attempt, action.undo_signature, work, guard, lambda _: ActionResult())
    result = await guard.outcome(ActionResult, running)
    if not result.suspended:
        record = UndoRecord(step=work.step, item=work.item, action=work.action, key=work.key)
        await WorkflowClient(worker.client, attempt.info).signal(UNDONE_SIGNAL, record)
    return result


def find_action(worker: WorkerState, attempt: Attempt, name: str) -> tuple[AgentDefinition, ActionDeclaration]:
    """Return the attempt's agent and its action of this name, or raise CodeNotOnWorker."""
    agent = worker.agent(attempt)
    if name not in agent.actions:
        raise CodeNotOnWorker("no worker has this action any more; a deploy removed or renamed it")
    return agent, agent.actions[name]


async def _run_body(
    worker: WorkerState,
    attempt: Attempt,
    signature: Signature,
    work: BodyWork,
    guard: EffectGuard,
    finish: Callable[[Any], ActionResult],
) -> ActionResult:
    """Return `finish` of what the function returns, unless its calls wait for people and it is set aside first.

    A side effect that must not start again is not set aside. Its time-out stands still instead.
    """
    agent, inputs = worker.agent(attempt), list(await worker.values(attempt).get_messages(work.messages))
    deps = await worker.deps_of(attempt)
    snapshot = await read_ahead(worker, attempt, signature.function)
    await guard.clear()
    bridge = ContextBridge(worker, attempt, snapshot, guard) if signature.context else None
    context = bridge.context(agent, guard.key, deps) if bridge else None

    def call() -> Any:
        try:
            bound = signature.call(inputs, agent.blueprint().classes, context)
        except Invalid as error:
            raise CodeNotOnWorker(f"its messages no longer fit the deployed code: {error}") from None
        inputs.clear()  # The function has its own copies, and these can be large.
        attempt.begin()
        is_cleared = work.side_effect or agent.actions[work.action].outbound
        attempt.watch_plain_calls({*work.untrusted} - {action_source(work.action)} if is_cleared else ())
        if attempt.stopped_io is not None:
            begin_stopping(attempt.stopped_io)
        return bound()

    is_async, label = inspect.iscoroutinefunction(signature.function), f"{agent.name}: {work.action}"
    channel = bridge.channel if bridge else None
    running = run_user_code(
        call,
        then=finish,
        is_async=is_async,
        timeout=work.timeout,
        label=label,
        is_paused=bridge.is_waiting if bridge else lambda: False,
        on=deps.user_loop if deps else None,
        branch=channel.body if channel else None,
    )
    try:
        if bridge is None:
            result: ActionResult = await running
            return result
        return await bridge.unless_set_aside(running, ActionResult())
    finally:
        if bridge:
            bridge.close()
            await bridge.spend_reports.sent()


def _as_message(agent: AgentDefinition, work: ActionWork, value: Any) -> Message | None:
    """Return an action's output as a message. A subclass that no signature names counts as its nearest parent."""
    known = agent.blueprint().classes
    if value is None and None in work.outputs:
        return None
    for cls in type(value).__mro__:
        if cls.__name__ in work.outputs and known.get(cls.__name__) is cls:
            return message_type(cls).encode(value, work.step)
    lists = [known[name] for name in work.outputs if name in known and item_of(known[name])]
    fitting = [cls for cls in lists if is_instance(value, cls)]
    if fitting:  # The narrowest class, as for any other message. An empty list fits them all.
        narrowest = max(fitting, key=lambda cls: len(cls.__mro__)) if value else fitting[0]
        return message_type(narrowest).encode(value, work.step)
    if lists and isinstance(value, list):
        position, odd = next((n, one) for n, one in enumerate(value, 1) if not is_instance([one], lists[0]))
        raise Invalid(f"it returned a list whose item {position} is {type(odd).__name__}, not a {lists[0].__name__}")
    if any(is_redefinition(type(value), cls) for cls in known.values()):
        raise Invalid(defined_twice(type(value)))
    promised = " or ".join(str(name) for name in work.outputs)
    found = "None" if value is None else f"the class {value.__name__}" if isinstance(value, type) else None
    mend = "; an `await` is missing" if inspect.iscoroutine(value) else ""
    raise Invalid(f"it returned {found or type(value).__name__}, not {promised}{mend}")
