"""Writes the API reference into a folder, from the docstrings of the public names."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]

PAGES: dict[str, tuple[str, str]] = {
    "agents": (
        "Agents and tools",
        "Agent tool McpServer Skills handoff Hooks PendingCall Notice Expression Attachment Replan Retry Fail Escalate",
    ),
    "context": (
        "Inside an action",
        "Context Approval authoring.context.llm.Llm Reply Mailbox "
        "authoring.context.memory.Memory authoring.context.earlier_calls.Call",
    ),
    "client": (
        "Starting and following runs",
        "serve Client Run Conversation Completed Stuck Failed Outcome client.conversation.TurnMessages "
        "client.event_stream.EventStream client.pending_activities.Activity "
        "client.listing.RunSummary protocol.result.Result "
        "store.saved_facts.Fact store.statistics.Stats store.statistics.StatsRow client.erasing.Erasure "
        "Schedule client.schedules.ScheduleSummary store.accounts.TenantLimit protocol.asking.Delegated "
        "temporal.* web.*",
    ),
    "traces": (
        "Traces and events",
        "Trace observe.trace.Step observe.trace.SubRun observe.trace.Asked protocol.status.Request "
        "observe.trace.ItemCount protocol.manifest.Message protocol.hook_records.HookNote "
        "protocol.finished_calls.Refusal protocol.steps.UndoRecord events.*",
    ),
    "models": ("Models", "models.*"),
    "errors": ("Errors", "errors.*"),
    "testing": (
        "Testing and replay",
        "testing.* testing.runner.AgentRunner testing.runner.ConversationRunner "
        "testing.saved_runs.replay_saved replay.* evals.*",
    ),
    "planning": ("Analysis and the planner", "analysis.* planning.*"),
}
"""By file: its title and its names under `goalward`. A name in a deeper module is handed to users, and not imported."""
PUBLIC_MODULES = (
    "",
    "analysis",
    "errors",
    "evals",
    "events",
    "models",
    "planning",
    "replay",
    "temporal",
    "testing",
    "web",
)
MADE_BY_GOALWARD = {"Client", "Context", "Conversation", "Mailbox", "Run", "Schedule"}
"""Exported classes whose constructors are not for users."""
INTERNAL = {"Agent.blueprint", "Agent.loop", "McpServer.is_local", "Skills.is_local"}


def names_on(package: griffe.Module, page: str) -> Iterator[str]:
    for name in PAGES[page][1].split():
        module = name.removesuffix("*")
        yield from [name] if module == name else (f"{module}{one}" for one in package[module[:-1]].exports)


def prose(thing: griffe.Object) -> Iterator[str]:
    """Yield a docstring's parts as Markdown."""
    for section in thing.docstring.parse("google", warnings=False) if thing.docstring else ():
        if isinstance(section.value, str):
            yield section.value
        elif isinstance(section, griffe.DocstringSectionReturns):
            yield "Returns: " + " ".join(one.description for one in section.value)
        elif isinstance(section, griffe.DocstringSectionRaises):
            yield "\n".join(f"- Raises `{one.annotation}`: {one_line(one.description)}" for one in section.value)
        elif isinstance(section, griffe.DocstringSectionParameters):
            yield "\n".join(f"- `{one.name}`: {one_line(one.description)}" for one in section.value)
        elif not isinstance(section, griffe.DocstringSectionAttributes):  # `attributes` shows those.
            raise SystemExit(f"{thing.path} has a kind of section that the reference cannot show: {section.kind}")


def signature(name: str, function: griffe.Function, is_constructor: bool = False) -> str:
    """Return how a function is called, as a code block."""
    kinds, parts = griffe.ParameterKind, []
    for one in (one for one in function.parameters if one.name not in ("self", "cls")):
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(one.kind, "")
        if one.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        default = "" if stars or one.default is None else f" = {one.default}"
        parts.append(f"{stars}{one.name}{f': {one.annotation}' if one.annotation else ''}{default}")
    returns = "" if is_constructor or function.returns is None else f" -> {function.returns}"
    parts = [part.replace("AgentDefinition", "Agent") for part in parts]  # Users know only the subclass.
    inside = ", ".join(parts)
    if len(name) + len(inside) + len(returns) > 100:
        inside = "".join(f"\n    {part}," for part in parts) + "\n"
    return f"```python\n{'await ' * ('async' in function.labels)}{name}({inside}){returns}\n```"


def attributes(cls: griffe.Class, members: dict[str, griffe.Object]) -> Iterator[str]:
    """Yield the table of a class's fields and properties, if it has any."""
    sections = cls.docstring.parse("google", warnings=False) if cls.docstring else ()
    listed = (s.value for s in sections if isinstance(s, griffe.DocstringSectionAttributes))
    about, rows = {one.name: one.description for group in listed for one in group}, []
    for name, member in members.items():
        if not isinstance(member, griffe.Attribute) or name == "model_config":
            continue
        text = member.docstring.value if member.docstring else about.get(name, "")
        is_plain_state = member.labels == {"instance-attribute"} and member.value is not None
        if text or not is_plain_state:  # What a constructor merely keeps is public only if it is documented.
            kind = f"`{readable(member.annotation)}`" if member.annotation else ""
            rows.append("| " + " | ".join(c.replace("|", "\\|") for c in (f"`{name}`", kind, one_line(text))) + " |")
    if rows:
        yield "\n".join(["| Attribute | Type | |", "|---|---|---|", *rows])


def entry(package: griffe.Module, path: str) -> Iterator[str]:
    """Yield the Markdown for one public name."""
    module, _, name = path.rpartition(".")
    found, is_imported = package[path], module in PUBLIC_MODULES
    thing = found.final_target if found.is_alias else found
    yield f"## {name}"
    yield f"`from {f'goalward.{module}'.rstrip('.')} import {name}`" if is_imported else "Goalward hands this to you."
    if isinstance(thing, griffe.Function):
        yield signature(name, thing)
    yield from prose(thing)
    if not isinstance(thing, griffe.Class):
        return
    members = {key: one.final_target if one.is_alias else one for key, one in thing.all_members.items()}
    made = members.get("__init__")
    if isinstance(made, griffe.Function) and made.docstring and is_imported and name not in MADE_BY_GOALWARD:
        yield signature(name, made, is_constructor=True)
        yield from prose(made)
    members = {
        key: one
        for key, one in members.items()
        if (key == "__call__" or not key.startswith("_")) and f"{name}.{key}" not in INTERNAL
    }
    yield from attributes(thing, members)
    for key, method in members.items():
        if isinstance(method, griffe.Function):
            yield f"### {name}.{key}"
            yield signature(key, method)
            yield from prose(method)


def readable(annotation: object) -> str:
    """Return a type without the markers that only say how it is serialised."""
    text = re.sub(r"Annotated\[(.*), Field\(.*\)\]", r"\1", str(annotation))
    return re.sub(r"^Rare\[(.*)\]$", r"\1 | None", text)


def one_line(text: str) -> str:
    return " ".join(text.split())


def main(folder: Path) -> None:
    package = griffe.load("goalward", search_paths=[ROOT / "src"], allow_inspection=False)
    assert isinstance(package, griffe.Module)
    folder.mkdir(parents=True, exist_ok=True)
    notice = "<!-- `make reference` writes this file from the docstrings. Edit those. -->"
    index, shown = ["# API reference", notice, "Each public name, with its signature and its docstring."], set()
    for page, (title, _) in PAGES.items():
        paths = [path for path in names_on(package, page) if package[path].canonical_path not in shown]
        shown |= {package[path].canonical_path for path in paths}
        parts = [f"# {title}", notice, *(part for path in paths for part in entry(package, path))]
        (folder / f"{page}.md").write_text("\n\n".join(parts) + "\n")
        names = [path.rpartition(".")[2] for path in paths]
        index += [f"## [{title}]({page}.md)", " · ".join(f"[{name}]({page}.md#{name.lower()})" for name in names)]
    if missing := [name for name in package.exports or () if package[str(name)].canonical_path not in shown]:
        raise SystemExit(f"Give these names a page: {missing}")
    (folder / "README.md").write_text("\n\n".join(index) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
