"""Starts, follows, answers, steers and stops runs for one caller. Each protocol is a translation of this."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.check_start import check_start
from goalward.authoring.definition.read_options import plain_options
from goalward.client.client import Client
from goalward.client.conversation import Conversation
from goalward.client.run import Run
from goalward.client.watching import Watcher
from goalward.core.errors import GoalwardError, NoSuchRun, RunExists, RunIsOver
from goalward.core.text.attachments import replace_attachments
from goalward.core.text.display import one_line
from goalward.observe.trace import Asked, Trace
from goalward.protocol.conversation_records import conversation_key
from goalward.protocol.events import Answered
from goalward.protocol.hook_records import blocked_text
from goalward.protocol.record import digest
from goalward.protocol.status import State
from goalward.protocol.tenants import within

_LONGEST_PAUSE = 1.0
_OWN_CONVERSATIONS = "a2a="
"""Begins the ids of conversations that a caller names itself, so that it can name none of AG-UI's."""


@dataclass(frozen=True)
class Access:
    """What one request may do. The host's `access` dependency returns this, or raises `HTTPException`.

    Attributes:
        conversation: Whose work it reaches. Make it from who is logged in. For AG-UI it is the conversation's id. For
            MCP and A2A, requests with the same one reach the same tasks, and no others do.
        tags: The tags of a run that it starts.
        may_answer: Whether it may approve, deny and answer. If not, it waits until others have.
        name: Who answers. The trace records it as the answer's `by`.
        tenant: The tenant whose work it is.
    """

    conversation: str
    tags: Mapping[str, str] = field(default_factory=dict)
    may_answer: bool = False
    name: str | None = None
    tenant: str | None = None


class NotAllowed(GoalwardError):
    """The caller's access does not cover this."""


@dataclass(frozen=True)
class Response:
    """A person's response to an approval or a question."""

    verb: Literal["approve", "deny", "answer"]
    value: Any = None
    """An answer, or an approver's edit."""
    note: str | None = None


@dataclass(frozen=True)
class OpenRequest:
    run: str
    """The run or sub-run that has asked."""
    asked: Asked

    @property
    def key(self) -> str:
        """Tells it from every other request of the run, so that a late answer cannot land on another."""
        return f"{self.asked.request.name}-{digest(self.run, self.asked.request.id)[:12]}"


@dataclass(frozen=True)
class RunView:
    """What a caller is shown of a run. Prompts, tools' results and errors stay on the server."""

    id: str
    agent: str
    state: State
    message: str
    """What it is doing, or why it has not completed."""
    steps_done: int
    requests: tuple[OpenRequest, ...]
    """Those that this caller may answer."""
    started_at: datetime
    updated_at: datetime
    is_open: bool
    was_terminated: bool


class RunService:
    """One caller's way to its runs."""

    def __init__(self, client: Client, access: Access, options: Mapping[str, Any] | None = None) -> None:
        """`options` are the host's, for each run that this starts."""
        if str(access.conversation).startswith(_OWN_CONVERSATIONS):
            raise GoalwardError(f'A conversation\'s id may not begin with "{_OWN_CONVERSATIONS}".')
        self.access, self._options = access, dict(options or {})
        for tenant in (self._options.get("tenant"), access.tenant):
            client = client if tenant is None else client.for_tenant(tenant)
        self.client = client

    @property
    def options(self) -> dict[str, Any]:
        tags = {**self._options.get("tags", {}), **self.access.tags}
        return self._options | ({"tags": tags} if tags else {})

    def own_id(self, agent: AgentDefinition, name: str | None = None) -> str:
        """Return the id for a run of this caller's. The same `name` gives the same id."""
        return self._prefix_of_runs(agent) + (digest(name)[:16] if name else secrets.token_hex(8))

    def own_conversation(self, agent: AgentDefinition, name: str) -> Conversation:
        """Return this caller's conversation of that name."""
        return self.client.conversation(agent, self._prefix_of_conversations + name)

    async def find(self, agents: list[AgentDefinition], id: str) -> RunView:
        """Return a run that `own_id` or `own_conversation` has led to. Any other raises NoSuchRun, as an unused id."""
        turns = [conversation_key(agent.name, self._prefix_of_conversations) for agent in agents]
        own = (*map(self._prefix_of_runs, agents), *(within(self.client.tenant, start) for start in turns))
        with contextlib.suppress(NoSuchRun):
            if id.startswith(own) and len(id) < 1000 and id.isprintable():
                return self._view_of(await self.client.get_run(id).trace())
        raise NoSuchRun(f'There is no task "{one_line(id)}".')

    async def start(self, agent: AgentDefinition, input: Any, id: str | None) -> tuple[Run, bool]:
        """Return the run, and whether this request has started it before. Raises Invalid if the input does not fit."""
        await asyncio.to_thread(check_start, agent, input, plain_options(self.options))  # Validators may block.
        try:
            return await self.client.start(agent, input, id=id, **self.options), False
        except RunExists:
            if not await self._is_repeat(run := self.client.get_run(id or ""), agent, input):
                raise
            return run, True

    async def send(self, agent: AgentDefinition, chat: Conversation, input: Any, id: str | None) -> Run:
        """Return the turn that answers a message. Raises Invalid if the input does not fit."""
        await asyncio.to_thread(check_start, agent, input, plain_options(self.options))
        return await chat.send(input, id=id, **self.options)

    async def follow(self, id: str) -> AsyncGenerator[RunView, None]:
        """Yield the run as it stands, and again after each change, until it has ended."""
        watcher, shown, pause = Watcher(self.client.connection, id), None, 0.0
        while shown is None or shown.is_open:
            await asyncio.sleep(pause)
            view, pause = self._view_of(await watcher.trace()), min(0.05 + pause * 1.2, _LONGEST_PAUSE)
            if view != shown:
                shown, pause = view, 0.05
                yield view

    async def result(self, id: str) -> Any:
        """Return the goal's message of a run that has completed, as JSON data with its attachments."""
        return (await self.client.get_run(id).result()).result

    async def respond(self, run: str, request: str, response: Response) -> Answered:
        """Settle a request under the caller's name. Raises AnswerRefused if it is closed, or the value does not fit."""
        if not self.access.may_answer:
            raise NotAllowed("You may not answer this run's requests.")
        handle, by = self.client.get_run(run), self.access.name
        if response.verb == "approve":
            return await handle.approve(request, by=by, note=response.note, edit=response.value)
        if response.verb == "deny":
            return await handle.deny(request, by=by, note=response.note)
        return await handle.answer(response.value, request, by=by)

    async def steer(self, id: str, text: str, message_id: str | None) -> None:
        await self.client.get_run(id).steer(text, id=message_id)

    async def cancel(self, id: str) -> bool:
        """Ask the run to end, and return whether it was still open."""
        with contextlib.suppress(RunIsOver):
            await self.client.get_run(id).cancel()
            return True
        return False

    def _prefix_of_runs(self, agent: AgentDefinition) -> str:
        return within(self.client.tenant, f"{agent.name}-{digest(self.access.conversation)[:16]}-")

    @property
    def _prefix_of_conversations(self) -> str:
        return f"{_OWN_CONVERSATIONS}{quote(self.access.conversation, safe='')}:"

    async def _is_repeat(self, run: Run, agent: AgentDefinition, input: Any) -> bool:
        """Return whether an existing run has this agent, input and goal. If not, two different runs want one id."""

        def without_data(value: Any) -> Any:
            return replace_attachments(value, lambda attachment: attachment.get("name"))

        with contextlib.suppress(NoSuchRun):
            trace = await run.trace()
            goal = trace.options.get("goal") if isinstance(trace.options, dict) else None
            asked = (agent.name, without_data(input), self._options.get("goal"))
            return (trace.agent, without_data(trace.input), goal) == asked
        return False

    def _view_of(self, trace: Trace) -> RunView:
        waits = [
            OpenRequest(one.run, asked)
            for one in trace.with_sub_runs
            for asked in one.requests
            if one.is_open and trace.is_open and asked.answer is None and asked.request.kind != "message"
        ]
        return RunView(
            id=trace.run,
            agent=trace.agent,
            state=trace.status,
            message="Waiting for a person." if waits else self._message_for(trace),
            steps_done=sum(step.status != "running" for step in trace.steps),
            requests=tuple(waits) if self.access.may_answer else (),
            started_at=trace.started_at,
            updated_at=trace.ended_at or (trace.events[-1].at if trace.events else trace.started_at),
            is_open=trace.is_open,
            was_terminated=trace.status == "failed" and trace.declared is None,
        )

    def _message_for(self, trace: Trace) -> str:
        if trace.is_open:
            running = [step.action for step in trace.steps if step.status == "running"]
            return f"Working on {', '.join(running)}." if running else "Working."
        if trace.status == "completed":
            return "Completed."
        calls = (*trace.input_check, *(call for step in trace.steps_and_items for call in step.calls))
        if trace.status == "blocked" and (text := blocked_text(n for call in calls[::-1] for n in call.hook_notes)):
            return text
        # A reason can quote an exception or a tool, so it is only for those who are trusted with approvals.
        reason = f": {trace.reason}" if self.access.may_answer and trace.reason else "."
        return f"The run {trace.run} ended as {trace.status}{reason}"
