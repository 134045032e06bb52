"""The data-only definition that a run keeps from its start. Replay depends on this alone."""

from typing import Any

from pydantic import Field

from goalward.limits import HEARTBEAT_TIMEOUT
from goalward.planning.domain import Condition, Domain, Goal
from goalward.records.base import Record
from goalward.records.identity import Identity
from goalward.records.options import Options
from goalward.records.supervision import Supervision


class Message(Record):
    type: str
    data: Any
    step: int = 0
    """The step that posted it; 0 for the run's input."""
    size: int = 0

    @property
    def ref(self) -> tuple[int, str]:
        return self.step, self.type


class Policy(Record):
    """What the run needs to know of an action beyond what the planner does."""

    description: str = ""
    supervision: Supervision | None = None
    timeout: float | None = None
    undo: bool = False
    idempotent: bool = True
    approval: Condition | bool = False
    answer_timeout: float | None = None
    answer_schema: dict[str, Any] | None = None
    """Set when the action is a question to a person."""


class Manifest(Record):
    agent: str
    planner_version: int
    domain: Domain
    goal: Goal
    policies: dict[str, Policy]
    options: Options
    expressions: dict[str, str] = Field(default_factory=dict)
    """The source of each CEL condition, so that a run outlives a deploy that rewords it."""
    custom_planner: bool = False
    custom_beliefs: bool = False
    searchable: bool = False
    """Whether the namespace has Goalward's search attributes. Setting an unknown one would make the run hang."""
    heartbeat_timeout: float = HEARTBEAT_TIMEOUT
    declared_models: tuple[str, ...] = ()
    """Those of the run's models that the agent's code declares."""
    agent_identity: Identity | None = None
    model_identities: dict[str, Identity] = Field(default_factory=dict)
    """Where the run's caller passed the agent or its models as objects."""

    def timeout_of(self, action: str) -> float:
        return self.policies[action].timeout or self.options.action_timeout
