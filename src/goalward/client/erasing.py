"""Erases runs: works out what belongs to them, deletes that from the store, and then has Temporal delete its part.

The store's transaction also notes the executions that Temporal is to delete. So after a crash, any later erasure
finishes the work, even though the runs can no longer be chosen.
"""

import asyncio
import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from goalward.client.choosing import Choice
from goalward.client.connection import Connection
from goalward.client.families import Family, events_of, executions_of, family_of, is_run
from goalward.client.queued_turns import accepted_turns
from goalward.client.raw_history import GONE, latest_execution
from goalward.errors import GoalwardError, NoSuchRun
from goalward.records.conversation import CONVERSATION_WORKFLOW, conversation_of
from goalward.records.status import STATUS_MEMO
from goalward.store.erasure import StoreEraser, Workflow, keys_in
from goalward.store.memory import list_facts
from goalward.store.payloads import Owner
from goalward.text.display import count

_RUNS_PER_TRANSACTION = 50
_DELETES_AT_ONCE = 200
_SECONDS_TO_DELETE = 300


@dataclass(frozen=True)
class Erasure:
    """What `Client.erase` has deleted, or with `dry_run` would delete.

    Attributes:
        runs: The ids of the runs that were chosen, with any turns of conversations.
        sub_runs: The ids of the runs that those started.
        conversations: The conversations that lose turns, as "AGENT/ID".
        facts: For each scope, how many facts are deleted.
        left_open: The open runs that `skip_open` has left alone.
        turns_left: For each of `conversations` that keeps some of its turns, how many. Turns are chosen one by one, so
            an erasure by a tag leaves those that lack the tag.
    """

    runs: tuple[str, ...] = ()
    sub_runs: tuple[str, ...] = ()
    conversations: tuple[str, ...] = ()
    facts: dict[str, int] = field(default_factory=dict)
    left_open: tuple[str, ...] = ()
    turns_left: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ErasurePlan:
    """What an erasure will delete: the summary for people, and the workflows themselves."""

    erasure: Erasure
    groups: Sequence[Sequence[Workflow]]
    """The workflows of each run, which must go together."""


async def plan_erasure(connection: Connection, choice: Choice, scopes: Sequence[str], skip_open: bool) -> ErasurePlan:
    """Return what would go, or raise GoalwardError. This changes nothing."""
    if not (choice.has_names or choice.has_filter or scopes):
        raise GoalwardError("Say what to erase: runs, a conversation, a tag, an age, or a scope of facts.")
    if wrong := [scope for scope in scopes if not (isinstance(scope, str) and scope)]:
        raise GoalwardError(f"The name of a scope of facts is text, unlike {wrong[0]!r:.80}.")
    conversation = await choice.conversation_key(connection)
    runs = [*await _named(connection, choice.runs), *await _turns_of(connection, conversation)]
    if choice.has_filter:
        runs = [run.run for run in await choice.matches(connection)]
    # By its age or its state, a sub-run goes with its parent. By a tag, it is somebody's data that must not stay.
    must_all_go = bool(choice.filter.tags) or not choice.has_filter
    plan = await plan_for_runs(connection, runs, [conversation] if conversation else [], skip_open, must_all_go)
    facts = {scope: len(await list_facts(connection.store, scope)) for scope in scopes}
    going = set(plan.erasure.runs)
    left = {key: len(set(await _turns_of(connection, key)) - going) for key in plan.erasure.conversations}
    turns_left = {key: number for key, number in left.items() if number}
    return replace(plan, erasure=replace(plan.erasure, facts=facts, turns_left=turns_left))


async def plan_for_runs(
    connection: Connection, runs: Iterable[str], conversations: Iterable[str], skip_open: bool, must_all_go: bool
) -> ErasurePlan:
    """Return the plan for these runs. With `must_all_go`, a sub-run whose parent stays is an error."""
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
    going = [family.workflows for run, family in families.items() if not is_held[run]]
    closed = {key: queue.workflows for key, queue in queues.items() if not queue.open}
    erasure = Erasure(
        runs=tuple(workflows[0].id for workflows in going),
        sub_runs=tuple(workflow.id for workflows in going for workflow in workflows[1:]),
        conversations=tuple(key for key, (queue,) in closed.items() if queue.executions or key in keys.values()),
        left_open=tuple(dict.fromkeys([*still_open, *(run for run, held in is_held.items() if held)])),
    )
    return ErasurePlan(erasure, [*closed.values(), *going])  # After a crash, only its turns lead to a conversation.


async def carry_out(connection: Connection, plan: ErasurePlan, rewrite: bool | None) -> None:
    """Erase what the plan has, and finish any earlier erasure. Returns once Temporal has deleted its part."""
    store, eraser = connection.store, StoreEraser(connection.store, connection.temporal.namespace)
    for workflow in itertools.chain(*plan.groups):  # A person may have taken a while to agree.
        latest = await latest_execution(connection, workflow.id)
        has_message = not workflow.is_run and await _has_open_turns(connection, workflow.id)
        if has_message or (latest and latest.execution.run_id not in workflow.executions):
            raise GoalwardError(f'Nothing was erased, because "{workflow.id}" has just started again.')
    if plan.groups:
        await _find_owners_of_old_payloads(connection, eraser)
    for start in range(0, len(plan.groups), _RUNS_PER_TRANSACTION):
        await eraser.erase(list(itertools.chain(*plan.groups[start : start + _RUNS_PER_TRANSACTION])))
    await eraser.erase_facts(list(plan.erasure.facts))
    await _delete_from_temporal(connection, eraser)
    if store.is_sqlite if rewrite is None else rewrite:
        await store.rewrite()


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
    if await _has_open_turns(connection, conversation):
        return Family(open=[conversation])
    return Family([Workflow(conversation, tuple((await executions_of(connection, conversation))[0]), is_run=False)])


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
