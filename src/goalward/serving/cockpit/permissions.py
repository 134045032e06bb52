"""Who is asking the cockpit, and what they may see and do."""

import copy
from collections.abc import Awaitable, Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal, get_args

from fastapi import Depends, HTTPException, Request

from goalward.client.client import Client
from goalward.client.run import Run
from goalward.core.errors import GoalwardError
from goalward.protocol.tenants import checked_tenant, tenant_of
from goalward.serving.http_access import ClientSource, client_dependency
from goalward.serving.service import Access, RunService

Role = Literal["view", "approve", "operate"]
ROLES: tuple[Role, ...] = get_args(Role)
ALL_TENANTS = "*"
_ABOVE_TENANTS = ("prices", "priority")
"""With these options, a tenant could get around its limit or its fair share."""


@dataclass(frozen=True)
class CockpitAccess:
    """What a person may do in the cockpit. The host's `access` dependency returns this, or raises `HTTPException`.

    Attributes:
        name: Who it is. The trace records this as each answer's `by`. With None, they may type any name.
        role: "view" reads. "approve" also approves, denies and answers. "operate" also starts, sends, steers, stops,
            cancels and retries runs, and pauses schedules.
        tenants: The names of the tenants whose runs they see. "*" means all, and the runs with no tenant too.
    """

    name: str | None
    _: KW_ONLY
    role: Role
    tenants: Collection[str] | Literal["*"]

    def __post_init__(self) -> None:
        if self.role not in ROLES:
            raise GoalwardError(f'A role is "view", "approve" or "operate", not {self.role!r:.80}.')
        if self.tenants != ALL_TENANTS:
            if isinstance(self.tenants, str) or not isinstance(self.tenants, Collection):
                raise GoalwardError(f'tenants= takes a list of names, or "*", unlike {self.tenants!r:.80}.')
            object.__setattr__(self, "tenants", tuple(dict.fromkeys(map(checked_tenant, self.tenants))))


def full_access() -> CockpitAccess:
    """Return the access of whoever has passed the guard of a cockpit with no login."""
    return CockpitAccess(None, role="operate", tenants="*")


class Visitor:
    """One request's way to the runs, within its tenants. Routes have no other client."""

    def __init__(self, client: Client, access: CockpitAccess) -> None:
        self._client, self.name, self.role = client, access.name, access.role
        self.connection = client.connection
        self.tenants = None if access.tenants == ALL_TENANTS else tuple(access.tenants)
        """None stands for all."""
        if client.tenant:
            self.tenants = (client.tenant,) if self.tenants is None or client.tenant in self.tenants else ()
        if self.tenants == ():
            raise HTTPException(403, "You have access to no tenant.")

    @property
    def clients(self) -> list[Client]:
        """The clients that together see all that this visitor may."""
        return [self._client] if self.tenants is None else [self._client.for_tenant(one) for one in self.tenants]

    def client_for(self, tenant: Any) -> Client:
        """Return the client with which to start something for this tenant, or with None for the visitor's only one."""
        if tenant is None and len(self.clients) == 1:
            return self.clients[0]
        if tenant is None:
            raise HTTPException(422, f"Name the tenant: {', '.join(self.tenants or ())}.")
        if self.tenants is not None and tenant not in self.tenants:
            raise HTTPException(403, "That tenant is not one of yours.")
        return self._client.for_tenant(tenant)

    def client_of(self, id: str) -> Client:
        """Return the client for a run's id. It finds nothing under another tenant's, just as under an unused one."""
        return next((one for one in self.clients if one.tenant == tenant_of(id)), self.clients[0])

    def service(self, client: Client, by: str | None = None, options: dict[str, Any] | None = None) -> RunService:
        """Return the service on one of the visitor's clients. `by` is a typed name, which a login overrules."""
        self.check_options(options or {})
        return RunService(client, Access("", may_answer=self.role != "view", name=self.name or by), options)

    def run(self, id: str) -> Run:
        return self.client_of(id).get_run(id)

    def only_of(self, tenant: str | None) -> "Visitor":
        """Return the visitor as one who sees only this tenant, or none at all if it is not one of theirs."""
        narrowed = copy.copy(self)
        if tenant:
            narrowed.tenants = (tenant,) if self.tenants is None or tenant in self.tenants else ()
        return narrowed

    def check_options(self, options: Collection[str]) -> None:
        if self.tenants is not None and (refused := [name for name in _ABOVE_TENANTS if name in options]):
            raise HTTPException(403, f"Only an operator of all tenants may set the option {refused[0]}.")


def admitting(client: ClientSource, access: Any) -> Callable[..., Awaitable[None]]:
    """Return the dependency that every request goes through first. Raises DefinitionError if an argument is wrong."""
    connect = client_dependency("cockpit", client, access, 'CockpitAccess(user.email, role="view", tenants="*")')

    async def admit(
        request: Request,
        allowed: Annotated[Any, Depends(access)],
        connected: Annotated[Any, Depends(connect)],
    ) -> None:
        if not isinstance(allowed, CockpitAccess):
            raise TypeError(f"access= must return a goalward.web.CockpitAccess, not {type(allowed).__name__}.")
        request.state.goalward_visitor = Visitor(connected, allowed)

    return admit


def _with_role(role: Role) -> Any:
    async def visitor(request: Request) -> Visitor:
        found: Visitor = request.state.goalward_visitor
        if ROLES.index(found.role) < ROLES.index(role):
            raise HTTPException(403, f'That needs the role "{role}", and yours is "{found.role}".')
        return found

    return Depends(visitor)


Viewer = Annotated[Visitor, _with_role("view")]
Approver = Annotated[Visitor, _with_role("approve")]
Operator = Annotated[Visitor, _with_role("operate")]
