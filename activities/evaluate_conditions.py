"""Evaluates conditions, and an agent's belief deriver."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.referrals import referral_for
from goalward.activities.user_code.decisions import as_verdict, chosen_function, run_decision
from goalward.activities.worker_state import WorkerState
from goalward.authoring.context.context import Context
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.blueprint import Blueprint
from goalward.authoring.definition.expressions import cel, fields_of
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from goalward.core.text.display import preview
from goalward.protocol.manifest import Message
from goalward.protocol.work import ConditionCheck, ObserveResult, ObserveWork


async def observe(worker: WorkerState, attempt: Attempt, work: ObserveWork) -> ObserveResult:
    """Return each condition's verdict. One whose predicate no worker has any more gets none."""
    agent = worker.agent(attempt)
    blueprint, verdicts = agent.blueprint(), {}
    for check in work.checks:
        predicate = blueprint.predicates.get(check.name)
        if predicate is None and check.expression is None:
            lack = CodeNotOnWorker(f"the predicate {check.name} is not on this worker")
            if await referral_for(worker, attempt, lack):
                raise lack
            continue
        label, messages = f'the condition "{check.name}"', await worker.values(attempt).get_messages(check.messages)
        function = predicate and predicate.function
        with contextlib.ExitStack() as stack:
            context = None
            if predicate and predicate.context:
                bridge = stack.enter_context(contextlib.closing(ContextBridge(worker, attempt)))
                context = bridge.context(agent, "", await worker.deps_of(attempt))
            evaluate = functools.partial(_evaluate, blueprint, check, messages, context)
            on = await worker.loop_for(attempt, function)
            verdict = await run_decision(evaluate, function, work.timeout, label, on)
        verdicts[check.name] = as_verdict(verdict, label)
    derived = await _derive(worker, attempt, agent, work) if work.derive else {}
    return ObserveResult(verdicts=verdicts, derived=derived)


def _evaluate(blueprint: Blueprint, check: ConditionCheck, messages: Sequence[Message], context: Context | None) -> Any:
    """Return what the condition's predicate gives, or its expression if this worker has no such predicate."""
    if predicate := blueprint.predicates.get(check.name):
        return predicate.call(messages, blueprint.classes, context)()
    (message,) = messages  # A deploy reworded the expression, so the run's own copy of it is used.
    if message.type not in blueprint.classes:
        raise Invalid(f"a deploy removed {message.type}")
    return cel(check.expression or "", fields_of(message_type(blueprint.classes[message.type]).decode(message.data)))


async def _derive(worker: WorkerState, attempt: Attempt, agent: AgentDefinition, work: ObserveWork) -> dict[str, bool]:
    """Return the beliefs that the agent's deriver reads from the mailbox."""
    if (deriver := chosen_function(agent.beliefs, work.deriver, "belief deriver")) is None:
        return {}
    mailbox = ContextBridge(worker, attempt).context(agent, "").mailbox
    on = await worker.loop_for(attempt, deriver)
    derived = await run_decision(lambda: deriver(mailbox), deriver, work.timeout, "the belief deriver", on)
    if not isinstance(derived, Mapping):
        found = preview(repr(derived), 100)
        raise AttemptFailed("invalid", f"the belief deriver must return a mapping of names to bool, not {found}")
    return {str(name): as_verdict(value, f'the belief "{name}"') for name, value in derived.items()}
