"""Errors that rely on how the SDK converts exceptions, and on a name that only the server's source states."""

from temporalio.exceptions import ApplicationError


class PlainError(ApplicationError):
    """An ApplicationError that reaches Temporal without a stack trace.

    Temporal's CLI and UI would print Goalward's frames under the message. The SDK has no switch for that, but it
    builds the trace from `__traceback__`.
    """

    @property
    def __traceback__(self) -> None:
        return None

    @__traceback__.setter
    def __traceback__(self, value: object) -> None:
        pass


def was_overlooked(error: BaseException) -> bool:
    """Return whether Temporal rejected an update only because its worker never saw it, so that it can be sent again.

    That happens when a query runs ahead of the workflow task that carries the update.
    """
    return isinstance(error.__cause__, ApplicationError) and error.__cause__.type == "UnprocessedUpdate"
