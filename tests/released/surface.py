"""What programs rely on, as lines of text. A release may add lines, and never lose one."""

import asyncio
import dataclasses
import functools
import importlib
import inspect
import re
from pathlib import Path

import typer
from pydantic import BaseModel

from goalward import Context, Conversation, Run, Trace
from goalward.authoring.context.earlier_calls import Call
from goalward.authoring.context.llm import Llm
from goalward.authoring.context.memory import Memory
from goalward.cli import EXIT_CODES, EXIT_MISTAKE
from goalward.cli.app import app
from goalward.client.conversation import TurnMessages
from goalward.client.erasing import Erasure
from goalward.client.event_stream import EventStream
from goalward.client.listing import RunSummary
from goalward.client.pending_activities import Activity
from goalward.core.settings import Settings
from goalward.examples import support
from goalward.protocol.options import Options
from goalward.protocol.result import Result
from goalward.serving.cockpit.api import api_routes
from goalward.store.saved_facts import Fact
from goalward.store.statistics import Stats, StatsRow
from goalward.testing import plugin
from goalward.testing.runner import AgentRunner, ConversationRunner
from goalward.testing.saved_runs import replay_saved
from goalward.web import agui

_PUBLIC = ("analysis", "errors", "evals", "events", "models", "planning", "replay", "temporal", "testing", "web")
MODULES = ["goalward", *(f"goalward.{name}" for name in _PUBLIC)]
HANDED_OUT = [Context, Llm, Memory, Run, AgentRunner, Conversation, ConversationRunner, EventStream]
HANDED_OUT += [Activity, Call, Erasure, Fact, Stats, StatsRow, TurnMessages]
"""Users get instances of these and never make one."""
INTERNAL = {"Agent.blueprint", "Client.__init__", "Mailbox.__init__", *(f"{c.__name__}.__init__" for c in HANDED_OUT)}


CHANGED = {
    "option max_turns=6": "`max_turns`",
    "option max_tool_calls=12": "`max_tool_calls`",
    "option max_argument_bytes=8192": "`max_argument_bytes`",
    "option max_history_tokens=64000": "`max_history_tokens`",
    "parameter Agent.action keyword idempotent=True": "`idempotent`",
    "parameter tool keyword idempotent=True": "`idempotent`",
    "field SubRunEnded.reuse_key": "`SubRunEnded.reuse_key`",
    "parameter agui keyword access=<function>": "`agui` without `access=`",
}
"""What was broken on purpose, and the name under which CHANGELOG.md gives the upgrade step."""


def is_promised(line):
    """Whether the docs show what this line is about, and the changelog gives no step for its change."""
    root = Path(__file__).parents[2]
    if line in CHANGED:
        return CHANGED[line] not in (root / "CHANGELOG.md").read_text()
    if line.split()[0] not in ("json", "field"):
        return True
    pages = [root / "README.md", *(root / "docs").rglob("*.md")]
    owner = line.split()[1].partition(".")[0]
    is_still_there = any(other.split()[1].startswith(f"{owner}.") for other in surface() if other.startswith("json "))
    return not is_still_there or any(re.search(rf"\b{line.rpartition('.')[2]}\b", page.read_text()) for page in pages)


@functools.cache
def surface():
    lines = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            lines |= {f"export {module.__name__}.{name}", *_python(name, getattr(module, name))}
    for cls in HANDED_OUT:
        lines |= set(_python(cls.__name__, cls))
    for record in (Result, Trace, RunSummary):
        schema = record.model_json_schema(mode="serialization")
        for name, node in {record.__name__: schema, **schema.get("$defs", {})}.items():
            lines |= {f"json {name}.{key}" for key in node.get("properties", ())}
    lines |= {f"option {name}={field.get_default()!r}" for name, field in Options.model_fields.items()}
    lines |= {f"setting {name}" for name in Settings.names()}
    lines |= {f"fixture {name}" for name in ("goalward_server", "run_agent", "replay_saved") if hasattr(plugin, name)}
    lines |= set(_signature("replay_saved", replay_saved))
    return sorted({*lines, *_commands(), *asyncio.run(_routes())})


def _python(name, value):
    if inspect.isfunction(value):
        yield from _signature(name, value)
    if not inspect.isclass(value):
        return
    if issubclass(value, BaseException):
        yield from (f"error {name} is a {base.__name__}" for base in value.__mro__[1:-2] if base.__name__[0] != "_")
    if issubclass(value, BaseModel) or dataclasses.is_dataclass(value):
        fields = getattr(value, "model_fields", None) or value.__dataclass_fields__
        yield from (f"field {name}.{field}" for field in fields)
    for member, found in inspect.getmembers(value, lambda m: isinstance(m, property)):
        if not member.startswith("_") and found.fget.__module__.startswith("goalward"):
            yield f"field {name}.{member}"
    for member, found in inspect.getmembers(value, lambda m: inspect.isfunction(m) or inspect.ismethod(m)):
        public = member in ("__init__", "__call__") or not member.startswith("_")
        if public and found.__module__.startswith("goalward") and f"{name}.{member}" not in INTERNAL:
            yield from _signature(f"{name}.{member}", found)


def _signature(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    yield f"call {'await ' * inspect.iscoroutinefunction(inspect.unwrap(function))}{name}({', '.join(required)})"
    for position, p in enumerate(parameters):
        place = "keyword" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else position
        default = "" if p.default is p.empty else "=" + re.sub(r"<(\w+).*>", r"<\1>", repr(p.default))
        yield f"parameter {name} {place} {p.name}{default}"


def _commands():
    yield from (f"exit {name} {code}" for name, code in {**EXIT_CODES, "mistake": EXIT_MISTAKE}.items())
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name} {' '.join(p.name for p in command.params if p.required)}".strip()
        if arguments := [p.name for p in command.params if p.required or p.param_type_name == "argument"]:
            yield f"command {name} {' '.join(arguments)}"  # An argument may become optional.
        yield from (f"flag {name} {flag}" for p in command.params for flag in (*p.opts, *p.secondary_opts))


async def _routes():
    routers = {"route": api_routes([]), "agui route": agui(support.agent, lambda: None, access=support.access)}
    return [
        f"{kind} {m} {route.path}" for kind, router in routers.items() for route in router.routes for m in route.methods
    ]
