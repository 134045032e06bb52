"""Has conditions evaluated. They are users' code, so they run in an activity."""

from collections.abc import Sequence

from goalward.planning import Condition
from goalward.protocol.manifest import Message
from goalward.protocol.work import ConditionCheck, ObserveResult, ObserveWork

from ..scope import Scope
from ..state.run_state import RunState


def check_of(run: RunState, condition: Condition, messages: tuple[Message, ...]) -> ConditionCheck:
    expression = run.manifest.expressions.get(condition.name)
    return ConditionCheck(name=condition.name, messages=messages, expression=expression)


async def evaluate(
    run: RunState, scope: Scope, activity_id: str, checks: Sequence[ConditionCheck], derive: bool = False
) -> ObserveResult:
    """Return the conditions' verdicts, and with `derive` the belief deriver's beliefs too."""
    options = run.manifest.options
    return await run.dispatcher.perform(
        scope,
        ObserveWork(
            checks=tuple(checks), derive=derive, deriver=options.beliefs, timeout=max(options.action_timeout, 5)
        ),
        ObserveResult,
        name="check conditions",
        activity_id=activity_id,
        summary=", ".join(check.name for check in checks) or "Derive beliefs",
    )
