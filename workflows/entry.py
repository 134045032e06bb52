"""The one workflow class, which serves every agent. It picks an engine and forwards every handler to it."""

from collections.abc import Sequence
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from goalward.records import calls

from .run.engine import Engine
from .v1.run import RunWorkflow as FrozenWorkflow

SECOND_ENGINE = "engine-2"
"""The marker at the start of every execution but those that Goalward 0.1 began."""


class _FirstEngine:
    """Gives the frozen workflow the handlers of `Engine`."""

    def __init__(self, args: Sequence[RawValue]) -> None:
        self._frozen = frozen = FrozenWorkflow(args)
        self.run, self.signal = frozen.run, frozen.hear

    def validate_update(self, name: str, args: Sequence[RawValue]) -> None:
        if name == calls.CALL_UPDATE:
            self._frozen._is_current(*args)
        else:
            self._frozen._is_awaited(name, args)

    async def update(self, name: str, args: Sequence[RawValue]) -> RawValue:
        frozen: Any = self._frozen  # mypy does not see the SDK's update handlers as methods.
        reply: RawValue = await (frozen.call(*args) if name == calls.CALL_UPDATE else frozen.answer(name, args))
        return reply

    def query(self, name: str, args: Sequence[RawValue]) -> RawValue:
        frozen = self._frozen
        handlers = {
            calls.ITEMS_QUERY: frozen.items,
            calls.MAILBOX_QUERY: frozen.mailbox,
            calls.JOURNAL_QUERY: frozen.journalled,
        }
        return handlers[name](*args)


# No user code runs here, so the sandbox would only cost time. Import rules and replay tests guard it instead.
# The handlers are dynamic, because a named one that is sent the wrong number of inputs makes the run hang.
@workflow.defn(dynamic=True, sandboxed=False)
class RunWorkflow:
    """The workflow of every run. Its workflow type is the agent's name."""

    @workflow.init
    def __init__(self, args: Sequence[RawValue]) -> None:
        self._engine = Engine(args) if workflow.patched(SECOND_ENGINE) else _FirstEngine(args)

    @workflow.run
    async def run(self, args: Sequence[RawValue]) -> RawValue:
        return await self._engine.run(args)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        self._engine.signal(name, args)

    @workflow.update(dynamic=True)
    async def update(self, name: str, args: Sequence[RawValue]) -> RawValue:
        return await self._engine.update(name, args)

    @update.validator
    def validate_update(self, name: str, args: Sequence[RawValue]) -> None:
        self._engine.validate_update(name, args)

    @workflow.query(dynamic=True)
    def query(self, name: str, args: Sequence[RawValue]) -> RawValue:
        return self._engine.query(name, args)
