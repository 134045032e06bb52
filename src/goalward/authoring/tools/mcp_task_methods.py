"""MCP's tasks extension (SEP-2663), which the SDK does not ship. It needs the `mcp` extra."""

from typing import Annotated, Any, Literal

from mcp import Method, types
from pydantic import Field


class TaskParams(types.RequestParams):
    task_id: str


class UpdateParams(TaskParams):
    input_responses: dict[str, Annotated[types.ElicitResult | Any, Field(union_mode="left_to_right")]]
    """The protocol wants what the task has not asked for to be ignored, whatever its form."""


class Task(types.Result):
    """A task as `tasks/get` gives it."""

    task_id: str
    status: Literal["working", "input_required", "completed", "failed", "cancelled"]
    status_message: str | None = None
    created_at: str
    last_updated_at: str
    ttl_ms: int | None = None
    poll_interval_ms: int | None = None
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


class DetailedTask(Task):
    input_requests: types.InputRequests | None = None


class CreatedTask(Task):
    result_type: Literal["task"] = "task"


GET = Method("tasks/get", TaskParams, DetailedTask, name_param="taskId")
UPDATE = Method("tasks/update", UpdateParams, types.EmptyResult, name_param="taskId")
CANCEL = Method("tasks/cancel", TaskParams, types.EmptyResult, name_param="taskId")
