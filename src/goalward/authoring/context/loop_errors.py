"""The errors of a tool loop that has hit a limit."""

from collections.abc import Sequence

from goalward.core.errors import GoalwardError
from goalward.protocol.chat import ChatMessage


class _UnfinishedLoop(GoalwardError):
    """A tool loop hit a limit before the model gave its final answer."""

    def __init__(self, message: str, transcript: Sequence[ChatMessage]) -> None:
        """Create the error.

        Args:
            message: Which limit was hit.
            transcript: The conversation so far. Pass it as the next prompt to go on.
        """
        super().__init__(message)
        self.transcript = list(transcript)
        """Every message so far. It is a valid prompt: each tool call in it has its result."""


class TurnLimitReached(_UnfinishedLoop):
    """The model still wanted tools in the last reply that `max_turns` allows."""


class LoopInterrupted(_UnfinishedLoop):
    """The model asked for too many tool calls, or for one with too many bytes of arguments."""
