"""Observe: turns the mailbox into beliefs. A condition is evaluated again only when its messages have changed."""

from goalward.planning import Beliefs
from goalward.records.work import ConditionCheck

from ..state.run_state import RunState
from ..steps.conditions import check_of, evaluate


class Observer:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._verdicts: dict[str, tuple[list[tuple[int, str]], bool]] = {}
        """For each condition, the messages that it was last evaluated on and what it said."""
        self._derived: dict[str, bool] = {}
        self._derived_from = -1
        """How many messages the belief deriver last saw."""

    async def observe(self) -> Beliefs:
        run, log = self._run, self._run.log
        checks = [check_of(run, c) for c in log.domain.conditions if not log.beliefs.lacks(log.domain, c.inputs)]
        stale = [c for c in checks if c.name not in self._verdicts or self._verdicts[c.name][0] != _refs(c)]
        messages = len(log.messages)
        derive = run.manifest.custom_beliefs and self._derived_from != messages
        if stale or derive:
            observed = await evaluate(run, f"{log.next_number}-observe", stale, derive)
            for check in stale:
                self._verdicts[check.name] = (_refs(check), observed.verdicts.get(check.name, False))
            if derive:
                self._derived, self._derived_from = observed.derived, messages
        log.beliefs = log.beliefs.observing((c.name, self._verdicts[c.name][1]) for c in checks)
        return log.beliefs.observing(self._derived.items()) if self._derived else log.beliefs


def _refs(check: ConditionCheck) -> list[tuple[int, str]]:
    return [message.ref for message in check.messages]
