"""One tool call: screened, approved if need be, and run at most once if it has a side effect."""

from collections.abc import Callable
from typing import Any

from goalward.derived.standing_steps import undone_keys
from goalward.records.base import digest
from goalward.records.calls import ToolPolicy
from goalward.records.events import ToolCalled
from goalward.records.failure import ENDS_RUN, Failure, FailureError, failed, may_have_happened
from goalward.records.status import Request
from goalward.records.supervision import ONCE, Retry
from goalward.records.work import BodyWork, ScreenWork, ToolUse, ToolWork, UndoWork
from goalward.records.work import ScreenResult as Screened
from goalward.records.work import ToolResult as ToolReturned
from goalward.text.display import outline, preview

from .dispatch import perform
from .limits import SIDE_EFFECT_ATTEMPTS
from .scope import Scope
from .state import RunState

_STEP_MARK = 8


class Toolbox:
    """The tool calls of one step."""

    def __init__(self, run: RunState, scope: Scope, work: BodyWork, end_run: Callable[[Failure], None]) -> None:
        self._end_run = end_run
        self._run = run
        self._scope = scope
        self._work = work
        self._under_way: set[str] = set()

    async def use(self, tool: ToolPolicy, use: ToolUse, max_result_bytes: int) -> ToolReturned:
        try:
            if tool.side_effect or tool.approval:
                return await self._guarded(tool, use, max_result_bytes)
            return await self._perform(tool, use, digest(self._work.key, use.tool, use.arguments), max_result_bytes)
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
        if earlier := self._standing(key):
            self.skip(use, result=effects[earlier])
            return ToolReturned(value=effects[earlier])
        self._under_way.add(key)
        try:
            returned = await self._perform(tool, use, key, max_result_bytes)
        except FailureError as error:
            if error.failure.kind != "unknown_outcome":
                raise
            doubt = may_have_happened(f"the tool {tool.name}", key)
            raise failed("unknown_outcome", f"{doubt} ({error.failure.message})") from None
        finally:
            self._under_way.remove(key)
        if tool.side_effect:
            effects[key] = returned.value
        return returned

    def _key_for(self, tool: str, arguments: Any) -> str:
        """In a step that can be undone, the key also names the step: doing it again must not look like a repeat."""
        work = self._work
        if isinstance(work, UndoWork):
            return digest(work.key, "undo", tool, arguments)
        call = digest(self._run.carry.root, "tool", tool, arguments)
        return f"{call}-{work.key[:_STEP_MARK]}" if self._run.manifest.policies[work.action].undo else call

    def _standing(self, key: str) -> str | None:
        """The key under which this call has had its effect, in any step that was not undone."""
        call = key.partition("-")[0]
        undone = {f"{call}-{step[:_STEP_MARK]}" for step in undone_keys(self._run.reporter.status.undone)}
        return next((known for known in self._run.effects if known.startswith(call) and known not in undone), None)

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
        key = self._key_for(tool.name, screened.arguments)
        if screened.needs_approval and not self._standing(key):
            text = f"Call {tool.name} with {outline(screened.arguments, 3500)}?"
            request = Request(id=digest(key)[:12], kind="approval", step=use.step, name=tool.name, text=text)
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


def _small(value: Any) -> Any:
    """A memo has a size limit."""
    text = preview(value, 1000)
    return text if text.endswith("…") else value
