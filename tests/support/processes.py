"""Real processes: `goalward` and `temporal`. Whatever a test leaves running is killed by its id."""

import asyncio
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from goalward.client.devserver.binary import temporal_binary

from .forked import Forked, can_fork
from .waiting import until

GOALWARD = [sys.executable, "-m", "goalward"]


class Watched:
    """A process whose output goes to the file `log`."""

    @property
    def output(self):
        return self.log.read_text()

    @property
    def mib(self):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) / 1024

    @property
    def peak_mib(self):
        """Where there is no /proc, what it holds now."""
        status = Path(f"/proc/{self.pid}/status")
        if status.exists():
            return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
        return self.mib

    async def says(self, text):
        await until(lambda: text in self.output or self.poll() is not None)
        assert text in self.output, self.output
        return self

    async def ends(self, seconds=60):
        await until(lambda: self.poll() is not None, seconds)
        return self.returncode

    def kill(self):
        super().kill()
        self.wait()


class Process(Watched, subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as file:
            super().__init__(command, stdout=file, stderr=file, **{"stdin": subprocess.DEVNULL, **options})


class ForkedProcess(Watched, Forked):
    def __init__(self, args, log, cwd=None):
        self.log = log
        log.touch()
        super().__init__(args, os.devnull, log, log, cwd)


class Processes:
    """With `forks`, a `goalward` command is forked where its options allow that, and otherwise starts cold."""

    python = sys.executable

    def __init__(self, folder, queue, forks):
        self.folder, self.queue, self.started, self._forks = folder, queue, [], forks

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()

    def write(self, source, name="app.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return name

    def spawn(self, *command, **options):
        self.started.append(Process(command, self._next_log(), **options))
        return self.started[-1]

    def start(self, *args, **options):
        if not self._can_fork(options.keys() - {"cwd"}):
            return self.spawn(*GOALWARD, *args, **options)
        self.started.append(ForkedProcess(args, self._next_log(), **options))
        return self.started[-1]

    async def worker(self, *target, **options):
        return await self.start("worker", *target, "--task-queue", self.queue, **options).says("Serving")

    async def goalward(self, *args, **options):
        if not self._can_fork(options.keys() - {"cwd", "input"}):
            return await self.call(*GOALWARD, *args, **options)
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder) / name for name in ("in", "out", "err")]
            for path, text in zip(streams, (options.get("input", ""), "", ""), strict=True):
                path.write_text(text)
            process = Forked(args, *streams, options.get("cwd"))
            try:
                await until(lambda: process.poll() is not None, 150)
            finally:
                process.kill()
            return subprocess.CompletedProcess(args, process.wait(), *(path.read_text() for path in streams[1:]))

    async def temporal(self, *args):
        return await self.call(str(await asyncio.to_thread(temporal_binary)), *args)

    async def call(self, *command, **options):
        options = {"capture_output": True, "text": True, "timeout": 150, **options}
        return await asyncio.to_thread(subprocess.run, command, **options)

    def _can_fork(self, other_options):
        return self._forks and not other_options and can_fork()

    def _next_log(self):
        return self.folder / f"process-{len(self.started)}.log"
