"""Which tenant something belongs to. Its stored name says so: `tenant=acme:invoice-7`.

That holds for the ids of runs, conversations and schedules, and for the scopes of facts. So two tenants can use one
name, all that is kept by a name is kept apart, and Temporal and the store can choose by tenant without any codec.
"""

import re

from temporalio.common import Priority

from goalward.core.errors import GoalwardError

TENANT_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}"
"""Temporal takes a fairness key of up to 64 bytes."""
PRIORITIES = range(1, 6)
_TENANT = re.compile(TENANT_PATTERN)
_PREFIX = re.compile(f"tenant=({TENANT_PATTERN}):")


def checked_tenant(tenant: object) -> str:
    """Return the name of a tenant, or raise GoalwardError."""
    if not (isinstance(tenant, str) and _TENANT.fullmatch(tenant)):
        allowed = '1 to 64 ASCII letters, digits and "_.@-", with a letter or digit first'
        raise GoalwardError(f"A tenant's name is {allowed}, unlike {tenant!r:.80}.")
    return tenant


def prefix_of(tenant: str | None) -> str:
    return f"tenant={tenant}:" if tenant else ""


def tenant_of(name: str | None) -> str | None:
    return found[1] if (found := _PREFIX.match(name or "")) else None


def without_tenant(name: str) -> str:
    return name.removeprefix(prefix_of(tenant_of(name)))


def within(tenant: str | None, name: str) -> str:
    """Return what a name means to a tenant. Another tenant's becomes one of its own, and so finds nothing."""
    return name if tenant_of(name) == tenant else prefix_of(tenant) + name


def new_id_within(tenant: object, id: object) -> str:
    """Return the whole id for something new, or raise GoalwardError. Users choose ids, so one picks no tenant."""
    if not isinstance(id, str):
        raise GoalwardError(f"An id is text, unlike {id!r:.80}.")
    if tenant is None and (named := tenant_of(id)):
        raise GoalwardError(f'The id {id!r:.80} is a tenant\'s. Start it with the option tenant="{named}".')
    return id if tenant is None else within(checked_tenant(tenant), id)


def priority_of(workflow_id: str, options: object = None) -> Priority:
    """Return a workflow's place in Temporal's queues. Its JSON `options` need not have been validated."""
    level = options.get("priority") if isinstance(options, dict) else None
    return Priority(level if type(level) is int and level in PRIORITIES else None, tenant_of(workflow_id))
