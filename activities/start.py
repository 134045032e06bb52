"""A run's first activity: check the input and the options, and hand the workflow its manifest."""

import contextlib

from goalward.activities.attempt_rules import AttemptFailed, InputDoesNotFit
from goalward.activities.attempts import Attempt
from goalward.activities.check_run_id import check_at_start
from goalward.activities.declared_agents import first_request, is_quick_to_brief, stored_request
from goalward.activities.find_hooks import leave_to_worker_with_more_hooks
from goalward.activities.user_code.run_user_code import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.authoring.definition import own_planners
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.hook_lists import names_of
from goalward.authoring.definition.read_input import read_input
from goalward.authoring.definition.read_options import merge_options, split_identities
from goalward.authoring.serialization.validation import Invalid, parse_json
from goalward.core.copying import with_fields
from goalward.core.errors import DefinitionError, GoalwardError
from goalward.models.model import declared_models
from goalward.protocol.hook_records import HookNames, has_method
from goalward.protocol.identity import AgentName, Identity
from goalward.protocol.manifest import Manifest
from goalward.protocol.tenants import prefix_of, tenant_of
from goalward.protocol.untrusted import input_source
from goalward.protocol.work import StartResult, StartWork


async def start(worker: WorkerState, attempt: Attempt, work: StartWork) -> StartResult:
    """Return the run's manifest and first messages. Raises InputDoesNotFit if this worker's code refuses them."""
    try:
        chosen, agent_identity, model_identities = split_identities(parse_json(work.options or "null", "the options"))
    except Invalid as error:
        raise AttemptFailed("invalid", str(error)) from None
    agent, values = worker.find_agent(attempt.agent, agent_identity, work.is_sub_run), worker.values(attempt)
    await leave_to_worker_with_more_hooks(worker, attempt, work, agent)
    hooks = _hooks_of(worker, work, agent, agent_identity)
    unchecked_id = (
        None
        if work.has_new_id or work.is_sub_run
        else await check_at_start(worker, attempt, work.may_repeat_id, bool(work.conversation))
    )

    async def load() -> StartResult:
        options = merge_options(agent.options, chosen)
        options = with_fields(options, tenant=_tenant_of_run(attempt.info.workflow_id or "", options.tenant))
        if options.patience is None:
            options = with_fields(options, patience=work.default_patience)
        planner = own_planners.choose(agent.planner, "planner", options.planner)
        beliefs = own_planners.choose(agent.beliefs, "beliefs", options.beliefs)
        options = with_fields(options, planner=planner, beliefs=beliefs)
        try:
            blueprint = agent.blueprint()
            goal = blueprint.task(options.goal).goal
        except DefinitionError as error:
            raise Invalid(str(error)) from None
        manifest = Manifest(
            agent=agent.name,
            domain=blueprint.domain,
            goal=goal,
            policies=blueprint.policies,
            options=options,
            expressions=blueprint.expressions,
            custom_planner=own_planners.function_for(agent.planner, planner) is not None,
            custom_beliefs=own_planners.function_for(agent.beliefs, beliefs) is not None,
            searchable=worker.searchable,
            heartbeat_timeout=worker.settings.heartbeat_timeout,
            declared_models=tuple(name for name in options.model if name in agent.models or name in declared_models),
            agent_identity=agent_identity,
            model_identities=model_identities,
            has_default_budget="budget_usd" not in options.model_fields_set or None,
            has_default_timeout="action_timeout" not in options.model_fields_set,
            skips_time=worker.skips_time,
            unchecked_id=unchecked_id,
            span=worker.new_run_span(agent.name, work.traceparent) if worker.new_run_span else None,
            hooks=hooks,
            untrusted_input=agent.untrusted_input,
            has_on_request=worker.sends_notices and agent.on_request is not None,
            notice_urls=worker.notice_urls.count,
        )
        messages, brief = read_input(blueprint, given), None
        if agent.untrusted_input:
            messages = tuple(with_fields(one, untrusted=(input_source(agent.name),)) for one in messages)
        is_final = not (work.answered_by or has_method(hooks, "check_input"))
        if agent.loop and is_quick_to_brief(agent) and is_final:  # That saves a round trip.
            with contextlib.suppress(GoalwardError):  # Its step then fails with this error.
                brief = await first_request(agent, str(agent.loop.system), messages[0], agent.loop.output)
        return StartResult(manifest=manifest, messages=messages, brief=brief)

    label = f"{agent.name}: reading the input"
    given = await values.get(await off_loop(lambda: parse_json(work.input or "null", "input"), label, work.timeout))
    try:
        started: StartResult = await off_loop(load, label, work.timeout)
    except AttemptFailed as error:
        raise InputDoesNotFit(str(error)) if error.kind == "invalid" else error from None
    messages = tuple([await values.put_message(message) for message in started.messages])
    return with_fields(started, messages=messages, brief=started.brief and await stored_request(values, started.brief))


def _hooks_of(worker: WorkerState, work: StartWork, agent: AgentDefinition, identity: Identity | None) -> HookNames:
    """Return the hooks to begin with: those of any agent that has the conversation, the run's own, and `serve`'s."""
    hooks = names_of(agent.hooks, AgentName(name=agent.name, identity=identity)) + names_of(worker.hooks, None)
    if (other := work.answered_by) and other.name in declared_agents:
        return names_of(worker.find_agent(other.name, other.identity).hooks, other) + hooks
    return hooks


def _tenant_of_run(run: str, option: str | None) -> str | None:
    """Return the tenant that the run's id names. Raises Invalid if its option names another."""
    tenant = tenant_of(run)
    if option not in (None, tenant):
        mend = f'its id must begin with "{prefix_of(option)}". A sub-run and a turn keep the tenant that they inherit'
        raise Invalid(f'for the option tenant to be "{option}", {mend}')
    return tenant
