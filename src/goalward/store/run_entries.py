"""What the archive lists about a run, and the filter that chooses runs. Neither needs Temporal's SDK."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices
from goalward.protocol.tenants import checked_tenant, tenant_of

STATES = ("running", "waiting", "completed", "cancelled", "stopped", "blocked", "stuck", "failed")


class Named(Protocol):
    name: str


@dataclass(frozen=True)
class Entry:
    """What a listing needs to know about an archived execution. Times are in seconds since the epoch."""

    execution: str
    """The Temporal run id."""
    run: str
    """The Temporal workflow id."""
    agent: str
    state: str
    status: bytes | None
    """The serialized payload of the status memo, or None if the execution has none."""
    started_at: float
    closed_at: float


@dataclass(frozen=True)
class RunFilter:
    """Which runs a listing shows. Each field that is set must match the run's latest execution."""

    agent: str | None = None
    states: tuple[str, ...] = ()
    """The run must be in one of these, if there are any."""
    since: datetime | None = None
    before: datetime | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    text: str | None = None
    """Words that must all be in its id, its input, its reason or its tags."""
    tenants: tuple[str, ...] | None = None
    """The run must belong to one of these."""

    def has_tenant_of(self, run: str) -> bool:
        return self.tenants is None or tenant_of(run) in self.tenants


def run_filter(
    agent: Named | str | None = None,
    state: str | None = None,
    tags: Mapping[str, str] | None = None,
    since: datetime | None = None,
    before: datetime | None = None,
    tenant: str | None = None,
) -> RunFilter:
    """Return the filter for a user's arguments, or raise GoalwardError."""
    if state is not None and state not in STATES:
        raise GoalwardError(f'There is no state "{state}". {choices(state, STATES, "states")}')
    if not isinstance(tags, Mapping | None) or not all(isinstance(t, str) for tag in (tags or {}).items() for t in tag):
        raise GoalwardError(f'tags= maps text to text, as in {{"customer": "u-77"}}, unlike {tags!r:.80}.')
    if not all(isinstance(time, datetime | None) for time in (since, before)):
        raise GoalwardError("since= and before= take a datetime.")
    name = agent if isinstance(agent, str | None) else agent.name
    since, before = since and since.astimezone(UTC), before and before.astimezone(UTC)
    tenants = None if tenant is None else (checked_tenant(tenant),)
    return RunFilter(name or None, (state,) if state else (), since, before, dict(tags or {}), tenants=tenants)
