"""A call of an MCP server's tool that has not ended: it is a task there, or the server wants input first."""

from typing import Any

from pydantic import Field

from goalward.protocol.record import Flag, Rare, Record

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
NEXT_ROUND = " round "
"""Stands between the id of a call's first activity and the number of a later one."""


class ServerQuestion(Record):
    key: str
    text: str
    answer_schema: dict[str, Any]


class Unfinished(Record):
    """What the next round of the call goes on from."""

    task: Rare[str] = None
    """The server's id for its task. Without one, the call is sent again with the answers."""
    request_state: Rare[str] = None
    questions: tuple[ServerQuestion, ...] = ()
    answers: dict[str, Any] = Field(default_factory=dict)
    """By a question's key: its answer, or None if it was denied."""
    poll_seconds: float = 1
    is_abandoned: Flag = False
    """Whether the run has stopped waiting, so that the task is to be cancelled."""
