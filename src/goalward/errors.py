"""The exceptions that users raise or catch.

Exception
├── NotApplied                 raised by users' side effects
├── Blocked                    raised by users' hooks
└── GoalwardError
    ├── DefinitionError        also a ValueError
    ├── ModelError
    │   ├── ReplyTruncated
    │   ├── ModelRefused
    │   └── InvalidOutput
    ├── _UnfinishedLoop        has `transcript`
    │   ├── TurnLimitReached
    │   └── LoopInterrupted
    ├── ToolError
    ├── SubRunFailed
    ├── NoSuchRun
    ├── RunExists
    ├── RunIsOver
    └── AnswerRefused
"""

from goalward.authoring.context.loop_errors import LoopInterrupted, TurnLimitReached
from goalward.core.errors import (
    AnswerRefused,
    Blocked,
    DefinitionError,
    GoalwardError,
    InvalidOutput,
    ModelError,
    ModelRefused,
    NoSuchRun,
    NotApplied,
    ReplyTruncated,
    RunExists,
    RunIsOver,
    SubRunFailed,
    ToolError,
)

__all__ = [
    "AnswerRefused",
    "Blocked",
    "DefinitionError",
    "GoalwardError",
    "InvalidOutput",
    "LoopInterrupted",
    "ModelError",
    "ModelRefused",
    "NoSuchRun",
    "NotApplied",
    "ReplyTruncated",
    "RunExists",
    "RunIsOver",
    "SubRunFailed",
    "ToolError",
    "TurnLimitReached",
]
