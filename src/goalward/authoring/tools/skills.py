"""`Skills`: folders of Agent Skills, which a model loads when it needs them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import filetype  # type: ignore[import-untyped]

from goalward.authoring.tools.decorator import tool
from goalward.authoring.tools.tool_interface import Tool, ToolSource, as_tool
from goalward.core.attachment import Attachment
from goalward.core.errors import DefinitionError, GoalwardError, ToolError
from goalward.core.files import read_text
from goalward.core.limits import MIB
from goalward.core.text.display import choices, one_line

_FILE = "SKILL.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 1024
_MOST_BYTES = 8 * MIB
_MOST_LISTED = 200


@dataclass(frozen=True)
class _Skill:
    name: str
    description: str
    folder: str


class Skills(ToolSource):
    """The Agent Skills in a folder, for `tools=`.

    The model is told each skill's name and description, and gets one tool that loads a skill's `SKILL.md` or another
    of its files. Nothing is run, and no file outside the skill's own folder is read.

    That tool is `load_skill`. It refuses hidden files, and those of over 8 MiB.
    """

    is_local = True

    def __init__(self, folder: str | os.PathLike[str], *more: str | os.PathLike[str]) -> None:
        """Read the skills' names and descriptions. Do so at module level, so that every worker has them.

        Args:
            folder: Holds a folder for each skill, or is one skill's itself.
            *more: Further such folders.

        Raises:
            DefinitionError: A folder has no skill, a `SKILL.md` breaks the specification, or two skills share a name.
        """
        skills = tuple(skill for one in (folder, *more) for skill in _skills_in(Path(one).expanduser().resolve()))
        self.names = [skill.name for skill in skills]
        """The names of the skills."""
        for name in {name for name in self.names if self.names.count(name) > 1}:
            raise DefinitionError(f'Skills: two skills are named "{name}". Rename one.')

        def load_skill(name: str, path: str = _FILE) -> str | Attachment:
            """Load a skill.

            Args:
                name: The skill's name.
                path: One of the skill's files, relative to its folder. Leave it out to get the instructions.
            """
            return _load(skills, name, path)

        listed = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills)
        about = f"Load a skill's instructions, or one of its files. Before a task that a skill fits, load it.{listed}"
        self._tool = tool(description=about)(load_skill)

    async def tools(self) -> list[Tool]:
        """Return the one tool, `load_skill`."""
        return [as_tool(self._tool)]


def _skills_in(folder: Path) -> list[_Skill]:
    files = [folder / _FILE] if (folder / _FILE).is_file() else sorted(folder.glob(f"[!.]*/{_FILE}"))
    if not files:
        problem = f"has no NAME/{_FILE}" if folder.is_dir() else "is no folder"
        raise DefinitionError(f"Skills: {folder} {problem}.")
    try:
        return list(map(_read_skill, files))
    except GoalwardError as error:
        raise DefinitionError(f"Skills: {error}") from None


def _read_skill(file: Path) -> _Skill:
    """Return the skill that a SKILL.md describes, or raise GoalwardError."""
    import yaml

    found = _FRONT_MATTER.match(
        read_text(file, _MOST_BYTES).replace("\N{NO-BREAK SPACE}", " ")
    )  # As pasted from a web page.
    try:
        fields = yaml.load(found[1], yaml.BaseLoader) if found else None  # It gives only text, lists and mappings.
    except (yaml.YAMLError, RecursionError) as error:
        mend = 'Put a value that holds ": " in quotes'
        raise GoalwardError(f"the front matter of {file} is not YAML: {one_line(str(error), 300)}. {mend}.") from None
    if not isinstance(fields, dict):
        raise GoalwardError(f"{file} must begin with its name and description, between two lines of ---.")
    name, description = fields.get("name"), fields.get("description")
    if not (isinstance(name, str) and _NAME.fullmatch(name) and name == name.lower() and len(name) <= _LONGEST_NAME):
        raise GoalwardError(f"{file} needs a name of up to 64 lower-case letters, digits and single hyphens.")
    if name != file.parent.name:
        raise GoalwardError(f'{file} has the name "{name}", so its folder must have that name too.')
    if not (isinstance(description, str) and 0 < len(description.strip()) <= _LONGEST_DESCRIPTION):
        raise GoalwardError(f"{file} needs a description of 1 to {_LONGEST_DESCRIPTION:,} characters.")
    return _Skill(name, " ".join(description.split()), str(file.parent.resolve()))


def _load(skills: tuple[_Skill, ...], name: str, path: str) -> str | Attachment:
    by_name = {skill.name: Path(skill.folder) for skill in skills}
    if name not in by_name:
        raise ToolError(f'there is no skill "{name}". {choices(name, by_name, "skills")}')
    folder, path = by_name[name], path or _FILE
    if not _is_offered(folder, folder / path):
        raise ToolError(f'"{path}" is none of the files of {name}, which are: {", ".join(_files_of(folder))}')
    if filetype.is_image(folder / path) or path.lower().endswith(".pdf"):
        return Attachment.from_path(folder / path)
    text = read_text(folder / path, _MOST_BYTES)
    others = [one for one in _files_of(folder) if one != _FILE] if path == _FILE else []
    return f"{text}\n\nThis skill's other files: {', '.join(others)}" if others else text


def _is_offered(folder: Path, file: Path) -> bool:
    """Return whether the file really lies in the folder, after any links, and is not hidden, as a `.env` is."""
    try:
        parts = file.resolve().relative_to(folder).parts
        return file.is_file() and not any(part.startswith(".") for part in parts)
    except (ValueError, OSError, RuntimeError):
        return False


def _files_of(folder: Path) -> list[str]:
    found = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if _is_offered(folder, file))
    return sorted(found)[:_MOST_LISTED]
