"""Goal-directed agents that survive crashes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goalward.attachment import Attachment
    from goalward.client.client import Client
    from goalward.client.conversation import Conversation
    from goalward.client.outcome import Completed, Failed, Outcome, Stuck
    from goalward.client.run import Run
    from goalward.context.context import Context
    from goalward.context.llm import Reply
    from goalward.context.mailbox import Mailbox
    from goalward.definition.agent import Agent
    from goalward.definition.conditions import Expression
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
    from goalward.hosting.serve import serve
    from goalward.records.supervision import Escalate, Fail, Replan, Retry
    from goalward.tools.decorator import tool
    from goalward.tools.mcp import McpServer
    from goalward.traces.trace import Trace

__all__ = [
    "Agent",
    "Attachment",
    "Client",
    "Completed",
    "Context",
    "Conversation",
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
    "Outcome",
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
    "Attachment": "attachment",
    "Client": "client.client",
    "Context": "context.context",
    "Conversation": "client.conversation",
    "Expression": "definition.conditions",
    "Mailbox": "context.mailbox",
    "McpServer": "tools.mcp",
    "Reply": "context.llm",
    "Run": "client.run",
    "Trace": "traces.trace",
    "serve": "hosting.serve",
    "tool": "tools.decorator",
    **dict.fromkeys(("Completed", "Failed", "Outcome", "Stuck"), "client.outcome"),
    **dict.fromkeys(("Escalate", "Fail", "Replan", "Retry"), "records.supervision"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'goalward' has no attribute {name!r}")
        return getattr(import_module(f"goalward.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
