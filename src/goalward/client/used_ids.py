"""Finds an earlier run with the same id whose side effects stand. Only Goalward's own client refuses a used id."""

import contextlib
from typing import NamedTuple

from temporalio.common import RawValue

from goalward.client.connection import Connection
from goalward.client.families import executions_of
from goalward.client.fold_history import FoldReader
from goalward.client.histories import read_folded
from goalward.client.raw_history import first_event, latest_execution
from goalward.core.errors import NoSuchRun
from goalward.ledger.effects import effect_of, may_stand
from goalward.ledger.releases import read_checkpoint
from goalward.ledger.views import is_own
from goalward.observe.trace import Trace

ID_IS_USED = "an earlier run with this id left side effects that stand"


class EarlierRun(NamedTuple):
    execution: str
    """Its last."""
    effects: list[str]


async def why_id_is_used(connection: Connection, run: str) -> str | None:
    """Return why the newest run with this id must not go on, or None."""
    if earlier := await earlier_run_with_effects(connection, run):
        effects, trace = ", ".join(earlier.effects[:10]), f"`goalward trace {run}@{earlier.execution}`"
        return f"{ID_IS_USED} ({effects}), and this one would repeat them; see {trace}, or choose another id"
    if (execution := await connection.ids.last_start(run)) and await _is_lost(connection, run, execution):
        return "an earlier run had this id, and its history is gone, so this one may repeat it; choose another id"
    return None


async def _is_lost(connection: Connection, run: str, execution: str) -> bool:
    """Return whether Temporal's retention has ended for an execution before any worker archived it."""
    return not await latest_execution(connection, run, execution) and bool(
        await connection.archive.lacking([execution])
    )


async def earlier_run_with_effects(connection: Connection, run: str) -> EarlierRun | None:
    """Return a run that had this id before the newest one, with other keys, and whose side effects may stand."""
    newest_first = (await executions_of(connection, run))[0]
    executions = dict.fromkeys([*newest_first, *reversed(await connection.archive.executions(run))])
    if len(executions) < 2 or (latest := await latest_execution(connection, run)) is None:
        return None
    roots = {await _root_of(connection, run, latest.execution.run_id)}
    for execution in executions:
        with contextlib.suppress(NoSuchRun, ValueError):  # It is gone, or is no run of Goalward's.
            if (root := await _root_of(connection, run, execution)) not in roots:
                roots.add(root)
                if effects := _standing(*await read_folded(connection, run, execution)):
                    return EarlierRun(execution, effects)
    return None


async def _root_of(connection: Connection, run: str, execution: str) -> str:
    """Return what the execution makes its idempotency keys from."""
    started = (await first_event(connection, run, execution)).workflow_execution_started_event_attributes
    payloads = started.input.payloads
    args = await connection.temporal.data_converter.decode(payloads, [RawValue] * len(payloads))
    return read_checkpoint(args).root or started.first_execution_run_id


def _standing(reader: FoldReader, trace: Trace) -> list[str]:
    """Return the names of the run's side effects that have happened and were not undone, or may have."""
    ledger, actions = reader.fold.ledger, trace.domain.action if trace.domain else {}
    steps = (s for s in trace.steps_and_items if s.status in ("completed", "interrupted") and not s.items)
    names = [step.action for step in steps if step.action in actions and actions[step.action].side_effect]
    for entry in (
        one for one in ledger if one.effect and one.frame and is_own(one, trace.run) and may_stand(ledger, one)
    ):
        names += effect_of(entry).names or [f"the tool {entry.name}" if entry.name else "a sub-run"]
    return list(dict.fromkeys([*names, *(trace.unsettled or ())]))
