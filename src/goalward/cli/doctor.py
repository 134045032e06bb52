"""`goalward doctor`: tries each thing that a run needs, and says how to fix it. It starts no server."""

import asyncio
import difflib
import shlex
from collections.abc import Awaitable, Callable

import sqlalchemy as sa

from goalward.cli.common import begin, out, styled, wait_for
from goalward.client.connection import Connection, connect, namespace_problem
from goalward.client.devserver import embedded
from goalward.client.devserver.binary import installed_binary
from goalward.client.older_runs import OlderRun, examine, maybe_older
from goalward.client.presence import has_worker
from goalward.client.temporal_config import temporal_config
from goalward.core.errors import GoalwardError, ModelError
from goalward.core.secrets import scrub
from goalward.core.settings import Settings, environment
from goalward.core.text.display import choices, count, one_line
from goalward.models.by_name import model_by_name
from goalward.models.connections import close_connections
from goalward.models.model import Model, ModelRequest
from goalward.models.openai_model import NO_MODEL, OpenAIModel
from goalward.models.pricing import Pricer
from goalward.protocol.chat import ChatMessage, ToolSchema
from goalward.store import tables
from goalward.store.store import Store, StoreError

_PATIENCE_SECONDS = 30
_MOST_EXAMINED = 50
_MOST_LISTED = 10
_SAY_OK = ChatMessage(role="user", content="Say OK.")
_ANY_TOOL = ToolSchema(name="get_time", description="The time now.", parameters={"type": "object", "properties": {}})


class _NotInUse(Exception):
    """Raised by a check whose subject is not configured or not running. It is reported as a note, not a failure."""


def doctor(task_queue: str, skip: list[str]) -> int:
    """Run the checks not named in `skip`, and note misspelt settings. Returns the exit code: 1 if a check failed."""
    begin()
    checks = _Checks(Settings.load(), task_queue)
    named = {
        check.__name__: check for check in (checks.temporal, checks.workers, checks.upgrade, checks.model, checks.store)
    }
    for name in skip:
        if name not in named:
            raise GoalwardError(f'There is no check "{name}". {choices(name, named, "checks")}')

    known = Settings.names()
    for name in sorted(environment().keys() - known):
        if name.startswith(("AGENT_", "GOALWARD_")) and (near := difflib.get_close_matches(name, known, 1, 0.8)):
            _line("note", "settings", f"{name} is not a setting. Did you mean {near[0]}?")

    async def go() -> list[bool]:
        return [await _report(name, check) for name, check in named.items() if name not in skip]

    return 0 if all(wait_for(go())) else 1


async def _report(name: str, check: Callable[[], Awaitable[str]]) -> bool:
    """Run one check under a time limit and print its verdict. Returns False if it failed."""
    try:
        verdict, text = "ok", await asyncio.wait_for(check(), _PATIENCE_SECONDS)
    except _NotInUse as note:
        verdict, text = "note", str(note)
    except GoalwardError as error:
        verdict, text = "FAILED", str(error)
    except TimeoutError:
        verdict, text = "FAILED", f"No answer within {_PATIENCE_SECONDS} s. Check its address."
    _line(verdict, name, text)
    return verdict != "FAILED"


def _line(verdict: str, name: str, text: str) -> None:
    style = {"ok": "green", "note": "yellow", "FAILED": "bold red"}[verdict]
    out.print(styled(f"{verdict:<7}", style) + styled(f"{name:<9} {scrub(text)}"))


async def _advice(model: Model) -> str:
    """Return what to do about a model that has refused the check. A request without the tool tells the cause."""
    try:
        await model.complete(ModelRequest([_SAY_OK], max_output_tokens=16))
    except ModelError:
        return "Check AGENT_MODEL, AGENT_API_KEY and AGENT_BASE_URL." if isinstance(model, OpenAIModel) else ""
    return "It answers a request without tools, so only agents that use none will work."


def _how_to_carry_over(older: OlderRun) -> str:
    queue, run = shlex.quote(older.task_queue), shlex.quote(older.run)
    return f"a worker does that once it starts on the task queue {queue}, or `goalward resume {run}`"


class _Checks:
    """The checks. Each returns a line that describes its success, or raises GoalwardError or `_NotInUse`.

    A method's name is also the name that is printed, and that --skip takes.
    """

    def __init__(self, settings: Settings, task_queue: str) -> None:
        self._settings = settings
        self._task_queue = task_queue

    async def temporal(self) -> str:
        connection = await self._connect()
        return f'{connection.address}, namespace "{connection.temporal.namespace}".'

    async def workers(self) -> str:
        """Check that a worker has polled the task queue recently."""
        mend = f"goalward worker FILE --task-queue {shlex.quote(self._task_queue)}"
        try:
            connection = await self._connect()
        except (_NotInUse, GoalwardError):
            raise _NotInUse(f"None without Temporal. `goalward run` needs none; other ways need `{mend}`.") from None
        if not await has_worker(connection, self._task_queue):
            raise GoalwardError(f'No worker listens on the task queue "{self._task_queue}". Start one: {mend}')
        return f'A worker has asked the task queue "{self._task_queue}" for work in the last minute.'

    async def upgrade(self) -> str:
        """Check that no open run of an older Goalward is left, on any task queue."""
        try:
            connection = await self._connect()
        except (_NotInUse, GoalwardError):
            raise _NotInUse("Open runs cannot be looked at without Temporal.") from None
        ids = [run async for run in maybe_older(connection, None)]
        left = [older for run in ids[:_MOST_EXAMINED] if (older := await examine(connection, run))]
        if not left:
            return "No open run is from an older Goalward."
        lines = [f'"{older.run}": {older.obstacle or _how_to_carry_over(older)}.' for older in left[:_MOST_LISTED]]
        some = f"Up to {len(ids):,} open runs" if len(ids) > _MOST_EXAMINED else count(len(left), "open run")
        raise GoalwardError(" ".join([f"{some} of an older Goalward must be carried over.", *lines]))

    async def model(self) -> str:
        """Check the default model with one tiny request that offers a tool, and say if its price is unknown."""
        if self._settings.model is None:
            raise _NotInUse(f"{NO_MODEL[0].upper()}{NO_MODEL[1:]}. Agents that call no model work without.")
        model = model_by_name(self._settings.model, self._settings)
        try:
            await model.complete(ModelRequest([_SAY_OK], [_ANY_TOOL], max_output_tokens=16))
        except ModelError as error:
            raise GoalwardError(f"{model.id}: {error}. {await _advice(model)}".strip()) from None
        finally:
            await close_connections()
        price = "" if Pricer(model, {}).known else " Its price is not known, so a budget needs the option `prices`."
        if not isinstance(model, OpenAIModel):
            return f"{model.id} answers by its provider's own API, and takes tools.{price}"
        api = "the Responses API" if model._dialect.api == "responses" else "chat completions"
        return f"{model.id} answers at {model.base_url} by {api}, and takes tools.{price}"

    async def store(self) -> str:
        """Check that the database can be written to."""
        store = Store.from_settings(self._settings)
        try:  # This DELETE matches no row, but needs the right to write.
            await store.run(lambda connection: connection.execute(tables.facts.delete().where(sa.false())))
        except StoreError as error:
            setting = "GOALWARD_DATABASE_URL" if self._settings.database_url else "GOALWARD_HOME"
            raise GoalwardError(f"{str(error).rstrip('.')}. Check {setting}.") from None
        finally:
            store.close()
        return str(store)

    async def _connect(self) -> Connection:
        """Connect to Temporal and check the namespace. Raises `_NotInUse` rather than start the embedded server."""
        if not temporal_config().get("target_host") and not embedded.answers(self._settings.server_port):
            program = installed_binary() or "a program that is fetched once from conda-forge"
            raise _NotInUse(f"Not running. The embedded server starts when it is needed, from {program}.")
        connection = await connect(settings=self._settings)
        if error := await namespace_problem(connection):
            raise GoalwardError(
                f"{connection.address} answers: {one_line(error.message).rstrip('.')}. "
                "Check TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TLS."
            )
        return connection
