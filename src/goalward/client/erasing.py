"""Erases runs: works out what belongs to them, deletes that from the store, and then has Temporal delete its part.

The store's transaction also notes the executions that Temporal is to delete. So after a crash, any later erasure
finishes the work, even though the runs can no longer be chosen.
"""

import asyncio
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import sqlalchemy as sa
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from goalward.client.choosing import Choice
from goalward.client.connection import Connection
from goalward.client.families import Family, events_of, executions_of, family_of, is_run
from goalward.client.queued_turns import accepted_turns
from goalward.client.raw_history import GONE, latest_execution
from goalward.client.schedules import list_schedules
from goalward.core.errors import GoalwardError, NoSuchRun
from goalward.core.text.display import count
from goalward.protocol.conversation_records import CONVERSATION_WORKFLOW, conversation_of
from goalward.protocol.status import STATUS_MEMO
from goalward.protocol.tenants import prefix_of
from goalward.store.erasure import StartedAgain, StoreEraser, Workflow, keys_in
from goalward.store.payloads import Owner
from goalward.store.report_files import ReportFiles
from goalward.store.saved_facts import count_facts

_WORKFLOWS_PER_TRANSACTION = 50
_SECONDS_TO_CLOSE = 2
_DELETES_AT_ONCE = 200
_SECONDS_TO_DELETE = 300


@dataclass(frozen=True)
class Erasure:
    """What `Client.erase` has deleted, or with `dry_run` would delete.

    Attributes:
        runs: The ids of the runs that were chosen, with any turns of conversations.
        sub_runs: The ids of the runs that those started.
        conversations: The conversations that lose turns, as "AGENT/ID".
        facts: For each scope or conversation, how many facts are deleted.
        left_open: The open runs that `skip_open` has left alone.
        turns_left: For each of `conversations` that keeps some of its turns, how many. Turns are chosen one by one, so
            an erasure by a tag leaves those that lack the tag.
        facts_left: For each scope or conversation, how many facts stay that these runs have changed, since others have
            changed them too.
        reports: The names of the kept evaluations that go, since they have cases that were made from these runs.
    """

    runs: tuple[str, ...] = ()
    sub_runs: tuple[str, ...] = ()
    conversations: tuple[str, ...] = ()
    facts: dict[str, int] = field(default_factory=dict)
    left_open: tuple[str, ...] = ()
    turns_left: dict[str, int] = field(default_factory=dict)
    facts_left: dict[str, int] = field(default_factory=dict)
    reports: tuple[str, ...] = ()


@dataclass(frozen=True)
class ErasurePlan:
    """What an erasure will delete: the summary for people, and the workflows themselves."""

    erasure: Erasure
    groups: Sequence[Sequence[Workflow]]
    """The workflows of each run or conversation, which must go together."""
    planned_at: float
    """By the store's clock."""
    with_facts: bool
    """Whether the runs take their facts with them."""
    scopes: Sequence[str] = ()


async def plan_erasure(
    connection: Connection, choice: Choice, scopes: Sequence[str], skip_open: bool, tenant: str | None = None
) -> ErasurePlan:
    """Return what would go, or raise GoalwardError. This changes nothing. The `scopes` are those of `tenant`."""
    if not (choice.has_names or choice.has_filter or scopes):
        raise GoalwardError("Say what to erase: runs, a conversation, a tenant, a tag, an age, or a scope of facts.")
    if wrong := [scope for scope in scopes if not (isinstance(scope, str) and scope)]:
        raise GoalwardError(f"The name of a scope of facts is text, unlike {wrong[0]!r:.80}.")
    scopes = [prefix_of(tenant) + scope for scope in scopes]
    if choice.whole_tenant and scopes:  # The tenant then only says whose facts they are.
        choice = Choice()
    elif choice.whole_tenant:
        await _refuse_if_scheduled(connection, choice.whole_tenant)
        scopes = [prefix_of(choice.whole_tenant)]
    conversation = await choice.conversation_key(connection)
    runs = [*await _named(connection, choice.runs), *await _turns_of(connection, conversation)]
    if choice.has_filter:
        runs = [run.run for run in await choice.matches(connection)]
    # By its age or its state, a sub-run goes with its parent. By a tag, it is somebody's data that must not stay.
    must_all_go = bool(choice.filter.tags or choice.whole_tenant) or not choice.has_filter
    plan = await plan_for_runs(connection, runs, [conversation] if conversation else [], skip_open, must_all_go)
    emptied = [one.id for group in plan.groups for one in group if not (one.is_run or one.turns_left)]
    runs = [one.id for group in plan.groups for one in group if one.is_run and (must_all_go or group[0].id in emptied)]
    facts, facts_left = await count_facts(connection.store, connection.temporal.namespace, [*emptied, *runs], scopes)
    sources = [one.id for group in plan.groups for one in group]
    if choice.whole_tenant:
        sources.append(prefix_of(choice.whole_tenant))
    elif conversation:
        sources.append(conversation)
    reports = await asyncio.to_thread(ReportFiles(connection.settings.home).with_data_of, sources)
    erasure = replace(plan.erasure, facts=facts, facts_left=facts_left if must_all_go else {}, reports=tuple(reports))
    return replace(plan, erasure=erasure, scopes=scopes)


async def _refuse_if_scheduled(connection: Connection, tenant: str) -> None:
    if schedules := await list_schedules(connection, tenant):
        named = ", ".join(one.id for one in schedules[:10])
        raise GoalwardError(f"Nothing was erased, because schedules hold this tenant's input. Remove {named}.")


async def plan_for_runs(
    connection: Connection, runs: Iterable[str], conversations: Sequence[str], skip_open: bool, must_all_go: bool
) -> ErasurePlan:
    """Return the plan for these runs, and for conversations of which they are all the turns.

    With `must_all_go`, a sub-run whose parent stays is an error, and the facts that the runs wrote go with them.
    """
    planned_at = await connection.store.run(lambda database: database.scalar(sa.select(connection.store.now())))
    families = {run: await family_of(connection, run) for run in dict.fromkeys(runs)}
    below = {workflow.id for family in families.values() for workflow in family.workflows[1:]}
    for run, family in families.items():
        if must_all_go and family.parent and run not in below:
            mend = "which holds its input and its result. Erase that one, and this goes with it"
            raise GoalwardError(f'Nothing was erased: "{run}" is a sub-run of "{family.parent}", {mend}.')
    families = {run: family for run, family in families.items() if not family.parent and run not in below}
    # A conversation's own workflow has the text of each message too.
    keys = {run: key for run in families if (key := await _conversation_with(connection, run))}
    queues = {key: await _queue_of(connection, key) for key in dict.fromkeys([*conversations, *keys.values()])}
    is_held = {run: family.open + (queues[keys[run]].open if run in keys else []) for run, family in families.items()}
    still_open = [*dict.fromkeys(itertools.chain(*is_held.values(), *(queue.open for queue in queues.values())))]
    if still_open and not skip_open:
        listed = ", ".join(still_open[:10]) + ", …" * (len(still_open) > 10)
        mend = "Cancel them or let them end, or pass --skip-open (in Python, skip_open=True)"
        raise GoalwardError(f"Nothing was erased, because of {count(len(still_open), 'open run')}: {listed}. {mend}.")
    going = {run: family for run, family in families.items() if not is_held[run]}
    groups: list[list[Workflow]] = []
    for key, (queue,) in ((key, queue.workflows) for key, queue in queues.items() if not queue.open):
        turns = {run: family for run, family in going.items() if keys.get(run) == key}
        # Temporal's index may not list the latest executions yet, but each turn names the one that started it.
        executions = {*queue.executions, *(one for family in turns.values() for one in family.parent_executions)}
        left = 0 if key in conversations else len(set(await _turns_of(connection, key)) - turns.keys())
        queue = replace(queue, executions=tuple(sorted(executions)), turns_left=left)
        groups.append([queue, *(workflow for family in turns.values() for workflow in family.workflows)])
    erasure = Erasure(
        runs=tuple(going),
        sub_runs=tuple(workflow.id for family in going.values() for workflow in family.workflows[1:]),
        conversations=tuple(queue.id for queue, *turns in groups if queue.executions or turns),
        left_open=tuple(dict.fromkeys([*still_open, *(run for run, held in is_held.items() if held)])),
        turns_left={queue.id: queue.turns_left for queue, *_ in groups if queue.turns_left},
    )
    groups += [family.workflows for run, family in going.items() if run not in keys]
    return ErasurePlan(erasure, groups, float(planned_at or 0), with_facts=must_all_go)


async def carry_out(connection: Connection, plan: ErasurePlan, rewrite: bool | None) -> None:
    """Erase what the plan has, and finish any earlier erasure. Returns once Temporal has deleted its part."""
    store, eraser = connection.store, StoreEraser(connection.store, connection.temporal.namespace)
    for workflow in itertools.chain(*plan.groups):  # A person may have taken a while to agree.
        latest = await latest_execution(connection, workflow.id)
        has_message = not workflow.is_run and await _has_open_turns(connection, workflow.id)
        if has_message or (latest and latest.execution.run_id not in workflow.executions):
            raise StartedAgain(workflow.id, is_first=True)
    ReportFiles(connection.settings.home).delete(plan.erasure.reports)  # First, while their runs can still be chosen.
    if plan.groups:
        await _find_owners_of_old_payloads(connection, eraser)
    for number, batch in enumerate(_batches(plan.groups)):
        await eraser.erase(batch, plan.planned_at, with_facts=plan.with_facts, is_first=number == 0)
    await eraser.erase_facts(plan.scopes)
    await _delete_from_temporal(connection, eraser)
    if store.is_sqlite if rewrite is None else rewrite:
        await store.rewrite()


def _batches(groups: Iterable[Sequence[Workflow]]) -> Iterator[list[Workflow]]:
    """Yield the workflows for each transaction. A group is never split."""
    batch: list[Workflow] = []
    for group in groups:
        if len(batch := [*batch, *group]) >= _WORKFLOWS_PER_TRANSACTION:
            yield batch
            batch = []
    if batch:
        yield batch


async def _named(connection: Connection, runs: Iterable[str]) -> list[str]:
    """Return those of the runs of which anything is left, or raise NoSuchRun for one that never was."""
    found = []
    for run in runs:
        if await is_run(connection, run) or await _conversation_with(connection, run):
            found.append(run)
        elif not await connection.archive.is_erased(run):
            hint = " For a conversation, use --conversation." if run.count("/") == 1 else ""
            raise NoSuchRun(f'Nothing was erased, because there is no run "{run}".{hint}')
    return found


async def _turns_of(connection: Connection, conversation: str | None) -> list[str]:
    """Return a conversation's turns. Having none is no error, since an erased conversation leaves no sign."""
    if conversation is None:
        return []
    return [row.run for row in await connection.turns(conversation).rows()]


async def _conversation_with(connection: Connection, run: str) -> str | None:
    """Return the key of the conversation that has this run as a turn, or None."""
    key = conversation_of(run)
    return key if key and (await connection.turns(key).find_and_last(run))[0] else None


async def _queue_of(connection: Connection, conversation: str) -> Family:
    """Return a conversation's own workflow as a family, which is open if any of its turns is."""
    known = await latest_execution(connection, conversation)
    if known and known.type.name != CONVERSATION_WORKFLOW:
        raise NoSuchRun(f'Nothing was erased, because "{conversation}" is no conversation.')
    # It closes just after its last turn. Until then it can accept a message, which would be deleted with it.
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    while True:
        executions, is_open = await executions_of(connection, conversation)
        if await _has_open_turns(connection, conversation):
            return Family(open=[conversation])
        if not is_open or time.monotonic() > deadline:
            return Family([Workflow(conversation, tuple(executions), is_run=False)])
        await asyncio.sleep(0.05)


async def _has_open_turns(connection: Connection, conversation: str) -> bool:
    """Return whether a conversation has accepted a turn that has not ended.

    Whether its workflow is open does not tell: that closes just after the last turn, and the worker may stop in
    between.
    """
    for run in await accepted_turns(connection, conversation):
        known = await latest_execution(connection, run)
        if not (
            known.HasField("close_time")
            if known
            else await connection.archive.is_erased(run) or await connection.archive.has(run)
        ):
            return True
    return False


async def _find_owners_of_old_payloads(connection: Connection, eraser: StoreEraser) -> None:
    """Read every history once, if 0.1 has stored payloads. Temporal comes first, as runs move on to the archive."""
    if not (unknown := await eraser.payloads_of_unknown_runs()):
        return
    uses: list[tuple[str, Owner]] = []
    async for listed in connection.temporal.list_workflows():
        if STATUS_MEMO in listed.raw_info.memo.fields and await connection.archive.lacking([listed.run_id]):
            history = History(events=await events_of(connection, listed.id, listed.run_id)).SerializeToString()
            uses += [(key, Owner(connection.temporal.namespace, listed.id)) for key in keys_in(history) & unknown]
    await eraser.assign_payloads(unknown, uses)


async def _delete_from_temporal(connection: Connection, eraser: StoreEraser) -> None:
    """Ask for each deletion, and wait until neither the history nor the index has the execution."""
    unfinished = list((await eraser.unfinished()).items())
    for execution, id in unfinished:
        request = DeleteWorkflowExecutionRequest(
            namespace=connection.temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=id, run_id=execution),
        )
        try:
            await connection.temporal.workflow_service.delete_workflow_execution(request, retry=True)
        except RPCError as error:
            if error.status not in GONE:
                raise
    for start in range(0, len(unfinished), _DELETES_AT_ONCE):
        batch, deadline = unfinished[start : start + _DELETES_AT_ONCE], time.monotonic() + _SECONDS_TO_DELETE
        for execution, id in batch:
            while await _is_in_temporal(connection, id, execution):
                if time.monotonic() > deadline:
                    left = count(len(unfinished) - start, "execution")
                    raise GoalwardError(f"The store's part is erased, but Temporal may still have {left}. Erase again.")
                await asyncio.sleep(0.2)
        await eraser.finish([execution for execution, _ in batch])


async def _is_in_temporal(connection: Connection, id: str, execution: str) -> bool:
    is_described = await latest_execution(connection, id, execution) is not None
    return is_described or (await connection.temporal.count_workflows(f'RunId = "{execution}"')).count > 0
