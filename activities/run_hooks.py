"""Runs a run's hooks around a model request or a tool call, and notes what they do."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed, RaisedBlocked
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.find_hooks import FoundHook, find_hooks
from goalward.activities.user_code.run_user_code import off_loop, run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.authoring.context.hooks import PendingCall
from goalward.authoring.serialization.validation import Invalid, check_nesting
from goalward.authoring.serialization.values import plain_input
from goalward.authoring.tools.plain_calls import RunningCode, running_code
from goalward.core.secrets import scrub
from goalward.core.text.display import one_line
from goalward.models.model import ModelRequest, ModelResponse
from goalward.models.reply_copies import with_edits
from goalward.protocol.chat import ChatMessage
from goalward.protocol.failure import FailureKind
from goalward.protocol.hook_records import HookNote, Method

_FOR_TOOLS: dict[Method, tuple[FailureKind, str]] = {
    "before_tool": ("not_applied", "not run"),
    "after_tool": ("error", "its result is withheld"),
}


class StoppedByHook(AttemptFailed):
    """A hook has blocked the work, or has failed."""

    def __init__(self, note: HookNote, cause: AttemptFailed) -> None:
        self.note, is_blocked = note, note.outcome == "blocked"
        if note.method in _FOR_TOOLS:  # A model gets this. An error could quote what the hook was to keep from it.
            self.reason = str(note.text) if is_blocked else f"the hook {note.hook} failed"
            kind, what = _FOR_TOOLS[note.method]
            super().__init__(kind, f"{what}: {self.reason}")
            return
        is_free_to_repeat = cause.retryable and note.method == "before_model"
        kind = "blocked" if is_blocked else "error"
        # Its error could quote the reply, and a sub-run's reason goes to its parent's model.
        is_kept_back = note.method == "after_model" and not is_blocked
        said = f"{note.hook}.after_model failed; the trace has its error" if is_kept_back else str(note)
        super().__init__(kind, said, retryable=is_free_to_repeat, where=cause.where, model_fault=cause.model_fault)


class RunHooks:
    """The hooks of one attempt. Its methods raise StoppedByHook if one lets nothing through."""

    def __init__(self, worker: WorkerState, attempt: Attempt, recorded: Sequence[HookNote] = ()) -> None:
        """Raise CodeNotOnWorker if the worker lacks one.

        In a replay, `recorded` has what hooks did to the recorded outcome, which they must not do twice.
        """
        self._worker, self._attempt, self._found = worker, attempt, find_hooks(worker, attempt)
        self._recorded = {(note.hook, note.method) for note in recorded if note.outcome == "changed"}

    def having(self, method: Method) -> Iterator[FoundHook]:
        return (one for one in self._found if method in one.hook._methods())

    async def before_model(self, request: ModelRequest) -> ModelRequest:
        for found in self.having("before_model"):
            # A copy, so that a change in place shows, and does not reach the worker's cache.
            given = dataclasses.replace(request, messages=list(request.messages), settings=dict(request.settings))
            new: ModelRequest = await self.call(found, "before_model", given, read=_read_request)
            if new.model != request.model:
                self.note_change(found, "before_model", new.model)
            elif new != dataclasses.replace(request, messages=list(request.messages)):
                self.note_change(found, "before_model")
            request = new
        return request

    async def after_model(self, response: ModelResponse) -> ModelResponse:
        for found in self.having("after_model"):
            new: ModelResponse = await self.call(found, "after_model", response, read=_read_response)
            if self._is_change(
                found, "after_model", (new.text, [*new.tool_calls]) != (response.text, [*response.tool_calls])
            ):
                extra = with_edits(response.extra, new.text, new.tool_calls)
                response = dataclasses.replace(response, text=new.text, tool_calls=new.tool_calls, extra=extra)
        return response

    async def before_tool(self, tool: str, arguments: Any, *, may_change: bool = True) -> Any:
        """Return the arguments to run the tool on."""

        def read(call: object) -> Any:
            if not (isinstance(call, PendingCall) and call.tool == tool and isinstance(call.arguments, dict)):
                raise Invalid("it must return call.with_arguments(...) or None")
            check_nesting(data := plain_input(call.arguments, "its arguments"), "its arguments")
            return data

        for found in self.having("before_tool"):
            new = await self.call(found, "before_tool", PendingCall(tool, copy.deepcopy(arguments)), read=read)
            if may_change and new != arguments:
                arguments = new
                self.note_change(found, "before_tool", await self._worker.values(self._attempt).put(new))
        return arguments

    async def after_tool(
        self, tool: str, arguments: Any, result: Any, decode: Callable[[Any], Any], encode: Callable[[Any], Any]
    ) -> Any:
        """Return the result to record, as JSON data. A hook gets `decode` of it, and `encode` takes what it leaves."""
        for found in self.having("after_tool"):
            label, call = f"the hook {found.name}", PendingCall(tool, copy.deepcopy(arguments))
            given = await off_loop(functools.partial(decode, copy.deepcopy(result)), label)
            before = await off_loop(functools.partial(encode, given), label)
            new = await self.call(found, "after_tool", call, given, read=encode)
            result = new if self._is_change(found, "after_tool", new != before) else result
        return result

    async def call(
        self,
        found: FoundHook,
        method: Method,
        *arguments: Any,
        read: Callable[[Any], Any],
        bridge: ContextBridge | None = None,
    ) -> Any:
        """Return `read` of what one hook returns, or of its last argument if that is None.

        Only with a `bridge` of the caller's can the hook make calls.
        """
        worker, attempt, function = self._worker, self._attempt, getattr(found.hook, method)
        agent, own = found.owner or worker.agent(attempt), bridge or ContextBridge(worker, attempt, makes_calls=False)
        deps = await worker.deps.of(agent, attempt.work.given_deps, attempt.work.timeout)
        context = own.context(agent, "", deps, part=f"{found.name}.{method}")

        def run() -> Any:
            running_code.set(RunningCode(attempt.mark))
            return function(*arguments, context)

        try:
            return await run_user_code(
                run,
                then=lambda returned: read(arguments[-1] if returned is None else returned),
                is_async=inspect.iscoroutinefunction(function),
                timeout=attempt.work.timeout,
                label=f"the hook {found.name}",
                is_paused=own.is_waiting,
                on=deps.user_loop if deps else None,
                branch=own.channel.body if own.channel else None,
            )
        except AttemptFailed as error:
            raise self._stopped(found, method, error) from None
        finally:
            if bridge is None:
                own.close()
                await own.spend_reports.sent()

    def note_change(self, found: FoundHook, method: Method, value: Any = None) -> None:
        self._attempt.note_hook(HookNote(hook=found.name, method=method, outcome="changed", value=value))

    def _is_change(self, found: FoundHook, method: Method, differs: bool) -> bool:
        """Return whether the hook's replacement of a reply or a result counts, and note any change."""
        was_made = (found.name, method) in self._recorded
        if differs or was_made:
            self.note_change(found, method)
        return differs and not was_made

    def _stopped(self, found: FoundHook, method: Method, error: AttemptFailed) -> StoppedByHook:
        if isinstance(error, RaisedBlocked):
            note = HookNote(hook=found.name, method=method, outcome="blocked", text=error.text)
        else:
            text = one_line(scrub(str(error)), 500) + (f" ({error.where})" if error.where else "")
            note = HookNote(hook=found.name, method=method, outcome="failed", text=text)
        self._attempt.note_hook(note)
        return StoppedByHook(note, error)


def _read_request(request: object) -> ModelRequest:
    if not isinstance(request, ModelRequest):
        raise Invalid(f"it must return a ModelRequest or None, not {type(request).__name__}")
    if not all(isinstance(message, ChatMessage) for message in request.messages):
        raise Invalid("a request's messages must be goalward.models.ChatMessage")
    if request.max_output_tokens is not None:
        raise Invalid("max_output_tokens is set by the budget; put a limit of your own into settings")
    return dataclasses.replace(request, messages=list(request.messages))


def _read_response(response: object) -> ModelResponse:
    if not isinstance(response, ModelResponse):
        raise Invalid(f"it must return a ModelResponse or None, not {type(response).__name__}")
    return response
