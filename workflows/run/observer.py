"""Observe: turns the mailbox into beliefs. A condition is evaluated once for the same messages."""

from collections.abc import Sequence

from goalward.planning import Beliefs
from goalward.protocol.failure import FailureError
from goalward.protocol.work import ConditionCheck

from ..state.run_state import RunState
from ..steps.conditions import check_of, evaluate
from .scheduler import Refs, refs_of


class Observer:
    """Evaluates conditions and the belief deriver, and remembers their verdicts."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self.verdicts: dict[tuple[str, Refs], bool | None] = {}
        self._derived: dict[str, bool] = {}
        self._derived_from = -1
        """How many messages the belief deriver last saw."""

    async def observe(self) -> Beliefs:
        """Return the current beliefs, after evaluating the conditions whose messages have changed."""
        run, log = self._run, self._run.log
        ready = [c for c in log.domain.conditions if not log.beliefs.lacks(log.domain, c.inputs)]
        checks = [check_of(run, condition, log.fill(condition.inputs)) for condition in ready]
        stale = [check for check in checks if self.verdicts.get(_key(check)) is None]
        messages = len(log.messages)
        derive = run.manifest.custom_beliefs and self._derived_from != messages
        if stale or derive:
            observed = await evaluate(run, run.scope, f"{log.next_number}-observe", stale, derive)
            self.verdicts |= {_key(check): observed.verdicts.get(check.name, False) for check in stale}
            if derive:
                self._derived, self._derived_from = observed.derived, messages
        log.beliefs = log.beliefs.observing((check.name, bool(self.verdicts[_key(check)])) for check in checks)
        return log.beliefs.observing(self._derived.items()) if self._derived else log.beliefs

    async def look_ahead(self, checks: Sequence[ConditionCheck]) -> None:
        """Evaluate conditions on the outputs of steps that are not cleared. An error counts only once they are."""
        run = self._run
        checks = list({check.name: check for check in reversed(checks)}.values())  # Verdicts come back by name.
        try:
            observed = await evaluate(run, run.scope, f"{run.log.next_number}-observe-ahead", checks)
            self.verdicts |= {_key(check): observed.verdicts.get(check.name, False) for check in checks}
        except FailureError:
            self.verdicts |= dict.fromkeys(map(_key, checks))


def _key(check: ConditionCheck) -> tuple[str, Refs]:
    return check.name, refs_of(check.messages)
