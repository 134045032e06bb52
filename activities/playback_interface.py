"""What a worker asks when it replays recorded runs. `goalward/replay` has the other end."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from goalward.authoring.context.memory import Caller, Memory, UpdateLog
from goalward.protocol.chat import ChatMessage, RequestSpec
from goalward.protocol.events import Answered
from goalward.protocol.failure import Failure
from goalward.protocol.manifest import Manifest
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.work import ActionResult, ActionWork, ModelResult, ModelWork, UndoWork


class Asker(NamedTuple):
    """The run that asks the recording, and its agent."""

    run: str
    agent: str


class Prompt(NamedTuple):
    """A request to a model, without the conversation's earlier turns."""

    spec: RequestSpec
    messages: Sequence[ChatMessage]


class StandIn(NamedTuple):
    """What takes the place of a body that must not run."""

    calls: Sequence[tuple[str, str, object]]
    """The source, name and arguments of the tools that it called. They are called again, so that rules see them."""
    outcome: Callable[[], Awaitable[ActionResult | Failure]]
    spent: Sequence[tuple[float, str]] = ()


ReportSpend = Callable[[float, str], object]
"""Does what `ctx.spend` does."""


AskForReal = Callable[[float, bool], Awaitable[ModelResult | Failure]]
"""Sends the request to its model, with an allowance in dollars, and whether a larger one is to be had."""


class Playback(Protocol):
    """The recording of one run and its sub-runs. Where it has no answer, a method waits until the replay is over."""

    once_values: Mapping[str, Any]
    """What `ctx.once` gave, by the keys of its entries."""

    approvals: dict[tuple[str, str], Answered]
    """The recorded approvals, by run and request of the replay."""

    has_own_deps: bool
    """Whether the replay was given `deps=`, in place of the agent's real ones."""

    def working(self, is_waiting: Callable[[], bool]) -> AbstractContextManager[None]:
        """Count an activity as under way, except while it waits for its calls."""

    async def reply(self, asker: Asker, work: ModelWork, prompt: Prompt, ask: AskForReal) -> ModelResult | Failure: ...

    def note_paid(self, usd: float) -> None:
        """Count what a real request has cost, even if it failed or was cancelled."""

    async def tool_result(
        self, asker: Asker, work: ToolWork, misfit: str | None, spend: ReportSpend
    ) -> ToolResult | Failure | None:
        """Return None if the tool is to run. `misfit` says why today's tool would refuse the arguments."""

    async def stand_in(self, asker: Asker, work: ActionWork | UndoWork) -> StandIn | Failure | None:
        """Return None if the body is to run."""

    def may_do_io(self, action: str) -> bool: ...

    def note_io(self, action: str, what: str) -> None:
        """Learn that an action has tried I/O of its own, which was stopped."""

    def note_start(self, asker: Asker, manifest: Manifest) -> None:
        """Learn how today's code defines a run that has just started."""

    def memory(self, agent: str, updates: UpdateLog, caller: Caller) -> Memory: ...


FindPlayback = Callable[[str], Awaitable[Playback | None]]
"""Takes a run's id, and returns None if its replay is over."""
