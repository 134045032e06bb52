"""Observe: turn the mailbox into beliefs. Conditions are user code, so they run only when their messages change."""

from goalward.planning import Beliefs, Condition
from goalward.records.work import ConditionCheck, ObserveWork
from goalward.records.work import ObserveResult as Observed

from .dispatch import perform
from .state import RunState


class Observer:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._seen: dict[str, tuple[list[tuple[int, str]], bool]] = {}
        self._derived: dict[str, bool] = {}
        self._derived_from = -1

    async def observe(self) -> Beliefs:
        run, ledger = self._run, self._run.ledger
        conditions = ledger.domain.conditions
        checks = [self._check(c) for c in conditions if not ledger.beliefs.lacks(ledger.domain, c.inputs)]
        stale = [c for c in checks if c.name not in self._seen or self._seen[c.name][0] != _refs(c)]
        derive = run.manifest.custom_beliefs and self._derived_from != len(ledger.messages)
        if stale or derive:
            observed = await self._ask("observe", stale, derive)
            for check in stale:
                self._seen[check.name] = (_refs(check), observed.verdicts.get(check.name, False))
            if derive:
                self._derived, self._derived_from = observed.derived, len(ledger.messages)
        ledger.beliefs = ledger.beliefs.observing((c.name, self._seen[c.name][1]) for c in checks)
        return ledger.beliefs.observing(self._derived.items()) if self._derived else ledger.beliefs

    async def needs_approval(self, approval: Condition | bool) -> bool:
        """When the predicate cannot be asked, a person is."""
        ledger = self._run.ledger
        if isinstance(approval, bool):
            return approval
        if ledger.beliefs.lacks(ledger.domain, approval.inputs):
            return True
        return (await self._ask("approval", [self._check(approval)], False)).verdicts.get(approval.name, True)

    def _check(self, condition: Condition) -> ConditionCheck:
        return ConditionCheck(
            name=condition.name,
            messages=self._run.ledger.fill(condition.inputs),
            expression=self._run.manifest.expressions.get(condition.name),
        )

    async def _ask(self, purpose: str, checks: list[ConditionCheck], derive: bool) -> Observed:
        run = self._run
        return await perform(
            run.reporter,
            run.scope,
            ObserveWork(checks=tuple(checks), derive=derive, timeout=max(run.manifest.options.action_timeout, 5)),
            Observed,
            name="check conditions",
            activity_id=f"{run.ledger.next_step}-{purpose}",
            summary=", ".join(check.name for check in checks) or "Derive beliefs",
        )


def _refs(check: ConditionCheck) -> list[tuple[int, str]]:
    return [message.ref for message in check.messages]
