"""One tool call: screened, approved if need be, and run at most once if it has a side effect."""

from collections.abc import Callable
from typing import Any

from goalward.records.base import digest
from goalward.records.calls import ToolPolicy
from goalward.records.events import ToolCalled
from goalward.records.failure import ENDS_RUN, Failure, FailureError, failed
from goalward.records.limits import SIDE_EFFECT_ATTEMPTS
from goalward.records.state import Request
from goalward.records.supervision import ONCE, Retry
from goalward.records.text import preview
from goalward.records.work import Screened, ScreenWork, ToolReturned, ToolUse, ToolWork

from .dispatch import perform
from .scope import Scope
from .state import RunState


class Toolbox:
    """The tool calls of one step."""

    def __init__(self, run: RunState, scope: Scope, key: str, end_run: Callable[[Failure], None]) -> None:
        self._end_run = end_run
        self._run = run
        self._scope = scope
        self._key = key
        self._under_way: set[str] = set()

    async def use(self, tool: ToolPolicy, use: ToolUse, max_result_bytes: int) -> ToolReturned:
        try:
            if tool.side_effect or tool.approval:
                return await self._guarded(tool, use, max_result_bytes)
            return await self._perform(tool, use, digest(self._key, use.tool, use.arguments), max_result_bytes)
        except FailureError as error:
            if error.failure.kind in ENDS_RUN:
                self._end_run(error.failure)
            raise

    def skip(self, use: ToolUse, *, result: Any = None, error: str | None = None) -> None:
        """Record the result of a call that does not run."""
        stamp = self._run.reporter.stamp()
        event = ToolCalled(**stamp, **dict(use), started_at=stamp["at"], ran=False, result=result, error=error)
        self._run.reporter.note(event.model_copy(update={"arguments": _small(use.arguments), "result": _small(result)}))

    async def _guarded(self, tool: ToolPolicy, use: ToolUse, max_result_bytes: int) -> ToolReturned:
        effects = self._run.effects
        try:
            key = await self._screen(tool, use)
            await self._scope.until(lambda: key not in self._under_way)
            self._scope.check()
        except FailureError as error:
            self.skip(use, error=error.failure.message)
            raise
        if key in effects:
            self.skip(use, result=effects[key])
            return ToolReturned(value=effects[key])
        self._under_way.add(key)
        try:
            returned = await self._perform(tool, use, key, max_result_bytes)
        except FailureError as error:
            if error.failure.kind != "unknown_outcome":
                raise
            raise unknown_outcome(f"the tool {tool.name}", key, error.failure.message) from None
        finally:
            self._under_way.remove(key)
        if tool.side_effect:
            effects[key] = returned.value
        return returned

    async def _screen(self, tool: ToolPolicy, use: ToolUse) -> str:
        run = self._run
        screened = await perform(
            run.reporter,
            self._scope,
            ScreenWork(use=use, source=tool.source),
            Screened,
            name="check arguments",
            activity_id=f"{use.ref}-check-{tool.name}",
            summary=tool.name,
        )
        key = digest(run.carry.root, "tool", tool.name, screened.arguments)
        if screened.needs_approval and key not in run.effects:
            text = f"Call {tool.name} with {preview(screened.arguments, 1000)}?"
            request = Request(id=key[:12], kind="approval", step=use.step, name=tool.name, text=text)
            await run.desk.approval(self._scope, request, tool.approval_timeout)
        return key

    async def _perform(self, tool: ToolPolicy, use: ToolUse, key: str, max_result_bytes: int) -> ToolReturned:
        work = ToolWork(
            retry=tool.retry or (Retry(SIDE_EFFECT_ATTEMPTS) if tool.side_effect else ONCE),
            timeout=tool.timeout,
            use=use,
            source=tool.source,
            key=key,
            max_result_bytes=max_result_bytes,
            side_effect=tool.side_effect,
            retry_not_applied=tool.retry is not None,
        )
        return await perform(
            self._run.reporter,
            self._scope,
            work,
            ToolReturned,
            name=tool.name,
            activity_id=f"{use.ref}-{tool.name}",
            summary=preview(use.arguments),
            finish=tool.side_effect,
        )


def unknown_outcome(what: str, key: str, error: str) -> FailureError:
    return failed(
        "unknown_outcome",
        f"the outcome of {what} is unknown: it may have happened, so check the outside system "
        f"for the idempotency key {key} ({error})",
    )


def _small(value: Any) -> Any:
    """A memo has a size limit."""
    text = preview(value, 1000)
    return text if text.endswith("…") else value
