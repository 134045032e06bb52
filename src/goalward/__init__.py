"""Goal-directed agents that survive crashes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goalward.definition.agent import Agent
    from goalward.definition.conditions import Expression
    from goalward.definition.context import Context
    from goalward.definition.llm import Reply
    from goalward.definition.mailbox import Mailbox
    from goalward.definition.mcp import McpServer
    from goalward.definition.tools import tool
    from goalward.errors import (
        DefinitionError,
        GoalwardError,
        LoopInterrupted,
        ModelError,
        NotApplied,
        SubRunFailed,
        ToolError,
        TurnLimitReached,
    )
    from goalward.records.supervision import Escalate, Fail, Replan, Retry
    from goalward.runtime.client import Client
    from goalward.runtime.outcome import Completed, Failed, Stuck
    from goalward.runtime.run import Run
    from goalward.runtime.serve import serve
    from goalward.traces.trace import Trace

__all__ = [
    "Agent",
    "Client",
    "Completed",
    "Context",
    "DefinitionError",
    "Escalate",
    "Expression",
    "Fail",
    "Failed",
    "GoalwardError",
    "LoopInterrupted",
    "Mailbox",
    "McpServer",
    "ModelError",
    "NotApplied",
    "Replan",
    "Reply",
    "Retry",
    "Run",
    "Stuck",
    "SubRunFailed",
    "ToolError",
    "Trace",
    "TurnLimitReached",
    "serve",
    "tool",
]

# Names load on first use, so that `goalward --help` does not wait for Temporal's SDK.
_HOMES = {
    "Agent": "definition.agent",
    "Client": "runtime.client",
    "Context": "definition.context",
    "Expression": "definition.conditions",
    "Mailbox": "definition.mailbox",
    "McpServer": "definition.mcp",
    "Reply": "definition.llm",
    "Run": "runtime.run",
    "Trace": "traces.trace",
    "serve": "runtime.serve",
    "tool": "definition.tools",
    **dict.fromkeys(("Completed", "Failed", "Stuck"), "runtime.outcome"),
    **dict.fromkeys(("Escalate", "Fail", "Replan", "Retry"), "records.supervision"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'goalward' has no attribute {name!r}")
        return getattr(import_module(f"goalward.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
