"""Prepares the id and the input of a new run."""

import contextlib
import json
import secrets
from typing import Any

from temporalio.common import RawValue

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.read_input import input_json
from goalward.authoring.serialization.validation import Invalid, check_nesting, check_size
from goalward.client.connection import Connection
from goalward.core.errors import GoalwardError, RunExists
from goalward.core.limits import INLINE_BYTES
from goalward.core.text.display import one_line
from goalward.protocol.record import raw_json
from goalward.store.store import StoreError


def new_run_id(agent: AgentDefinition | str) -> str:
    return f"{agent if isinstance(agent, str) else agent.name}-{secrets.token_hex(6)}"


async def input_argument(
    connection: Connection, run: str, target: AgentDefinition | str, value: Any, inline_bytes: int = INLINE_BYTES
) -> RawValue:
    """Return a run's first argument: the input's JSON, or a reference to it if it is large."""
    plain = plain_input(target, value)
    return raw_json(json.dumps(await connection.values_of(run).put(plain, inline_bytes), ensure_ascii=False))


async def check_id(connection: Connection, id: str) -> bool:
    """Raise RunExists if the store knows a run with this id, or that was erased. Return False if it is down.

    Temporal cannot tell, since it forgets an id when its retention ends or its run is erased.
    """
    with contextlib.suppress(StoreError):  # The run itself asks again before any side effect.
        if await connection.archive.is_erased(id):
            raise RunExists(f'A run with the id "{id}" was erased, and must not run again. Choose another id.')
        if await connection.archive.has(id) or await connection.ids.last_start(id):
            raise exists_already(id)
        return True
    return False


def plain_input(target: AgentDefinition | str, value: Any) -> Any:
    """Return a run's input as JSON data, or raise GoalwardError."""
    agent, blueprint = (target, None) if isinstance(target, str) else (target.name, target._blueprint)
    try:
        plain = input_json(value, blueprint)
        check_nesting(plain, "input")
        check_size(len(json.dumps(plain, ensure_ascii=False, allow_nan=False).encode()), "input")
    except Invalid as error:
        raise GoalwardError(f"{agent}: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise GoalwardError(f"{agent}: input cannot be sent as JSON: {one_line(str(error))}") from None
    return plain


def exists_already(id: str) -> RunExists:
    return RunExists(f'A run with the id "{id}" exists already. Follow or retry that one, or choose another id.')
