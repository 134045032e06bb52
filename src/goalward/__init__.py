"""Goal-directed agents that survive crashes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from goalward.agent import Agent
    from goalward.authoring.context.context import Approval, Context
    from goalward.authoring.context.hooks import Hooks, PendingCall
    from goalward.authoring.context.llm import Reply
    from goalward.authoring.context.mailbox import Mailbox
    from goalward.authoring.definition.expressions import Expression
    from goalward.authoring.definition.notice import Notice
    from goalward.authoring.tools.decorator import tool
    from goalward.authoring.tools.handoffs import handoff
    from goalward.authoring.tools.mcp import McpServer
    from goalward.authoring.tools.skills import Skills
    from goalward.client.client import Client
    from goalward.client.conversation import Conversation
    from goalward.client.outcome import Completed, Failed, Outcome, Stuck
    from goalward.client.run import Run
    from goalward.client.schedules import Schedule
    from goalward.core.attachment import Attachment
    from goalward.errors import (
        Blocked,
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
    from goalward.observe.trace import Trace
    from goalward.protocol.supervision import Escalate, Fail, Replan, Retry

__all__ = [
    "Agent",
    "Approval",
    "Attachment",
    "Blocked",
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
    "Hooks",
    "LoopInterrupted",
    "Mailbox",
    "McpServer",
    "ModelError",
    "NotApplied",
    "Notice",
    "Outcome",
    "PendingCall",
    "Replan",
    "Reply",
    "Retry",
    "Run",
    "Schedule",
    "Skills",
    "Stuck",
    "SubRunFailed",
    "ToolError",
    "Trace",
    "TurnLimitReached",
    "handoff",
    "serve",
    "tool",
]

# Names load on first use, so that `goalward --help` does not wait for Temporal's SDK.
_HOMES = {
    "Agent": "agent",
    "Approval": "authoring.context.context",
    "Attachment": "core.attachment",
    "Client": "client.client",
    "Context": "authoring.context.context",
    "Conversation": "client.conversation",
    "Expression": "authoring.definition.expressions",
    "Mailbox": "authoring.context.mailbox",
    "McpServer": "authoring.tools.mcp",
    "Notice": "authoring.definition.notice",
    "Reply": "authoring.context.llm",
    "Run": "client.run",
    "Schedule": "client.schedules",
    "Skills": "authoring.tools.skills",
    "Trace": "observe.trace",
    "handoff": "authoring.tools.handoffs",
    "serve": "hosting.serve",
    "tool": "authoring.tools.decorator",
    **dict.fromkeys(("Hooks", "PendingCall"), "authoring.context.hooks"),
    **dict.fromkeys(("Completed", "Failed", "Outcome", "Stuck"), "client.outcome"),
    **dict.fromkeys(("Escalate", "Fail", "Replan", "Retry"), "protocol.supervision"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'goalward' has no attribute {name!r}")
        return getattr(import_module(f"goalward.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
