"""A run's first activity: check the input and the options, and hand the workflow its manifest."""

import asyncio
import contextlib

from goalward.activities.attempt_rules import AttemptFailed, InputDoesNotFit
from goalward.activities.attempts import Attempt
from goalward.activities.user_code.runner import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.definition.inputs import read_input
from goalward.definition.options import merge_options, split_identities
from goalward.errors import DefinitionError
from goalward.models.model import declared_models
from goalward.planning import PLANNER_VERSION
from goalward.records.manifest import Manifest
from goalward.records.work import StartResult, StartWork
from goalward.serialization.validation import Invalid, parse_json
from goalward.store.archive import Archive
from goalward.store.store import StoreError

_STORE_SECONDS = 3


async def start(worker: WorkerState, attempt: Attempt, work: StartWork) -> StartResult:
    try:
        chosen, agent_identity, model_identities = split_identities(parse_json(work.options or "null", "the options"))
    except Invalid as error:
        raise AttemptFailed("invalid", str(error)) from None
    agent, values = worker.find_agent(attempt.agent, agent_identity, work.is_sub_run), worker.values(attempt)

    if await _is_erased(worker, attempt):
        raise AttemptFailed("invalid", "a run with this id was erased, and must not run again; choose another id")

    def load() -> StartResult:
        options = merge_options(agent.options, chosen)
        if options.patience is None:
            options = options.model_copy(update={"patience": work.default_patience})
        try:
            blueprint = agent.blueprint()
            goal = blueprint.task(options.goal).goal
        except DefinitionError as error:
            raise Invalid(str(error)) from None
        manifest = Manifest(
            agent=agent.name,
            planner_version=PLANNER_VERSION,
            domain=blueprint.domain,
            goal=goal,
            policies=blueprint.policies,
            options=options,
            expressions=blueprint.expressions,
            custom_planner=agent.planner is not None,
            custom_beliefs=agent.beliefs is not None,
            searchable=worker.searchable,
            heartbeat_timeout=worker.settings.heartbeat_timeout,
            declared_models=tuple(name for name in options.model if name in agent.models or name in declared_models),
            agent_identity=agent_identity,
            model_identities=model_identities,
            skips_time=worker.skips_time,
        )
        return StartResult(manifest=manifest, messages=read_input(blueprint, given))

    label = f"{agent.name}: reading the input"
    given = await values.get(await off_loop(lambda: parse_json(work.input or "null", "input"), label, work.timeout))
    try:
        started: StartResult = await off_loop(load, label, work.timeout)
    except AttemptFailed as error:
        raise InputDoesNotFit(str(error)) if error.kind == "invalid" else error from None
    return started.model_copy(update={"messages": tuple([await values.put_message(m) for m in started.messages])})


async def _is_erased(worker: WorkerState, attempt: Attempt) -> bool:
    """Temporal has forgotten such an id, and so lets anyone start it again. No run waits long for the store, though."""
    archive = Archive(worker.store, attempt.info.namespace)
    with contextlib.suppress(StoreError, TimeoutError):
        return await asyncio.wait_for(archive.is_erased(attempt.info.workflow_id or ""), _STORE_SECONDS)
    return False
