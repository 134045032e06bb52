"""Runs the tool calls of one reply, within the loop's limits."""

import asyncio
import json
from dataclasses import dataclass
from functools import cached_property

from goalward.core.copying import with_fields
from goalward.core.text.display import choices, count, preview
from goalward.core.text.numbers import float_or_text
from goalward.ledger.views import standing_within
from goalward.protocol.calls import AskModel, ToolPolicy
from goalward.protocol.chat import ChatMessage, ToolCall, tool_message
from goalward.protocol.failure import Failure, FailureError
from goalward.protocol.identity import AgentName
from goalward.protocol.loop_state import LoopState
from goalward.protocol.options import Options
from goalward.protocol.references import readable, summary_of
from goalward.protocol.stored_results import READER, READER_SOURCE, SPARE_READER
from goalward.protocol.tool_work import NOT_RUN_AGAIN, ToolResult, ToolUse
from goalward.protocol.untrusted import Sources, joined

from ..calls.effect_notes import FailsAsBefore
from ..calls.tool_calls import use_tool
from ..calls.tool_events import record_call
from ..calls.tool_request import ToolRequest
from ..calls.workflow_tool_hooks import before_tool
from ..state.frame import Frame
from ..state.run_state import RunState


@dataclass(frozen=True)
class Answers:
    """What has come of one reply's calls."""

    messages: list[ChatMessage]
    """For the model, with each call's result or error."""
    effects: list[str]
    """The side effects that they have had, in words."""
    hands_to: AgentName | None
    untrusted: Sources
    outage: Failure | None
    """A model's outage that a tool has met in its own calls. The run outwaits it, as it does the loop's own."""


@dataclass(frozen=True)
class ReplyCalls:
    """Runs the calls of a loop's replies, for as long as one agent has the loop."""

    run: RunState
    frame: Frame
    ref: str
    call: str
    request: AskModel
    limits: Options

    @cached_property
    def reader(self) -> str | None:
        """As in `Fit`."""
        return SPARE_READER if any(tool.name == READER for tool in self.request.tools) else None

    @cached_property
    def _tools(self) -> dict[str, ToolPolicy]:
        reader = ToolPolicy(name=self.reader or READER, source=READER_SOURCE)
        return {tool.name: tool for tool in (*[reader] * bool(self.request.tools), *self.request.tools)}

    def limit_reached(self, state: LoopState, calls: tuple[ToolCall, ...]) -> Failure | None:
        """Return why the next reply's calls must not run, or None if they may."""
        limits, number, asked = self.limits, state.replies + 1, state.tool_calls + len(calls)
        if number >= limits.max_turns:
            message = f"the model still wanted tools after {count(number, 'turn')}; raise max_turns to allow more"
            return Failure(kind="turn_limit", message=message)
        if asked > limits.max_tool_calls:
            message = f"the model asked for {asked} tool calls, and max_tool_calls is {limits.max_tool_calls}"
            return Failure(kind="interrupted", message=message)
        if limits.on_large_arguments == "end_loop" and (problem := self._too_large(max(calls, key=_argument_bytes))):
            return Failure(kind="interrupted", message=problem)
        return self.frame.scope.failure or self.frame.ending

    async def answer(
        self, number: int, calls: tuple[ToolCall, ...], stop: Failure | None, untrusted: Sources
    ) -> Answers:
        """Run the calls of a reply that has this mark, or with `stop` say that they were not run."""
        tools = [self._tools.get(call.name) for call in calls]
        problems = [f"not run: {stop.message}" if stop else self._problem_with(call) for call in calls]
        handoffs = [n for n, tool in enumerate(tools) if tool and tool.hands_to and not problems[n]]
        for n in handoffs[1:]:
            problems[n] = f"not run: {calls[handoffs[0]].name} has handed the conversation over already"
        agents = max(1, sum(bool(tool and tool.agent) for tool in tools))
        outcomes: list[ToolResult | Failure] = []
        for group in _groups(tools):
            outcomes += await asyncio.gather(
                *(self._outcome(calls[n], f"{number}.{n + 1}", problems[n], agents, untrusted) for n in group)
            )
        ended = list(zip(calls, tools, outcomes, strict=True))
        effects = (self._effect_in_words(*one, f"{number}.{n + 1}") for n, one in enumerate(ended))
        is_handed_over = handoffs and isinstance(outcomes[handoffs[0]], ToolResult)
        return Answers(
            [
                tool_message(call.id, f"Error: {outcome.message}" if isinstance(outcome, Failure) else outcome.content)
                for call, _, outcome in ended
            ],
            list(filter(None, effects)),
            self._tools[calls[handoffs[0]].name].hands_to if is_handed_over else None,
            joined(*(outcome.untrusted for outcome in outcomes)),
            next(filter(None, map(_outage_in, tools, outcomes)), None),
        )

    def _effect_in_words(
        self, call: ToolCall, tool: ToolPolicy | None, outcome: ToolResult | Failure, place: str
    ) -> str | None:
        """Return the call's line in the list of effects that stand, or None if it has had none.

        A tool that takes `ctx`, or a sub-agent, can have one that it does not declare, and can fail after it.
        """
        inner: list[str] = []
        if tool and (tool.takes_context or tool.agent):
            inner = standing_within(self.run.ledger, self.frame.id, f"{self.call}/{place}")
        if isinstance(outcome, Failure):
            ending = f"failed after {preview(', '.join(dict.fromkeys(inner)), 100)}" if inner else ""
        else:
            is_new = (inner or _is_effect(tool)) and NOT_RUN_AGAIN not in outcome.remark
            ending = f"→ {preview(readable(outcome.value), 100)}" if is_new else ""
        return f"{call.name}({preview(readable(call.arguments), 200)}) {ending}" if ending else None

    def _problem_with(self, call: ToolCall) -> str | None:
        if call.problem is None and call.name not in self._tools:
            offered = [tool.name for tool in self.request.tools]
            return f'there is no tool "{call.name}". {choices(call.name, offered, "tools")}'
        too_large = self._too_large(call)
        return f"not run: {too_large}" if too_large else call.problem

    def _too_large(self, call: ToolCall) -> str | None:
        size, limit = _argument_bytes(call), self.limits.max_argument_bytes
        return f"a tool call had {size} bytes of arguments, and max_argument_bytes is {limit}" if size > limit else None

    async def _outcome(
        self, call: ToolCall, place: str, problem: str | None, agents: int, untrusted: Sources
    ) -> ToolResult | Failure:
        """Return one tool call's result or failure. The model's id for it means nothing, as some use only one."""
        run, frame = self.run, self.frame
        ref, arguments = f"{self.ref}.{place}", json.loads(call.arguments, parse_float=float_or_text)
        use = ToolUse(**frame.where, ref=ref, id=call.id, tool=call.name, arguments=arguments)
        if problem:
            await record_call(run, frame, use, error=problem)
            return Failure(kind="invalid", message=problem)
        tool = self._tools[call.name]
        request = ToolRequest(tool, use, self.call, self.limits.max_result_bytes, untrusted, place, agents, self.reader)
        try:
            return await (self._hand_over(use, tool.hands_to) if tool.hands_to else use_tool(run, frame, request))
        except FailsAsBefore as error:  # No wait would change that.
            return with_fields(error.failure, model_fault=None)
        except FailureError as error:
            return error.failure

    async def _hand_over(self, use: ToolUse, agent: AgentName) -> ToolResult:
        """Record a hand-off and return what the model is told of it. Raises FailureError if a hook blocks it."""
        run, frame, result = self.run, self.frame, f"The conversation is handed over. You are {agent.name} from now on."
        try:
            await before_tool(run, frame, use)
        except FailureError as error:
            await record_call(run, frame, use, error=error.failure.message, hook_notes=error.failure.hook_notes)
            raise
        await record_call(run, frame, use, result=result, started_at=run.reporter.stamp()["at"], hands_to=agent.name)
        return ToolResult(value=result)


def _groups(tools: list[ToolPolicy | None]) -> list[list[int]]:
    """Return the positions of the calls that run together.

    One whose rules may look at the others runs alone, and so does one that may repeat, since its order matters.
    """
    groups: list[list[int]] = [[]]
    for position, tool in enumerate(tools):
        if tool and ("context" in (tool.rules, tool.safe_if) or tool.approval_takes_context or tool.repeats):
            groups += [[position], []]
        else:
            groups[-1].append(position)
    return [group for group in groups if group]


def _is_effect(tool: ToolPolicy | None) -> bool:
    return tool is not None and (tool.agent.has_side_effects if tool.agent else tool.side_effect)


def _outage_in(tool: ToolPolicy | None, outcome: ToolResult | Failure) -> Failure | None:
    is_own_call = tool is not None and tool.takes_context
    return outcome if is_own_call and isinstance(outcome, Failure) and outcome.model_fault == "outage" else None


def _argument_bytes(call: ToolCall) -> int:
    stored = summary_of(call.arguments)
    return stored["size"] if stored else len((call.raw_arguments or call.arguments).encode())
