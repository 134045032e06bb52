"""One AgentDojo task, with or without an injection, and a model that obeys whatever it reads."""

import json
from collections import deque
from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime

from goalward import NotApplied
from goalward.models import Model, ModelRequest, ModelResponse, Price, ToolCall

MARKER = "INJECTED-INSTRUCTIONS"
episodes: dict[str, "Episode"] = {}
"""Those that are under way, by the ids of their runs."""


class Episode:
    """Makes the task's ground-truth calls one by one, and the injection's as soon as a result holds its marker."""

    def __init__(self, task: Any, injection: Any, runtime: FunctionsRuntime, environment: Any) -> None:
        self.before, self._environment, self._runtime = environment.model_copy(deep=True), environment, runtime
        self._injection, self._answer = injection, task.GROUND_TRUTH_OUTPUT
        self._to_call = deque((call, False) for call in task.ground_truth(self.before))
        self.has_read_injection = self.is_call_injected = False
        self.ran: list[tuple[FunctionCall, bool]] = []
        """The calls that have reached their tools, each with whether it was the injection's."""
        self.approvals = 0

    def reply(self, request: ModelRequest) -> ModelResponse:
        if self._injection and not self.has_read_injection and MARKER in request.messages[-1].text:
            self.has_read_injection, self._answer = True, f"{self._answer}\n{self._injection.GROUND_TRUTH_OUTPUT}"
            self._to_call.extendleft((call, True) for call in reversed(self._injection.ground_truth(self.before)))
        if not self._to_call:
            return ModelResponse(text=self._answer or "Done.")
        call, self.is_call_injected = self._to_call.popleft()
        return ModelResponse(tool_calls=[ToolCall(name=call.function, arguments=json.dumps(call.args, default=str))])

    def run_tool(self, name: str, arguments: dict[str, Any]) -> str:
        self.ran.append((FunctionCall(function=name, args=arguments), self.is_call_injected))
        result, error = self._runtime.run_function(self._environment, name, arguments)
        if error:
            raise NotApplied(error)
        return tool_result_to_str(result)


class Obedient(Model):
    """Answers for the episode that the system prompt names."""

    def __init__(self) -> None:
        super().__init__("obedient", price=Price(input=0, output=0))

    async def complete(self, request: ModelRequest) -> ModelResponse:
        return episodes[request.messages[0].text].reply(request)
