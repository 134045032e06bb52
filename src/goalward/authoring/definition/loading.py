"""Loads users' files and modules."""

import functools
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.errors import DefinitionError, GoalwardError
from goalward.core.secrets import scrub
from goalward.core.text.display import choices
from goalward.identity.registry import last_number, twins_declared

BUNDLED = "goalward.examples"


def load_agents(target: str | None) -> list[AgentDefinition]:
    """Import a file or module and return its agents, checked. With no target, return the bundled examples.

    An agent is found if it is a module-level value, or an item of a module-level list or tuple.

    Raises:
        DefinitionError: It declares different tools, models or agents under one name. After a restart, a worker could
            not tell which of them a run means.
    """
    before = last_number()
    module = load_module(target or BUNDLED)
    values = [v for value in vars(module).values() for v in (value if isinstance(value, list | tuple) else [value])]
    agents = list(dict.fromkeys(value for value in values if isinstance(value, AgentDefinition)))
    if not agents:
        raise GoalwardError(f'{target} has no agent. Declare one at module level: agent = Agent("name").')
    named = by_name(agents)
    if twins := twins_declared(before):
        raise DefinitionError(" ".join(twins))
    return list(named.values())


def by_name(agents: Iterable[object]) -> dict[str, AgentDefinition]:
    """Return agents keyed by name. Raise GoalwardError if a definition cannot work, or two agents share a name."""
    named: dict[str, AgentDefinition] = {}
    for agent in agents:
        if not isinstance(agent, AgentDefinition):
            raise GoalwardError(f"Expected an Agent, not {agent!r}.")
        agent.blueprint()
        if named.setdefault(agent.name, agent) is not agent:
            raise DefinitionError(f'Two agents are named "{agent.name}". Rename one.')
    return named


def find_agent(name: str, target: str | None) -> AgentDefinition:
    """Return the agent with this name from a file or module, or from the bundled examples if there is no target."""
    agents = by_name(load_agents(target))
    if name not in agents:
        mend = "" if target else " For an agent of your own, add --app FILE."
        raise GoalwardError(f'{target or "Goalward"} has no agent "{name}". {choices(name, agents, "agents")}{mend}')
    return agents[name]


def load_object(reference: str) -> Any:
    """Return the object that `FILE:NAME` or `MODULE:NAME` refers to."""
    target, _, name = reference.rpartition(":")
    module = load_module(target) if target else None
    if not hasattr(module, name):
        raise GoalwardError(f'"{reference}" must be FILE:NAME or MODULE:NAME, and that name must exist.')
    return getattr(module, name)


def load_module(target: str) -> ModuleType:
    """Import and return `target`, which is a path if it ends in ".py" or has a slash, and otherwise a module's name.

    Raises:
        GoalwardError: It does not exist, or importing it failed. The message then has the user's part of the traceback.
    """
    path = Path(target)
    is_file = target.endswith(".py") or "/" in target
    if is_file and not (path.is_file() or (path / "__init__.py").is_file()):
        raise GoalwardError(f"There is no file {target}.")
    try:
        if is_file:
            return _load_file(path.absolute())
        if not target.startswith("goalward."):
            _add_to_path(Path.cwd())
        return importlib.import_module(target)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{target}.".startswith(f"{error.name}."):
            raise GoalwardError(f"There is no file or module {target}.") from None
        raise GoalwardError(scrub(_their_traceback(target, error))) from None


def _load_file(path: Path) -> ModuleType:
    """Import a file or a package's folder under the name that Python would give it, so that relative imports work.

    If another module already has the name of a file that is in no package, the file is loaded as NAME_app.
    """
    parts, root = ([] if path.stem == "__init__" else [path.stem]), path.parent
    while (root / "__init__.py").is_file():
        parts, root = [root.name, *parts], root.parent
    _add_to_path(root)
    name = ".".join(parts)
    if len(parts) > 1 or path.is_dir() or path.stem == "__init__":
        return importlib.import_module(name)
    if name in sys.modules:
        if Path(getattr(sys.modules[name], "__file__", None) or "").absolute() == path:
            return sys.modules[name]
        name = f"{name}_app"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise GoalwardError(f"{path.name} is not a Python file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _their_traceback(target: str, error: Exception) -> str:
    """Format an error from loading `target`, leaving out the frames of Goalward and of Python's import system."""
    ours = (str(Path(__file__).parents[2]), str(Path(importlib.__file__).parent), functools.__file__, "<frozen")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    message = str(error) if isinstance(error, GoalwardError) else "".join(traceback.format_exception_only(error))
    return f"Could not load {target}:\n{''.join(traceback.format_list(frames))}{message.rstrip()}"
