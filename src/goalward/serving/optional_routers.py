"""The routers whose libraries are extras. Each loads its library only when it is asked for."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from fastapi import APIRouter

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.chat_input import ToInput
from goalward.client.client import Client
from goalward.core.errors import GoalwardError


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise GoalwardError(f"That needs an extra; from Goalward's folder: pip install '.[{extra}]'") from None


def mcp(
    agents: Iterable[AgentDefinition] | AgentDefinition,
    client: Client | Callable[..., Any],
    *,
    access: Callable[..., Any] | None = None,
    plain: Collection[str] = (),
    **options: Any,
) -> APIRouter:
    """Return a router that speaks MCP over streamable HTTP, with each agent as a tool. Include it with a prefix.

    Args:
        agents: The agents to offer. A worker must serve them.
        client: A `Client`, or a FastAPI dependency that gives one.
        access: A FastAPI dependency that returns an `Access`. It is required.
        plain: The names of quick agents, whose calls never become tasks.
        **options: Run options for every run, such as `budget_usd`.

    Raises:
        DefinitionError: An argument or a run option is not valid.
    """
    with needing("mcp"):
        from goalward.serving.mcp.transports import mcp_router, tools_for
    listed = [agents] if isinstance(agents, AgentDefinition) else agents
    return mcp_router(tools_for(listed, plain, options.get("goal")), client, access, options)


def a2a(
    agent: AgentDefinition,
    client: Client | Callable[..., Any],
    *,
    access: Callable[..., Any] | None = None,
    to_input: ToInput | None = None,
    url: str | None = None,
    **options: Any,
) -> APIRouter:
    """Return a router that speaks A2A 1.0 over JSON-RPC, with the agent's card.

    Args:
        agent: The agent to offer. A worker must serve it.
        client: A `Client`, or a FastAPI dependency that gives one.
        access: A FastAPI dependency that returns an `Access`. It is required, for the card too.
        to_input: Makes the agent's input from a message's text and files, as for `agui`. A data part needs none.
        url: The address that the card gives. By default, the one at which the card was asked for.
        **options: Run options for every task, such as `budget_usd`.

    Raises:
        DefinitionError: An argument or a run option is not valid.
    """
    with needing("a2a"):
        from goalward.serving.a2a.a2a_routes import a2a_router
    return a2a_router(agent, client, access, to_input, url, options)
