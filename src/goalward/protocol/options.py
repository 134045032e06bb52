"""The options of a run. An agent sets defaults for them, and each run can override those."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from goalward.core.limits import MAX_PARALLEL, MIB
from goalward.core.text.display import choices
from goalward.protocol.record import Rare, Record
from goalward.protocol.supervision import MAX_SECONDS, Replan, Supervision
from goalward.protocol.tenants import PRIORITIES, TENANT_PATTERN
from goalward.protocol.usage import Price

_TagName = Annotated[str, Field(min_length=1, max_length=100)]
_TagValue = Annotated[str, Field(max_length=500)]
_SUPERVISIONS = ("replan", "retry", "fail", "escalate")


class Options(Record):
    model_config = ConfigDict(allow_inf_nan=False)

    goal: str | None = None
    planner: Rare[str] = None
    """The name of one of the planners that the agent declares with `planner=`."""
    beliefs: Rare[str] = None
    """The name of one of the functions that the agent declares with `beliefs=`."""
    max_steps: int = Field(default=25, ge=1, strict=True)
    max_parallel: int = Field(default=1, ge=1, le=MAX_PARALLEL, strict=True)
    """How many steps may run at once. One that waits does not count."""
    action_timeout: float = Field(default=600, gt=0, le=MAX_SECONDS)
    supervision: Supervision = Replan()
    model: tuple[str, ...] = ()
    """The model, then its fallbacks. Empty means the worker's default."""
    max_turns: int = Field(default=200, ge=1, strict=True)
    max_tool_calls: int = Field(default=1000, ge=0, strict=True)
    max_argument_bytes: int = Field(default=MIB, ge=2, strict=True)
    on_large_arguments: Literal["tell_model", "end_loop"] = "tell_model"
    """What a tool call past `max_argument_bytes` leads to."""
    on_untrusted: Literal["ask", "refuse"] = "ask"
    """What becomes of a side effect that follows untrusted text."""
    max_result_bytes: int = Field(default=16 * 1024, ge=1, strict=True)
    budget_usd: float | None = Field(default=None, ge=0)
    prices: dict[str, Price] = Field(default_factory=dict)
    patience: float | None = Field(default=None, ge=0, le=MAX_SECONDS)
    """Seconds for which to outwait a model's outage. None leaves it to how the run was started."""
    max_history_tokens: int | None = Field(default=None, ge=100, strict=True)
    """Past how many tokens a model's history is compacted. None leaves it to the model's window."""
    tags: dict[_TagName, _TagValue] = Field(default_factory=dict, max_length=32)
    tenant: Rare[str] = Field(default=None, pattern=f"^{TENANT_PATTERN}$")
    """It must be the one that the run's id names."""
    priority: Rare[int] = Field(default=None, ge=PRIORITIES[0], le=PRIORITIES[-1], strict=True)
    """Temporal's priority: 1 goes first, and 3 is the default."""

    @field_validator("model", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else tuple(value) if isinstance(value, list) else value

    @field_validator("supervision", mode="before")
    @classmethod
    def _short_forms(cls, value: Any) -> Any:
        """Accept "fail", {"attempts": 3} and {"retry": {"attempts": 3}} beside the stored form."""
        if isinstance(value, str):
            value = {"kind": value.lower()}
        if not isinstance(value, dict):
            return value
        if list(value) == ["retry"]:
            value = value["retry"] if isinstance(value["retry"], dict) else {"attempts": value["retry"]}
        kind = value.get("kind", "retry")
        if kind not in _SUPERVISIONS:
            raise ValueError(f'"{kind}" is unknown. {choices(str(kind), _SUPERVISIONS, "choices")}')
        return {**value, "kind": kind}
