"""Starts, finds and retries runs, for services and scripts. It runs no agents itself."""

import asyncio
import contextlib
import copy
import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from temporalio import client as temporal
from temporalio.common import RawValue
from temporalio.common import WorkflowIDReusePolicy as Reuse
from temporalio.converter import PayloadCodec
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from goalward.authoring.chooser import chooser
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.check_start import refuse_bad_start
from goalward.authoring.definition.read_options import run_options
from goalward.client.choosing import Choice
from goalward.client.connection import Connection, connect
from goalward.client.conversation import Conversation
from goalward.client.erasing import Erasure, carry_out, plan_erasure
from goalward.client.listing import RunSummary, list_runs
from goalward.client.new_runs import check_id, exists_already, input_argument, new_run_id, plain_input
from goalward.client.raw_history import latest_execution
from goalward.client.read_stats import read_stats
from goalward.client.retry import prepare_retry
from goalward.client.run import Run, split_id
from goalward.client.schedules import Overlap, Schedule, ScheduleSummary, Timing, create_schedule, list_schedules
from goalward.core.errors import GoalwardError
from goalward.core.limits import INLINE_BYTES, INLINE_ITEM_BYTES
from goalward.core.settings import DEFAULT_TASK_QUEUE
from goalward.core.span_context import current_traceparent
from goalward.ledger.retry_checkpoint import RetryChoices
from goalward.protocol.asking import Wish
from goalward.protocol.checkpoint import Checkpoint, pack_checkpoint
from goalward.protocol.identity import AGENT_OPTION, MODELS_OPTION, Identity
from goalward.protocol.record import pack, raw_json
from goalward.protocol.status import (
    ATTENDED_MEMO,
    CHECKED_ID_MEMO,
    NEW_ID_MEMO,
    STATUS_MEMO,
    TRACEPARENT_MEMO,
    Status,
    tags_in,
)
from goalward.protocol.tenants import checked_tenant, new_id_within, priority_of, within
from goalward.store import tables
from goalward.store.accounts import TenantLimit
from goalward.store.grants import Period, checked_limit
from goalward.store.large_values import stays_inline
from goalward.store.name_conditions import of_tenants
from goalward.store.run_entries import run_filter
from goalward.store.saved_facts import Fact, FactCodec, list_facts
from goalward.store.statistics import Stats
from goalward.store.store import StoreError


class Client:
    """Starts, finds and retries runs. Make one with `Client.connect`."""

    def __init__(self, connection: Connection, task_queue: str = DEFAULT_TASK_QUEUE, is_attended: bool = False) -> None:
        """Wrap a connection that is open already.

        Args:
            connection: The Temporal client and the store.
            task_queue: Where new runs go.
            is_attended: Whether a caller waits for its runs, so that their `patience` is 0 by default.
        """
        self.is_attended = is_attended
        self._served_here: set[str] | None = None
        """The runs that this client has started and waits for, if a worker in this process serves its very agents."""
        self.connection = connection
        self.task_queue = task_queue
        self.tenant: str | None = None
        """The one tenant that this client acts as, if it comes from `for_tenant`."""

    @classmethod
    async def connect(
        cls,
        *,
        task_queue: str = DEFAULT_TASK_QUEUE,
        temporal: temporal.Client | None = None,
        codec: PayloadCodec | None = None,
    ) -> "Client":
        """Connect to the configured Temporal server, or else to the embedded one, which starts if need be.

        Args:
            task_queue: Where new runs go. A worker must serve it.
            temporal: A Temporal client of your own, to use in place of that connection.
            codec: Encrypts payloads. By default, the one that `GOALWARD_CODEC` names.

        Raises:
            GoalwardError: The server does not answer, or a setting is wrong.
        """
        return cls(await connect(temporal, codec), task_queue)

    def for_tenant(self, tenant: str) -> "Client":
        """Return a client that starts runs as this tenant, and can see and change nothing of any other.

        It shares this one's connection, so it costs nothing to make one for each request.

        Args:
            tenant: The tenant's name: up to 64 ASCII letters, digits and "_.@-".
        """
        client = copy.copy(self)
        client.tenant = self._chosen_tenant(checked_tenant(tenant))
        return client

    async def start(
        self, agent: AgentDefinition | str, input: Any = None, *, id: str | None = None, **options: Any
    ) -> Run:
        """Start a run, and return it without waiting for a worker.

        Args:
            agent: The agent, or its name. With the agent itself, the outcome's result is a message and not JSON.
            input: A message, a list of messages, or the same as JSON data. None if the agent takes no input.
            id: The run's id, which is its Temporal workflow id. A tenant's gets `tenant=NAME:` in front. By default a
                new one.
            **options: Run options, such as `goal` or `budget_usd`.

        Raises:
            RunExists: The id was used before. So a request that is sent twice starts one run, and pays once.
            GoalwardError: With an `id` and the agent itself, the input or an option does not fit. The id stays free.
        """
        return await self._start_new(agent, input, id, options)

    async def ask(
        self, text: str, agents: Iterable[AgentDefinition | str], *, id: str | None = None, **options: Any
    ) -> Run:
        """Start a run in which a model chooses an agent and a goal, fills in the input, and runs that as a sub-run.

        Its result is a `Delegated`, whose `agent` is None if none fits.

        Args:
            text: What is wanted, in words.
            agents: Those to choose from, by their descriptions, or their names. One worker must serve them all.
            id: The run's id, as for `start`.
            **options: Run options, such as `budget_usd`. `model` is the one that chooses.
        """
        listed = [agents] if isinstance(agents, AgentDefinition | str) else list(agents)
        if not (isinstance(text, str) and text.strip() and listed):
            raise GoalwardError("ask takes some text, and then the agents to choose from.")
        names = [one if isinstance(one, str) else one.name for one in listed]
        return await self.start(chooser, Wish(text=text, agents=names), id=id, **options)

    def conversation(self, agent: AgentDefinition | str, id: str) -> Conversation:
        """Return a handle on a conversation, which begins with its first message.

        Args:
            agent: The agent, or its name. With the agent itself, each outcome's result is a message and not JSON.
            id: What names the conversation among that agent's, such as a customer's id.
        """

        async def to_arguments(run: str, input: Any, options: dict[str, Any]) -> tuple[RawValue, dict[str, Any]]:
            # The limit is the smaller one, since many messages can wait in its queue.
            raw = await input_argument(self.connection, run, agent, input, INLINE_ITEM_BYTES)
            return raw, run_options(options, self._identity_of(agent))

        return Conversation(self.connection, self.task_queue, agent, id, to_arguments, self.is_attended, self.tenant)

    async def schedule(
        self,
        agent: AgentDefinition,
        input: Any = None,
        *,
        id: str,
        cron: str,
        timezone: str = "UTC",
        overlap: Overlap = "allow",
        **options: Any,
    ) -> Schedule:
        """Have Temporal start a run at each of the times in `cron`.

        Args:
            agent: The agent itself, so that the input and the options can be checked now.
            input: The input of each run. It must be under 256 KiB of JSON, with no attachment.
            id: The schedule's id. Each run has the id `ID-TIME`.
            cron: Minute, hour, day of the month, month and day of the week, as in "30 6 * * MON"; or "@every 10m".
            timezone: Where those times hold, as in "Europe/Berlin".
            overlap: What a firing does while the last one's run is open: "allow" starts it all the same, "wait" starts
                it afterwards, and "skip" leaves it out.
            **options: Run options for each run, such as `goal` or `budget_usd`.

        Raises:
            GoalwardError: The id is in use, an argument is wrong, or a change of the clocks would repeat or skip a
                firing. Nothing was scheduled.
        """
        if not isinstance(agent, AgentDefinition):
            raise GoalwardError(f"A schedule takes the agent itself, to check the input, and not {agent!r:.80}.")
        id, options = self._new_id(id, options), run_options(options)
        await asyncio.to_thread(refuse_bad_start, agent, input, options, "Nothing was scheduled.")
        plain = plain_input(agent, input)
        if not stays_inline(plain):  # A stored value would belong to no run, and so be pruned.
            limit = f"under {INLINE_BYTES // 1024} KiB of JSON, with no attachment or reference"
            raise GoalwardError(f"A schedule's input must be {limit}. Pass an id, and let an action load the rest.")
        args = [raw_json(json.dumps(one, ensure_ascii=False)) for one in (plain, options)]
        timing = Timing(cron=" ".join(str(cron).split()), timezone=str(timezone), overlap=str(overlap))
        status = Status(agent=agent.name, tags=tags_in(options))
        return await create_schedule(
            self.connection, id, timing, self.task_queue, status, args, priority_of(id, options)
        )

    def get_schedule(self, id: str) -> Schedule:
        """Return a handle on a schedule. Whether it exists shows only when the handle is used.

        Args:
            id: The schedule's id.
        """
        return Schedule(self.connection, within(self.tenant, id))

    async def schedules(self) -> list[ScheduleSummary]:
        """List the schedules that `schedule` has made. Temporal's index can lag a moment behind."""
        return await list_schedules(self.connection, self.tenant)

    def get_run(self, id: str, agent: AgentDefinition | None = None) -> Run:
        """Return a handle on a run. Whether the run exists shows only when the handle is used.

        Args:
            id: The run's id, or `ID@EXECUTION` for an execution that has been retried or reset since.
            agent: The run's agent. With it, the outcome's result is a message and not JSON.
        """
        run, execution = split_id(id)
        return Run(self.connection, within(self.tenant, run), execution, agent)

    async def runs(
        self,
        *,
        agent: AgentDefinition | str | None = None,
        state: str | None = None,
        limit: int = 20,
        since: datetime | None = None,
        before: datetime | None = None,
        tags: Mapping[str, str] | None = None,
        tenant: str | None = None,
    ) -> list[RunSummary]:
        """List runs, newest first. No worker is needed. Temporal's index can lag a moment behind.

        Args:
            agent: Only the runs of this agent, or of the agent with this name.
            state: Only runs that are "running", "waiting", "completed", "stuck", "failed", "cancelled", "stopped" or
                "blocked".
            limit: The most runs to return.
            since: Only runs whose latest execution started at this time or later. Without a time zone, it is local.
            before: Only those that started before this time.
            tags: Only those that have all these tags.
            tenant: Only those of this tenant.
        """
        wanted = run_filter(agent, state, tags, since, before, self._chosen_tenant(tenant))
        return await list_runs(self.connection, wanted, limit)

    async def retry(
        self,
        id: str,
        *,
        from_step: int | None = None,
        not_applied: bool = False,
        changed_call: Literal["same", "new"] | None = None,
        agent: AgentDefinition | None = None,
        **options: Any,
    ) -> Run:
        """Carry on a failed, stuck, cancelled, stopped or blocked run under the same id, with today's definition.

        The steps that completed and were not undone are kept, and idempotency keys stay the same. A failed step gets
        its finished calls back for as long as it makes the same requests.

        Args:
            id: The run's id.
            from_step: Take this step and all later ones afresh, even if they completed.
            not_applied: Vouch that the action whose outcome is unknown did not happen. Otherwise it must run again
                first, with its key, and succeed.
            changed_call: Settle the changed call that ended the run: "same" if it is the earlier effect in other words,
                whose result it then gets, or "new" if it is another effect and is to be sent too.
            agent: The run's agent. With it, the outcome's result is a message and not JSON.
            **options: Run options to change, such as a higher `budget_usd`.

        Raises:
            GoalwardError: The run is open or completed, or `from_step` would repeat a side effect that stands.
        """
        if changed_call not in (None, "same", "new"):
            raise GoalwardError(f'A changed call is "same" or "new", not {changed_call!r:.80}.')
        id = within(self._chosen_tenant(options.get("tenant")), id)
        reader, start = await prepare_retry(self.connection, id, RetryChoices(from_step, not_applied, changed_call))
        earlier, values = reader.options if isinstance(reader.options, dict) else {}, self.connection.values_of(id)
        if options.get("model"):
            earlier.pop(MODELS_OPTION, None)
        options = earlier | run_options(options, self._identity_of(agent, AGENT_OPTION in earlier))
        if earlier.get("tags") and isinstance(options["tags"], dict):  # An erasure finds the run by them.
            options["tags"] = (tags_in(earlier) or {}) | options["tags"]
        input, ids = await values.get_attachments(reader.input), self.connection.ids
        await ids.claim_for_retry(id)  # Or an erasure could end just before this hands the run's input to Temporal.
        try:
            args = [
                raw_json(json.dumps(await values.put(input))),
                raw_json(json.dumps(options)),
                *pack_checkpoint(start),
            ]
            reuse, memo = Reuse.ALLOW_DUPLICATE_FAILED_ONLY, {CHECKED_ID_MEMO: True}
            return await self._start(agent or reader.agent, args, id, reader.task_queue, reuse, options, **memo)
        finally:
            with contextlib.suppress(StoreError, RPCError):  # The claim runs out by itself.
                latest = await latest_execution(self.connection, id)  # It may be another retry's, which was quicker.
                await ids.note_start(id, latest.execution.run_id if latest else "")

    async def facts(self, scope: str | None = None) -> list[Fact]:
        """Return the facts that agents have saved in `ctx.memory`.

        Args:
            scope: Only those of this scope, which by default is an agent's name. It then includes its conversations'.
        """
        wanted = of_tenants(tables.facts.c.scope, [self.tenant] if self.tenant else None)
        wanted &= tables.facts.c.scope.contains(scope or "", autoescape=True)
        found = await list_facts(self.connection.store, FactCodec(self.connection.codec), wanted)
        return [fact for fact in found if scope in (None, fact.scope)]

    async def set_limit(
        self, tenant: str, *, usd: float | None = None, per: Period = "month", calls_at_once: int | None = None
    ) -> TenantLimit:
        """Replace a tenant's limits, and return them with its use. They hold over all workers from the next call on.

        Args:
            tenant: The tenant's name.
            usd: The most that its model calls may cost in each period. None means no cap.
            per: The period, in UTC: "day", "week", "month", or "total" for one that never ends.
            calls_at_once: How many of its model calls may be under way. Further ones wait. None means any number.

        Raises:
            GoalwardError: An amount is not valid, or this is a tenant's own client.
        """
        if self.tenant:
            raise GoalwardError("A tenant's client cannot set limits. Use the one that `for_tenant` was called on.")
        await self.connection.accounts.set_limit(checked_tenant(tenant), checked_limit(usd, per, calls_at_once))
        return (await self.limits(tenant))[0]

    async def limits(self, tenant: str | None = None) -> list[TenantLimit]:
        """Return the limits and the use of each tenant that has a limit or has called a model.

        Args:
            tenant: Only this tenant's. It is listed even if it has neither.
        """
        return await self.connection.accounts.report(self._chosen_tenant(tenant))

    async def stats(
        self,
        *,
        agent: AgentDefinition | str | None = None,
        state: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        tenant: str | None = None,
    ) -> Stats:
        """Return the counts, times and spend of the archived runs, by agent, action, tool and model.

        Args:
            agent: Only the runs of this agent, or of the agent with this name.
            state: Only runs that ended "completed", "stuck", "failed", "cancelled", "stopped" or "blocked".
            tags: Only those that have all these tags.
            since: Only those that started at this time or later.
            before: Only those that started before this time.
            tenant: Only those of this tenant.
        """
        wanted = run_filter(agent, state, tags, since, before, self._chosen_tenant(tenant))
        return await read_stats(self.connection, wanted)

    async def erase(
        self,
        *runs: Run | str,
        conversation: Conversation | str | None = None,
        agent: AgentDefinition | str | None = None,
        state: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        tenant: str | None = None,
        everything: bool = False,
        facts: Iterable[str] | str = (),
        skip_open: bool = False,
        rewrite: bool | None = None,
        dry_run: bool = False,
    ) -> Erasure:
        """Delete runs for good, with their sub-runs, from Temporal and from the store. Their ids stay used.

        Choose runs by name, or by the filters, which must then all hold. After a crash, call it again.

        Args:
            *runs: Runs, or their ids.
            conversation: A conversation, or "AGENT/ID". All its turns are erased.
            agent: The runs of this agent, or of the agent with this name.
            state: The runs in this state.
            tags: The runs that have all these tags.
            since: The runs that started at this time or later.
            before: The runs that started before this time.
            tenant: Whose runs and facts are meant.
            everything: Erase all the runs and facts of that tenant, or of this client's.
            facts: Scopes whose facts are all deleted. A fact that only the chosen runs wrote goes anyway, unless they
                were chosen by no name or tag.
            skip_open: Leave open runs alone, in place of refusing. The result lists them.
            rewrite: Whether to write the database's files anew, which makes other writers wait. Until then deleted
                rows can be found in them. By default, this is done for SQLite and not for PostgreSQL.
            dry_run: Only say what would be erased.

        Raises:
            GoalwardError: Nothing was chosen, or a run is open. Nothing was erased.
            NoSuchRun: A run or the conversation does not exist. An id that was erased before is no error.
        """
        whose, scopes = self._chosen_tenant(tenant), [facts] if isinstance(facts, str) else list(facts)
        choice = Choice.of(runs, conversation, run_filter(agent, state, tags, since, before, whose))
        if everything and (scopes or not choice.whole_tenant):
            raise GoalwardError("everything=True takes a tenant, and no other choice beside it.")
        if choice.whole_tenant and not everything:  # As from an empty list of runs.
            choice = Choice()
        plan = await plan_erasure(self.connection, choice, scopes, skip_open, whose)
        if not dry_run:
            await carry_out(self.connection, plan, rewrite)
        return plan.erasure

    async def _start_new(
        self,
        agent: AgentDefinition | str,
        input: Any,
        id: str | None,
        options: dict[str, Any],
        given_deps: str | None = None,
        new_id: str | None = None,
    ) -> Run:
        """Start a run under the caller's `id`, or else under `new_id`, which is one from `new_run_id`."""
        id, new_id = id and self._new_id(id, options), self._new_id(new_id or new_run_id(agent), options)
        options = run_options(options, self._identity_of(agent))
        if id and isinstance(agent, AgentDefinition):  # A run that refuses its input would use the id up.
            await asyncio.to_thread(
                refuse_bad_start, agent, input, options, f'Nothing was started, and the id "{id}" is free.'
            )
        memo = {NEW_ID_MEMO: True} if not id else {CHECKED_ID_MEMO: True} if await check_id(self.connection, id) else {}
        id = id or new_id
        args = [await input_argument(self.connection, id, agent, input), raw_json(json.dumps(options))]
        if given_deps:
            args += pack_checkpoint(Checkpoint(given_deps=given_deps))
        args = args if options or given_deps else args[:1]
        return await self._start(agent, args, id, self.task_queue, Reuse.REJECT_DUPLICATE, options, **memo)

    def _chosen_tenant(self, tenant: object) -> str | None:
        """Return the tenant that an argument names, or else this client's. A tenant's client refuses any other."""
        if tenant is not None and self.tenant not in (None, tenant):
            raise GoalwardError(f'This client acts as the tenant "{self.tenant}", and not as {tenant!r:.80}.')
        return self.tenant if tenant is None else checked_tenant(tenant)

    def _new_id(self, id: str, options: Mapping[str, Any]) -> str:
        return new_id_within(self._chosen_tenant(options.get("tenant")), id)

    def _identity_of(self, agent: AgentDefinition | str | None, had_one: bool = False) -> Identity | None:
        """Return the agent's identity if this process is to serve the run. Another worker goes by the name."""
        is_wanted = self._served_here is not None or had_one
        return declared_agents.identify(agent.name, agent) if isinstance(agent, AgentDefinition) and is_wanted else None

    async def _start(
        self,
        agent: AgentDefinition | str,
        args: list[RawValue],
        id: str,
        task_queue: str,
        reuse: Reuse,
        options: dict[str, Any],
        **memo: object,
    ) -> Run:
        name = agent if isinstance(agent, str) else agent.name
        status, traceparent = Status(agent=name, tags=tags_in(options)), current_traceparent()
        memo |= {ATTENDED_MEMO: True} if self.is_attended else {}
        memo |= {TRACEPARENT_MEMO: raw_json(json.dumps(traceparent))} if traceparent else {}
        awaited = set() if self._served_here is None or id in self._served_here else self._served_here
        awaited.add(id)  # Before the start, since Ctrl-C may come while Temporal takes it.
        try:
            handle = await self.connection.temporal.start_workflow(
                name,
                args=args,
                id=id,
                task_queue=task_queue,
                id_reuse_policy=reuse,
                priority=priority_of(id, options),
                memo={STATUS_MEMO: pack(status), **memo},
            )
        except WorkflowAlreadyStartedError:
            awaited.discard(id)
            raise exists_already(id) from None
        return Run(self.connection, id, handle.result_run_id, agent if isinstance(agent, AgentDefinition) else None)
