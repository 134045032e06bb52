"""Plays the people and the outside systems of a run under test."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from temporalio.service import RPCError

from goalward.analysis.tools import names_mcp_server
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.tools.function_tools import declared_tools
from goalward.authoring.tools.mcp import declared_servers, may_be_untrusted, tools_with_approval
from goalward.client.client import Client
from goalward.client.run import Run
from goalward.core.errors import AnswerRefused, GoalwardError, RunIsOver
from goalward.core.text.display import choices
from goalward.protocol.calls import TIME_OUT_SIGNAL, Verdict
from goalward.protocol.events import MessageReceived, SubRunStarted, Waiting
from goalward.protocol.record import pack
from goalward.protocol.sent import ENDING
from goalward.protocol.status import Request
from goalward.protocol.untrusted import MEMORY

TIME_OUT: Final = object()
"""Use it as a value in `run_agent(..., answers=...)` to let that request time out at once."""
_NOTHING = object()


class World:
    """Answers the requests of a run under test, and sends it messages, from the data that the test gave."""

    def __init__(self, answers: Mapping[str, Any], messages: Sequence[Any]) -> None:
        self.answers, self._messages = answers, messages
        self._run: Run | None = None

    async def attend(self, client: Client, run: Run) -> None:
        """Send the messages, and settle each request of the run and its sub-runs until they end.

        Raises GoalwardError, and cancels the run, if the test's data would leave it waiting or does not fit.
        """
        self._run = run
        try:
            with contextlib.suppress(RunIsOver):
                for message in self._messages:
                    await run.send(message)
            async with asyncio.TaskGroup() as group:
                group.create_task(self._follow(client, run, group))
        except (GoalwardError, ExceptionGroup) as error:
            with contextlib.suppress(RunIsOver):
                await run.cancel()
            await run.result()
            raise (error.exceptions[0] if isinstance(error, ExceptionGroup) else error) from None

    async def _follow(self, client: Client, run: Run, group: asyncio.TaskGroup) -> None:
        async for event in run.events():
            if isinstance(event, SubRunStarted):
                group.create_task(self._follow(client, client.get_run(event.sub_run), group))
            elif isinstance(event, MessageReceived) and event.dropped and event.dropped != ENDING:
                raise GoalwardError(f"The run dropped the test's {event.message}: {event.dropped}")
            elif isinstance(event, Waiting):
                try:
                    await self._settle(client, run, event.request)
                except (AnswerRefused, RunIsOver):
                    if await _is_open(run, event.request):  # Else a step beside it has made it needless.
                        raise

    async def _settle(self, client: Client, run: Run, request: Request) -> None:
        name, value = request.name, self.answers.get(request.name, _NOTHING)
        value = next(value, _NOTHING) if isinstance(value, Iterator) else value
        if value is TIME_OUT or (value is _NOTHING and request.message):
            if request.deadline:
                await _time_out(client, run, request)
            elif await self._stays_open(run, request):
                raise GoalwardError(
                    f'{name} has no time-out, so it would wait for ever; give answers={{"{name}": ...}}.'
                )
        elif request.message:
            await run.send(value, type=request.message if isinstance(value, dict) else None)
        elif value is _NOTHING:
            given = f"; it gave {', '.join(self.answers)}" if self.answers else ""
            await run.deny(request.id, by="test", note=f'the test gave no answers={{"{name}": ...}}{given}')
        elif value is False:
            await run.deny(request.id, by="test")
        elif request.kind == "approval" and value is True:
            await run.approve(request.id, by="test")
        elif request.tool_call and isinstance(value, Mapping):
            await run.approve(request.id, by="test", edit=value)
        else:
            await run.answer(value, request.id, by="test")

    async def _stays_open(self, run: Run, request: Request) -> bool:
        """Return whether the request is still open once the run has checked the messages sent at the start."""
        while (trace := await run.trace()).is_open and run is self._run and len(trace.messages) < len(self._messages):
            await asyncio.sleep(0.02)
        return await _is_open(run, request)


def check_answers(agent: AgentDefinition, answers: Mapping[str, Any]) -> None:
    """Raise GoalwardError if `answers` names something that never waits.

    Otherwise a misspelt name would leave the real request without an answer. That counts as a denial, so a test of a
    denial would pass for the wrong reason.
    """
    agents = (agent, *declared_agents.values())
    actions = [action for one in agents for action in one.actions.values()]
    asking = [action.name for action in actions if action.approval or action.is_question]
    asking += [tool.policy.name for tool in declared_tools.values() if tool.approval]
    asking += tools_with_approval()
    policies = [tool.policy for tool in declared_tools.values()]
    has_source = any(one.untrusted_input for one in agents) or any(one.untrusted for one in actions)
    if has_source or any(one.untrusted for one in policies) or any(map(may_be_untrusted, declared_servers.values())):
        asking += [action.name for action in actions if action.side_effect or action.outbound]
        asking += [*(policy.name for policy in policies if policy.can_do_harm), MEMORY]
        if names_mcp_server(agent):  # Any of its tools may write, and only a connection would tell their names.
            return
    for name in answers:
        if name not in asking:
            hint = choices(name, dict.fromkeys(asking), "names")
            raise GoalwardError(
                f'{agent.name}: answers= names "{name}", which never waits for a person or a message. {hint}'
            )


async def _time_out(client: Client, run: Run, request: Request) -> None:
    with contextlib.suppress(RPCError):  # The run has ended.
        handle = client.connection.temporal.get_workflow_handle(run.id)
        await handle.signal(TIME_OUT_SIGNAL, pack(Verdict(request=request.id)))


async def _is_open(run: Run, request: Request) -> bool:
    trace = await run.trace()
    return trace.is_open and any(asked.request == request and asked.answer is None for asked in trace.requests)
