"""The exceptions that users raise or catch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goalward.records.chat import ChatMessage


__all__ = [
    "AnswerRefused",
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


class GoalwardError(Exception):
    """Its message names the thing, the cause and the way out."""


class DefinitionError(GoalwardError, ValueError):
    """An agent or tool is declared in a way that cannot work."""


class NotApplied(Exception):
    """Raise this from a side effect that certainly did not happen. Only then is it planned around."""


class ModelError(GoalwardError):
    """A model gave no usable answer. In a `Model` of your own, set `retryable` for faults that may pass."""

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class ReplyTruncated(ModelError):
    """The reply hit the output limit."""


class ModelRefused(ModelError):
    """The model or a content filter declined."""


class InvalidOutput(ModelError):
    """The model's answers never fitted the type that was asked for."""


class ToolError(GoalwardError):
    """A tool that was run with `ctx.call` failed."""


class SubRunFailed(GoalwardError):
    """A sub-agent ended stuck or failed."""


class NoSuchRun(GoalwardError):
    """Neither Temporal nor the archive has a run with that id."""


class RunExists(GoalwardError):
    """A run with that id was started before, so nothing was started now."""


class RunIsOver(GoalwardError):
    """The run has ended, so it takes no answer and no cancel."""


class AnswerRefused(GoalwardError):
    """The answer does not fit, or its request is not open. Nothing was recorded."""


class _UnfinishedLoop(GoalwardError):
    def __init__(self, message: str, transcript: "Sequence[ChatMessage]") -> None:
        super().__init__(message)
        self.transcript = list(transcript)
        """Every message so far. It is a valid prompt: each tool call in it has its result."""


class TurnLimitReached(_UnfinishedLoop):
    """The model still wanted tools on its last turn."""


class LoopInterrupted(_UnfinishedLoop):
    """The model asked for too many tool calls, or for one with too many bytes of arguments."""
