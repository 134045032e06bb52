"""The tool calls that have succeeded, which `ctx.calls` gives, and a rule's refusal of a new one."""

from typing import Any, Literal

from goalward.protocol.conversation_records import Turn
from goalward.protocol.record import Rare, Record
from goalward.protocol.untrusted import Sources

CALLS_QUERY = "finished_calls"
EVERY_TOOL = "*"
"""Stands for all tools, in a list of the tools whose calls are not known."""


class Refusal(Record):
    """Why one of a tool's rules did not let a call run."""

    rule: str
    """The name of the rule's function."""
    text: str
    """The rule's docstring, which the caller is told."""
    error: Rare[str] = None
    """What went wrong, if the rule raised or gave no verdict. No model is told this."""

    @property
    def message(self) -> str:
        """What the caller gets in place of a result."""
        return f"not run: {self.text}"


class FinishedCall(Record):
    tool: str
    arguments: Any
    result: Any
    step_key: str = ""
    """The call no longer counts once that step is undone."""
    untrusted: Sources = ()


class KeyedEffect(Record):
    """A side effect of a tool with `key=`, which no other turn or sub-run of its conversation repeats."""

    identity: str
    key: str = ""
    """Its idempotency key."""
    result: Any = None
    state: Literal["applied", "doubtful", "under way"] = "applied"
    untrusted: Sources = ()


class FinishedCalls(Record):
    calls: tuple[FinishedCall, ...] = ()
    unknown: tuple[str, ...] = ()
    """The tools whose calls were too many to keep."""
    doubtful: tuple[str, ...] = ()
    """In a turn that has ended, the tools of which a call may or may not have happened."""
    keyed: Rare[tuple[KeyedEffect, ...]] = None
    """In a turn that has ended, its effects that have `key=`. None if it was saved before 0.3."""
    in_sub_runs: "Rare[FinishedCalls]" = None
    """The side effects that its sub-runs have told it of."""


class CallsQuery(Record):
    tools: tuple[str, ...]
    offset: int = 0
    step: str = ""
    without_own: tuple[str, ...] = ()
    """The tools whose calls by that step are left out."""
    sub_runs_but: Rare[tuple[str, ...]] = None
    """Set if `in_sub_runs` is wanted: the runs to leave out of that, since they are asked themselves."""


class CallsPage(FinishedCalls):
    more: bool = False
    turn: Turn | None = None
    """Where the earlier turns' calls are, if the run is in a conversation."""
    ancestors: tuple[str, ...] = ()
