"""A trace as the page needs it, which stays small for a loop of thousands of calls or with large results."""

from typing import Any

from pydantic_core import to_json

from goalward.core.text.display import preview
from goalward.observe.trace import Step, Trace
from goalward.protocol.events import ModelCalled, ToolCalled
from goalward.protocol.references import readable, summary_of

_WHOLE_CALLS = 100
_WHOLE_BYTES = 8000
_SHOWN = 80
Call = ModelCalled | ToolCalled


class Briefer:
    """Makes one run's traces into JSON data. A call is converted once, and is the same object in each later version."""

    def __init__(self) -> None:
        self._calls: dict[int, tuple[Call, dict[str, Any]]] = {}
        self._before = self._calls

    def data_of(self, trace: Trace) -> dict[str, Any]:
        """Return the trace without its `events`. A call with `"brief": true` has only what its line shows."""
        self._before, self._calls = self._calls, {}
        return self._trace(trace)

    def _trace(self, trace: Trace) -> dict[str, Any]:
        return trace.model_dump(mode="json", exclude={"steps", "events"}) | {"steps": [*map(self._step, trace.steps)]}

    def _step(self, step: Step) -> dict[str, Any]:
        return step.model_dump(mode="json", exclude={"calls", "items", "sub_runs"}) | {
            "calls": [self._call(call, position) for position, call in enumerate(step.calls)],
            "items": [*map(self._step, step.items)],
            "sub_runs": [{**dict(sub), "trace": sub.trace and self._trace(sub.trace)} for sub in step.sub_runs],
        }

    def _call(self, call: Call, position: int) -> dict[str, Any]:
        known = self._before.get(id(call))  # It holds the call too, so that no other object can get its id.
        self._calls[id(call)] = known = known or (call, _call_data(call, position))
        return known[1]


def _call_data(call: Call, position: int) -> dict[str, Any]:
    stored = summary_of(call.result) if isinstance(call, ToolCalled) else None
    if position < _WHOLE_CALLS and not stored and len(to_json(call)) <= _WHOLE_BYTES:
        return call.model_dump(mode="json")
    data = {"type": call.type, "run": call.run, "ref": call.ref, "at": call.at, "started_at": call.started_at}
    rare: dict[str, Any] = {"error": call.error and preview(call.error), "interrupted": call.interrupted}
    rare["has_hook_notes"] = bool(call.hook_notes)
    if isinstance(call, ToolCalled):
        fits = len(to_json(call.arguments)) <= _SHOWN * 2
        data |= {"tool": call.tool, "arguments": call.arguments if fits else preview(call.arguments, _SHOWN)}
        data |= {"result": preview(readable(call.result), _SHOWN)}
        rare |= {"hands_to": call.hands_to, "stored_bytes": stored and stored["size"]}
    else:
        text = call.text if call.purpose == "chat" else preview(call.text, _SHOWN)  # A chat shows its replies whole.
        data |= {"model": call.model, "text": text, "tool_calls": [{"name": one.name} for one in call.tool_calls]}
        data |= {"ran": call.ran, "spend": {"usage": {"input_tokens": call.usage.input_tokens}}}
        rare |= {"purpose": call.purpose, "warning": call.warning}
    return data | {name: value for name, value in rare.items() if value} | {"brief": True}
