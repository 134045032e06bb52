"""Reads cases from JSON Lines or CSV, and checks them against the agent before anything is spent."""

import csv
import io
import re
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.chat_input import input_maker
from goalward.authoring.definition.check_start import check_start
from goalward.authoring.serialization.list_types import as_hint, item_of
from goalward.authoring.serialization.validation import Invalid, parse_json, validate
from goalward.authoring.tools.function_tools import declared_tools
from goalward.authoring.tools.mcp import declared_servers
from goalward.core.errors import GoalwardError
from goalward.core.files import read_text
from goalward.core.limits import MIB
from goalward.core.text.display import choices, one_line
from goalward.evals.case import Case, id_from_input

_MOST_BYTES = 256 * MIB
_CASE = TypeAdapter(Case)
_TEXT_COLUMNS = ("id", "rubric", "data")
_IN_DOUBT = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"-?\d{1,3}([.,\s])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
"""A number with both separators, which leaves no doubt."""
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|,(?=\s*+(?:[\]}]|$))')
Located = tuple[str, Any]
"""Where a case stands, and the case or its data."""


def located_cases(cases: Path | Iterable[Case | Mapping[str, Any]], agent: AgentDefinition) -> list[tuple[str, Case]]:
    """Return each case with its id, and where it stands. Raises GoalwardError for the first that is not valid."""
    try:
        given = _read(cases, agent) if isinstance(cases, Path) else ((f"case {n}", c) for n, c in enumerate(cases, 1))
        found = [(at, one if isinstance(one, Case) else validate(_CASE, one, at)) for at, one in given]
    except Invalid as error:
        raise GoalwardError(f"Nothing was run. {error}") from None
    if not found:
        raise GoalwardError(f"{cases if isinstance(cases, Path) else 'That'} has no cases.")
    seen, named = Counter[str](), []
    for at, case in found:
        seen[id := case.id or id_from_input(case)] += 1
        if case.id and seen[id] > 1:
            raise GoalwardError(f'Nothing was run. {at}: an earlier case has the id "{one_line(id)}" too.')
        named.append((at, case.model_copy(update={"id": id if seen[id] == 1 else f"{id}-{seen[id]}"})))
    return named


def inputs_of(case: Case, agent: AgentDefinition) -> list[Any]:
    """Return the input of each of the case's runs."""
    takes_text = agent.blueprint().inputs != (str,)
    given = case.messages or [case.input]
    return [input_maker(agent)(one, ()) if isinstance(one, str) and takes_text else one for one in given]


def check_case(at: str, case: Case, agent: AgentDefinition, options: Mapping[str, Any]) -> None:
    """Raise GoalwardError if a run would refuse the input, or no result could have the expected fields."""
    try:
        for input in inputs_of(case, agent):
            check_start(agent, input, dict(options))
        known = [
            *declared_tools,
            *declared_agents,
            *(name for one in (agent, *declared_agents.values()) for name in one.actions),
        ]
        for name in {call.name for call in (*case.calls, *case.never)} - set(known):
            # A tool may also be made in an action or come from a server, so only a near miss is surely wrong.
            if (near := get_close_matches(name, known, 1, 0.85)) and not declared_servers.values():
                raise Invalid(f'there is no tool or action "{one_line(name)}". Did you mean "{near[0]}"?')
        if fields := _result_fields(agent, options.get("goal")):
            if not isinstance(case.expected, dict | None):
                raise Invalid(f"expected must be an object, with some of the fields {', '.join(fields)}")
            for name in (case.expected or {}).keys() - fields.keys():
                raise Invalid(f'the result has no field "{one_line(name)}". {choices(name, fields, "fields")}')
            for name, value in (case.expected or {}).items():
                if isinstance(value, str) and any(fields[name] in (kind, kind | None) for kind in (int, float, bool)):
                    raise Invalid(f'the expected "{name}" is in quotes, and the result\'s is never text')
    except (Invalid, GoalwardError) as error:
        raise GoalwardError(f"Nothing was run. {at}: {error}") from None


def _read(path: Path, agent: AgentDefinition) -> Iterator[Located]:
    text = read_text(path, _MOST_BYTES)
    if path.suffix.lower() in (".csv", ".tsv"):
        yield from _read_table(text, path, agent)
        return
    if text.lstrip().startswith("["):
        yield from ((f"{path}, case {n}", one) for n, one in enumerate(_parse(text, str(path)), 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(("#", "//", "```")):
            yield (at := f"{path}, line {number}"), _parse(line, at)


def _parse(text: str, subject: str) -> Any:
    """Return the value of JSON in which a comma may follow the last item, as it often does after an edit."""
    return parse_json(_STRING_OR_LAST_COMMA.sub(lambda found: found[1] or " ", text), subject)


def _read_table(text: str, path: Path, agent: AgentDefinition) -> Iterator[Located]:
    """Read the rows below the first one that names an input, so that a title above it does no harm."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    header = re.search(r'(?im)^(?:.*?([,;\t|]))??[ "]*(?:input|messages)(?:\.[\w ]+)?[ "]*(?:([,;\t|])|$)', text)
    if header is None:
        raise Invalid(f'{path} has no column "input", "input.FIELD" or "messages".')
    above, delimiter = text.count("\n", 0, header.start()), header[1] or header[2] or ","
    table = text[header.start() :]
    if "```" in text[: header.start()]:  # It was copied from Markdown, and its closing fence is no row.
        table = table.rstrip().removesuffix("\n```")
    rows = csv.reader(io.StringIO(table), delimiter=delimiter, strict=True, skipinitialspace=True)
    inputs = agent.blueprint().inputs
    hints = {"input": _fields_of(inputs[0]) if len(inputs) == 1 else {}, "expected": _result_fields(agent, None)}
    try:
        names = [name.strip() for name in next(rows)]
        if twice := [name for name, times in Counter(map(str.lower, names)).items() if name and times > 1]:
            raise Invalid(f'{path} has the column "{twice[0]}" twice.')
        line, columns = rows.line_num, _with_notes_as_data(names)
        for row in rows:
            at, line = f"{path}, line {above + line + 1}", rows.line_num
            if any(cell.strip() for cell in row) and [cell.strip() for cell in row] != names:
                yield at, _case_in(row, columns, hints, at, has_decimal_commas=delimiter != ",")
    except csv.Error as error:
        raise Invalid(f"{path}, line {above + rows.line_num}: {error}") from None


def _with_notes_as_data(names: list[str]) -> list[str]:
    """Move other columns into `data`, unless they may be misspelt, or be meant to hold what is expected."""
    stems = [name.partition(".")[0].lower() for name in names]
    if not {"expected", "calls", "never", "rubric"} & set(stems):
        return names
    is_note = [bool(stem) and not get_close_matches(stem, Case.model_fields, 1) for stem in stems]
    return [f"data.{name}" if note else name for name, note in zip(names, is_note, strict=True)]


def _case_in(
    row: list[str], names: list[str], hints: Mapping[str, Mapping[str, Any]], at: str, has_decimal_commas: bool
) -> dict[str, Any]:
    case: dict[str, Any] = {}
    for column, cell in zip([*names, *[""] * len(row)], map(str.strip, row), strict=False):
        name, _, field = column.partition(".")
        name, subject = name.lower(), f'{at}, column "{column}"'
        if not cell:
            continue
        if not column:
            raise Invalid(f'{at}: "{one_line(cell, 40)}" is in a column that has no name.')
        if name in case and not (field and isinstance(case[name], dict)):
            raise Invalid(f'{at}: give "{name}" whole or by its fields, and not both.')
        if field:
            known = {one.lower(): one for one in hints.get(name, {})}
            field = field if field in known.values() else known.get(field.lower().replace(" ", "_"), field)
            hint = hints.get(name, {}).get(field, str if name == "data" else Any)
            case.setdefault(name, {})[field] = _typed(cell, hint, subject, has_decimal_commas)
        elif name == "expected" and len(hints[name]) == 1 and cell[0] != "{":
            case[name] = {one: _typed(cell, hint, subject, has_decimal_commas) for one, hint in hints[name].items()}
        elif name == "input" and cell[0] != "{":
            case[name] = cell
        elif name in ("calls", "never") and cell[0] != "[":
            case[name] = cell.replace(",", " ").split()
        else:
            case[name] = cell if name in _TEXT_COLUMNS else _typed(cell, Any, subject, has_decimal_commas)
    return case


def _typed(cell: str, hint: Any, subject: str, has_decimal_commas: bool) -> Any:
    """Return a cell as JSON data of its field's type."""
    adapter = TypeAdapter(hint)
    if hint in (str, str | None):
        return cell
    if cell[0] in "[{" or (hint is Any and cell.lower() in ("true", "false")):
        return _parse(cell if cell[0] in "[{" else cell.lower(), subject)
    if hint is not Any and (grouped := _GROUPED.fullmatch(cell)):
        cell = cell.replace(grouped[1], "").replace(",", ".")
    elif hint is not Any and has_decimal_commas:
        if _IN_DOUBT.fullmatch(cell):
            raise Invalid(f'{subject}: "{cell}" may have thousands or decimals. Drop the separator, or add a 0.')
        cell = cell.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", cell) else cell
    try:
        return adapter.dump_python(adapter.validate_python(cell), mode="json")
    except ValidationError as error:
        raise Invalid(f'{subject}: "{one_line(cell, 40)}" does not fit: {error.errors()[0]["msg"]}') from None


def _result_fields(agent: AgentDefinition, goal: str | None) -> dict[str, Any]:
    """Return the fields of the goal's class and its subclasses. With several goals, none may be named yet."""
    blueprint = agent.blueprint()
    goals = [blueprint.goals[goal]] if goal in blueprint.goals else blueprint.goals.values()
    wanted = tuple(blueprint.classes[one.type] for one in goals if one.type in blueprint.classes)
    classes = [cls for cls in blueprint.classes.values() if issubclass(cls, wanted)]
    return {name: hint for cls in classes for name, hint in _fields_of(cls).items()}


def _fields_of(cls: type) -> dict[str, Any]:
    if issubclass(cls, BaseModel):
        computed = {name: field.return_type for name, field in cls.model_computed_fields.items()}
        return {name: field.annotation for name, field in cls.model_fields.items()} | computed
    return {} if item_of(cls) else typing.get_type_hints(as_hint(cls))
