"""`goalward new`: writes a small agent that works, with its test."""

import shlex
from importlib.resources import files
from pathlib import Path
from string import Template

from goalward.agent import Agent
from goalward.cli.common import out, styled
from goalward.core.errors import GoalwardError

_FILES = {"app.py": "app.py", "test_app.py": "test_app.py", ".env": "env", ".gitignore": "gitignore"}


def new(folder: Path) -> None:
    """Write the starter project into `folder`, naming the agent after the folder.

    An existing .env or .gitignore is kept. If app.py or test_app.py exists, it raises GoalwardError and writes nothing.
    """
    name = Agent(folder.resolve().name).name  # `Agent` raises if the name is not valid.
    if taken := [file for file in _FILES if (folder / file).exists() and not file.startswith(".")]:
        raise GoalwardError(f"{folder / taken[0]} exists already, so nothing was written. Choose another name.")
    wanted = [file for file in _FILES if not (folder / file).exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in wanted:
            template = files("goalward.cli").joinpath("templates", f"{_FILES[file]}.tmpl").read_text("utf-8")
            (folder / file).write_text(Template(template).substitute(name=name), "utf-8")
    except OSError as error:
        raise GoalwardError(f"Cannot write to {folder}: {error.strerror}.") from None
    run = ["goalward", "run", name, "--app", "app.py", "--input", '{"text": "Where is order 7?"}']
    out.print(styled(f"Wrote {', '.join(wanted)} in {folder}. Next:", "bold"))
    for command in (["cd", str(folder)], run, ["pytest"], ["goalward", "dev", "app.py"]):
        out.print(styled(f"  {shlex.join(command)}"))
