"""The manual's code runs, prints what it says, and its links and commands exist."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from goalward.cli.app import app

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS]


def code_of(page):
    return "\n\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
async def test_code_runs_and_prints_what_its_comments_say(page, temporal, processes):
    code = code_of(page)
    runner = ["-m", "pytest", "-q", "-p", "no:xdist"] if "\ndef test_" in code else []
    done = await processes.call(processes.python, *runner, processes.write(code, "test_page.py"))
    assert done.returncode == 0, done.stdout + done.stderr
    if not runner:
        assert done.stdout.splitlines() == re.findall(r"^ *print\(.*\)  # (.*)$", code, re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_their_flags_exist(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"(?:^|`)goalward ([a-z]+[^`\n]*)", page.read_text(), re.M):
        name, *words = shlex.split(line, comments=True)
        flags = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert {word.strip("[]") for word in words if word.lstrip("[").startswith("--")} <= flags, line


def test_readme_lists_every_page():
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
