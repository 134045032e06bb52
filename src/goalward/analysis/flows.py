"""The ways from untrusted text to something that can do harm, as `untrusted_flows` reports them."""

from dataclasses import dataclass
from typing import Literal, NoReturn

Guard = Literal["approval", "refusal", "safe_if", "nothing"]


@dataclass(frozen=True)
class Flow:
    """One way from a source of untrusted text to an effect. Its `str` is a sentence."""

    source: str
    """Such as "the tool read_mail"."""
    through: tuple[str, ...]
    """The actions and agents on a way between them."""
    effect: str
    """The name of the action or the tool that can do harm."""
    guard: Guard
    """What stands in the way: an "approval", a "refusal" by `on_untrusted`, rules in "safe_if", or "nothing"."""
    detail: str
    """The guard in words, or why there is none."""

    def __str__(self) -> str:
        return f"{' → '.join((self.source, *self.through, self.effect))}: {self.detail}"


@dataclass(frozen=True)
class FlowReport:
    """The result of `untrusted_flows`. Using it as a boolean raises TypeError: assert on `proved`."""

    sources: tuple[str, ...]
    """The sources of untrusted text that were found."""
    flows: tuple[Flow, ...]
    """One way for each pair of a source and an effect that it can reach."""
    only_at_run_time: tuple[str, ...]
    """The actions and tools that take `ctx`. Their own code chooses their calls, so only the run can tell of those."""

    @property
    def unguarded(self) -> tuple[Flow, ...]:
        """The flows that nothing guards."""
        return tuple(flow for flow in self.flows if flow.guard == "nothing")

    @property
    def proved(self) -> bool:
        """Whether every flow is guarded, and no code chooses calls of its own."""
        return not (self.unguarded or self.only_at_run_time)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.flows), *map(run_can_tell, self.only_at_run_time)])

    def __bool__(self) -> NoReturn:
        raise TypeError("A FlowReport is neither true nor false. Assert on its .proved.")


def run_can_tell(name: str) -> str:
    return f"{name} chooses its calls in its own code, so only the run can tell which of them follow untrusted text"
