"""What the API's POST routes take."""

from typing import Any, Literal

from pydantic import BaseModel, Field

MAX_ID = 1000
PRINTABLE = r"^[^\x00-\x1f]*$"


class Start(BaseModel):
    """The body of a request to start a run."""

    agent: str = Field(max_length=MAX_ID)
    input: Any = None
    options: dict[str, Any] = Field(default_factory=dict)
    id: str | None = Field(None, min_length=1, max_length=255, pattern=PRINTABLE)
    """The run's id. A request that is sent again with it starts nothing."""


class Target(BaseModel):
    """The body of a request about one run, or one schedule."""

    id: str = Field(min_length=1, max_length=MAX_ID)


class Reply(Target):
    """The fields that approving, denying and answering share."""

    request: str = Field(min_length=1, max_length=MAX_ID)
    """The id of the request to answer. It is required, so that a stale page never answers one that it did not show."""
    by: str | None = Field(None, max_length=200)


class Verdict(Reply):
    """The body of a denial."""

    note: str | None = Field(None, max_length=2000)


class Approval(Verdict):
    """The body of an approval, which may change a tool call's arguments."""

    edit: dict[str, Any] | None = None


class Answer(Reply):
    """The body of an answer to a run's question."""

    value: Any


class Sending(Target):
    """The body of a message for a run's wait."""

    type: str = Field(min_length=1, max_length=200)
    value: Any
    message_id: str | None = None
    request: str | None = None
    """The id of the wait that it is meant for. Without it, a message that comes too late is kept for a later wait."""


class Steering(Target):
    """The body of a message for a run's model."""

    text: str
    message_id: str | None = None


class Retrying(Target):
    """The body of a request to retry a run."""

    execution: str = Field(min_length=1, max_length=MAX_ID)
    """That of the trace which the caller has seen. It is required, so that a repeat cannot retry the retry."""
    from_step: int | None = None
    not_applied: bool = False
    changed_call: Literal["same", "new"] | None = None
    options: dict[str, Any] = Field(default_factory=dict)


class Saying(BaseModel):
    """The body of a message for a conversation."""

    agent: str = Field(max_length=MAX_ID)
    conversation: str
    input: Any = None
    message_id: str | None = None
    tenant: str | None = None
