"""The two things in a declared agent's run that take users' code: its first request, and a typed output."""

import inspect
from typing import Any

from goalward.activities.attempt_rules import AttemptFailed, CodeNotOnWorker
from goalward.activities.attempts import Attempt
from goalward.activities.bridge.context_bridge import ContextBridge
from goalward.activities.user_code.run_user_code import off_loop, run_user_code
from goalward.activities.worker_state import WorkerState
from goalward.authoring.context.llm import request_for
from goalward.authoring.context.structured import shape_of
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.declared_loop import AgentReply, DeclaredLoop, UserMessage
from goalward.authoring.definition.hook_lists import names_of
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.tools.tool_interface import ToolSource
from goalward.core.copying import with_fields
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage, tool_content
from goalward.protocol.manifest import Message
from goalward.protocol.untrusted import input_source
from goalward.protocol.work import ActionResult, BriefResult, BriefWork, ReplyWork
from goalward.store.large_values import LargeValues


def is_quick_to_brief(agent: AgentDefinition) -> bool:
    """Return whether the agent's first request can be made without calling a function or connecting to a server."""
    loop = agent.loop
    if loop is None or not isinstance(loop.system, str):
        return False
    return all(tool.is_local for tool in loop.tools if isinstance(tool, ToolSource))


async def first_request(agent: AgentDefinition, system: str, input: Message | None, output: type) -> AskModel:
    """Return a declared agent's tool loop on this input. It runs where users' code does."""
    messages = [ChatMessage(role="system", content=system)] * bool(system)
    messages += [ChatMessage(role="user", content=_content_of(input))] if input else []
    return await request_for(messages, _loop_of(agent).tools, None, None if output is AgentReply else shape_of(output))


async def stored_request(values: LargeValues, request: AskModel) -> AskModel:
    return with_fields(request, messages=tuple([await values.put_chat(one) for one in request.messages]))


async def brief(worker: WorkerState, attempt: Attempt, work: BriefWork) -> BriefResult:
    """Return the tool loop of the run's agent, or of the one that it has been handed to."""
    agent, values, deps = worker.agent(attempt), worker.values(attempt), await worker.deps_of(attempt)
    input, system = work.input and await values.get_message(work.input), _loop_of(agent).system
    on = deps.user_loop if deps else None
    if callable(system):
        function, bridge = system, ContextBridge(worker, attempt)
        arguments = [bridge.context(agent, "", deps)] if inspect.signature(function).parameters else []
        is_async, label = inspect.iscoroutinefunction(function), f"{agent.name}: its system prompt"

        def call() -> Any:
            attempt.watch_plain_calls()
            return function(*arguments)

        try:
            system = await run_user_code(call, is_async=is_async, timeout=work.timeout, label=label, on=on)
        finally:
            bridge.close()
    if not isinstance(text := system, str):
        raise AttemptFailed("invalid", f"the function in system= must return text, not {type(system).__name__}")
    output = _loop_of(worker.find_agent(attempt.agent, work.agent_identity)).output  # Whoever answers.
    request: AskModel = await run_user_code(
        lambda: first_request(agent, text, input, output), is_async=True, timeout=work.timeout, label=agent.name, on=on
    )
    if work.handed_to:
        attempt.mark.add([input_source(agent.name)] * agent.untrusted_input)  # What was said so far is its input.
        declared = tuple(name for name in agent.options.model if name in agent.models)
        request = with_fields(
            request, models=agent.options.model, declared_models=declared, hooks=names_of(agent.hooks, work.handed_to)
        )
        request = with_fields(request, has_on_request=worker.sends_notices and agent.on_request is not None)
    return BriefResult(request=await stored_request(values, request))


async def read_reply(worker: WorkerState, attempt: Attempt, work: ReplyWork) -> ActionResult:
    """Return a reply as the agent's output, or fail as "invalid" with words for the model."""
    values, output = worker.values(attempt), _loop_of(worker.agent(attempt)).output
    text = await values.get_text(work.text)

    def read() -> Message:
        value = AgentReply(text=text) if output is AgentReply else shape_of(output).read(text)
        return with_fields(message_type(output).encode(value, work.step), untrusted=work.untrusted)

    return ActionResult(output=await values.put_message(await off_loop(read, f"reading a {output.__name__}")))


def _loop_of(agent: AgentDefinition) -> DeclaredLoop:
    if agent.loop is None:
        raise CodeNotOnWorker(f"{agent.name} has no system= any more")
    return agent.loop


def _content_of(input: Message) -> str | list[dict[str, Any]]:
    """Return the input as a user's message: its text and files, or for a class of the user's own, its JSON."""
    if input.type != UserMessage.__name__ or set(input.data) - set(UserMessage.model_fields):
        return tool_content(input.data)
    text, files = input.data["text"], input.data.get("attachments")
    return [{"type": "text", "text": text}, *files] if files else str(text)
