"""Follows each page of the manual as a reader would, in an empty folder and with the embedded server."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from goalward.client.devserver import embedded
from goalward.client.devserver.binary import temporal_binary
from support.model_server import tool_call
from support.waiting import until

from .pages import PAGES, ROOT, blocks_of, shows

pytestmark = pytest.mark.cold_start

NPM_PACKAGES = ROOT / ".cache/mcp/node_modules"
NEEDS_A_MODEL = ("README", "budgets", "cli", "evals", "examples", "existing-agents", "long-work", "replay", "web")
ANSWERS = {
    "List facts": {"facts": ["It is red."]},
    "Which order": {"order_id": "B-7"},
    "Split": {"parts": [{"question": "Cost?"}, {"question": "Range?"}]},
    "List serious problems": {"problems": []},
    "My order": [tool_call("refund", "a", order="A-1")],
    "My lamp": [tool_call("refund", "a", order="A-1", amount=250)],
}
"""What the model says, by how its newest message begins."""


def answer(request):
    prompt = request["messages"][-1]["content"]
    return next((said for start, said in ANSWERS.items() if prompt.startswith(start)), "Done.")


class Reader:
    """Types a page's commands into a shell. Only the ports differ from a real reader's."""

    def __init__(self, processes):
        self._processes, self._port, self._background = processes, embedded.free_port(), []

    async def run_program(self, code):
        """Run a page's Python: as tests if it has any, and else as a script that prints what its comments say."""
        self._processes.write(code)
        runner = ["-m", "pytest", "-q", "-p", "no:xdist"] if "\ndef test_" in code else []
        done = await self._processes.call(sys.executable, *runner, "app.py")
        assert done.returncode == 0, done.stdout + done.stderr
        if not runner:
            assert done.stdout.splitlines() == re.findall(r"^ *print\(.*\)  # (.*)$", code, re.M)

    def save(self, block):
        name, is_continued = block.file
        with Path(name).open("a" if is_continued else "w") as file:
            file.write(self._on_own_port(block.text))

    async def type(self, command, shown):
        command, _, comment = self._on_own_port(command).partition("  # ")
        command, status = command.strip(), re.search(r"exits with (\d+)", comment)
        if command.endswith(" &"):
            port = f" --port {self._port}" if re.match(r"goalward (dev|cockpit)|uvicorn", command) else ""
            self._background.append(process := self._processes.spawn("bash", "-c", f"exec {command[:-2]}{port}"))
            with contextlib.suppress(AssertionError):  # The next line says what was there.
                await until(lambda: shows(process.output, shown) or process.poll() is not None)
            assert shows(process.output, shown), f"$ {command}\n{process.output}"
        elif command == "wait $!":
            process = self._background.pop()
            assert await process.ends(120) == 0 and shows(process.output, shown), process.output
        else:
            await self._complete(command, shown, int(status[1]) if status else 0)

    async def close(self):
        for process in reversed(self._background):
            process.terminate()
            await process.ends()

    async def _complete(self, command, shown, status):
        # These only look, and a reader is slower than the index and the archive that they look at.
        tries = 8 if re.match(r"goalward (runs|trace|stats)", command) else 1
        for _ in range(tries):
            done = await self._processes.call("bash", "-c", f"exec 2>&1; {command}; exit $?", input="")
            if done.returncode == status and shows(done.stdout, shown):
                return
        pytest.fail(f"$ {command}\nexited with {done.returncode}:\n{done.stdout}", pytrace=False)

    def _on_own_port(self, text):
        return re.sub(r"localhost:(8787|8000)", f"127.0.0.1:{self._port}", text)


@pytest.fixture
async def reader(processes, monkeypatch, tmp_path_factory):
    port, programs = embedded.free_port(), tmp_path_factory.mktemp("programs")
    real = shlex.quote(str(await asyncio.to_thread(temporal_binary)))
    (programs / "temporal").write_text(f'#!/bin/sh\nTEMPORAL_ADDRESS=127.0.0.1:{port} exec {real} "$@"\n')
    (programs / "temporal").chmod(0o755)
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    monkeypatch.setenv("GOALWARD_SERVER_PORT", str(port))
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]]))
    monkeypatch.setenv("COLUMNS", "300")
    yield (reader := Reader(processes))
    await reader.close()
    if embedded.answers(port):  # A process that was killed has left it. The last to leave stops it.
        await asyncio.to_thread(embedded.attach, port, processes.folder / ".goalward")
        await asyncio.to_thread(embedded.release, port)


def has_examples(page):
    return any(block.language in ("python", "console") for block in blocks_of(page))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
async def test_page_works_as_written(page, reader, request):
    blocks = blocks_of(page)
    if any(block.language == "js" for block in blocks):
        if not (shutil.which("node") and (NPM_PACKAGES / "@ag-ui").is_dir()):
            pytest.skip("needs `make npm-packages`")
        Path("node_modules").symlink_to(NPM_PACKAGES)
    if page.stem in NEEDS_A_MODEL:
        request.getfixturevalue("model").say(*[answer] * 50)
    if code := "\n\n".join(block.text for block in blocks if block.language == "python" and not block.file):
        await reader.run_program(code)
    for block in blocks:
        if block.file:
            reader.save(block)
        for command, shown in block.commands if block.language == "console" else ():
            await reader.type(command, shown)
