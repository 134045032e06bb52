"""The exceptions that users raise or catch. `goalward.errors` exports them, and draws their tree."""


class GoalwardError(Exception):
    """The base class of Goalward's errors. The message says what went wrong, why, and how to fix it."""


class DefinitionError(GoalwardError, ValueError):
    """An agent or tool is declared in a way that cannot work."""


class NotApplied(Exception):
    """Raise this from a side effect that certainly did not happen, such as a payment whose card was declined.

    The run treats it as an ordinary failure, and may plan another route. After any other error the effect may have
    happened, so it is never planned around. This speaks for one attempt: if an earlier attempt's outcome is unknown, it
    stays unknown.
    """


class Blocked(Exception):
    """Raise this from a hook to stop an input, a request, a reply or a tool call. Its text is for whoever is stopped.

    From `before_tool` or `after_tool`, the text goes to the model as the call's error. From another method it ends the
    run with the status "blocked", and is the reply that a chat shows.
    """


class ModelError(GoalwardError):
    """A model gave no usable answer. A `Model` of your own raises it to report a failed request."""

    _may_be_billed = False

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float | None = None) -> None:
        """Create the error.

        Args:
            message: What went wrong.
            retryable: True if another attempt may work, as after a rate limit or a dropped connection.
            retry_after: Seconds to wait before that attempt, if the endpoint said so. By default, the usual backoff.
        """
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
    """A tool failed. `ctx.call` raises it, and a tool may raise it to word the error that the model is given."""


class SubRunFailed(GoalwardError):
    """A sub-agent ended stuck or failed."""


class NoSuchRun(GoalwardError):
    """Neither Temporal nor the archive has a run with that id."""


class RunExists(GoalwardError):
    """A run with that id was started before, so nothing was started now."""


class RunIsOver(GoalwardError):
    """The run has ended, so it can no longer be answered, sent to or cancelled."""


class AnswerRefused(GoalwardError):
    """The answer does not fit, or its request is not open. Nothing was recorded."""
