"""Reads the options of a run: the agent's defaults, then the run's own."""

import functools
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from goalward.authoring.serialization.validation import Invalid, validate
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices
from goalward.models.model import model_identities, model_names
from goalward.protocol.identity import AGENT_OPTION, MODELS_OPTION, REQUEST_OPTION, Identity
from goalward.protocol.options import Options


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert options given in Python to the JSON that the Temporal CLI would pass. Those set to None are dropped.

    A `budget_usd` of None is kept, since it lifts the default budget.
    """
    plain = {name: value for name, value in options.items() if value is not None or name == "budget_usd"}
    if "model" in plain:
        plain["model"] = model_names(plain["model"])
    for name in ("planner", "beliefs"):
        if callable(plain.get(name)):
            problem = f"a run takes its {name} by name, since a function cannot travel to a worker"
            raise GoalwardError(f'{problem.capitalize()}. Use Agent(..., {name}={{"NAME": f}}) and {name}="NAME".')
    for name in ("action_timeout", "patience"):
        if isinstance(plain.get(name), timedelta):
            plain[name] = plain[name].total_seconds()
    result: dict[str, Any] = to_jsonable_python(plain, fallback=repr)
    return result


def run_options(options: Mapping[str, Any], agent: Identity | None = None) -> dict[str, Any]:
    """Return `plain_options`, with the identities of the agent and of the models that are given as objects."""
    identities = {AGENT_OPTION: agent, MODELS_OPTION: model_identities(options.get("model"))}
    return plain_options(options) | {key: to_jsonable_python(value) for key, value in identities.items() if value}


def split_identities(given: Any) -> tuple[Any, Identity | None, dict[str, Identity]]:
    """Take apart what `run_options` returned: the options proper, the agent's identity, and those of the models."""
    if not isinstance(given, dict) or not given.keys() & {AGENT_OPTION, MODELS_OPTION, REQUEST_OPTION}:
        return given, None, {}
    options = {name: value for name, value in given.items() if name != REQUEST_OPTION}
    try:
        agent = Identity.model_validate(options.pop(AGENT_OPTION)) if AGENT_OPTION in options else None
        models = {name: Identity.model_validate(one) for name, one in options.pop(MODELS_OPTION, {}).items()}
    except (ValueError, AttributeError):
        raise Invalid(f'the options "{AGENT_OPTION}" and "{MODELS_OPTION}" are for Goalward to set') from None
    return options, agent, models


def merge_options(defaults: Options | None, given: Any) -> Options:
    """Validate the JSON options in `given`, and return them laid over `defaults`.

    Each option replaces its default, except that `prices` and `tags` are merged. Null counts as not given, but a
    null `budget_usd` counts as set where `defaults` has no amount.

    Raises:
        Invalid: `given` is not an object, or an option is unknown or has a wrong value.
    """
    if given is None or given == {}:
        return defaults or Options()
    if not isinstance(given, dict):
        raise Invalid(f"the options must be an object. {choices('', Options.model_fields, 'options')}")
    for name in given:
        if name not in Options.model_fields:
            raise Invalid(f'there is no option "{name}". {choices(name, Options.model_fields, "options")}')
    may_be_null = () if defaults and defaults.budget_usd is not None else ("budget_usd",)
    given = {name: value for name, value in given.items() if value is not None or name in may_be_null}
    chosen: Options = validate(_adapter(), given, "the run", "option")
    if defaults is None:
        return chosen
    changes = {name: getattr(chosen, name) for name in chosen.model_fields_set}
    merged = {"prices": defaults.prices | chosen.prices, "tags": defaults.tags | chosen.tags}
    return defaults.model_copy(update=changes | merged)


@functools.cache
def _adapter() -> TypeAdapter[Options]:
    Options.model_rebuild()
    return TypeAdapter(Options)
