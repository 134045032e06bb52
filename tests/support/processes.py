"""Real processes: `goalward` and `temporal`. Whatever a test leaves running is killed by its id."""

import asyncio
import subprocess
import sys
import textwrap
from pathlib import Path

from goalward.client.devserver.binary import temporal_binary

from .waiting import until

GOALWARD = [sys.executable, "-m", "goalward"]


class Process(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as file:
            super().__init__(command, stdout=file, stderr=file, **{"stdin": subprocess.DEVNULL, **options})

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


class Processes:
    python = sys.executable

    def __init__(self, folder, queue):
        self.folder, self.queue, self.started = folder, queue, []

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
        self.started.append(Process(command, self.folder / f"process-{len(self.started)}.log", **options))
        return self.started[-1]

    def start(self, *args, **options):
        return self.spawn(*GOALWARD, *args, **options)

    async def worker(self, *target, **options):
        return await self.start("worker", *target, "--task-queue", self.queue, **options).says("Serving")

    async def goalward(self, *args, **options):
        return await self.call(*GOALWARD, *args, **options)

    async def temporal(self, *args):
        return await self.call(str(await asyncio.to_thread(temporal_binary)), *args)

    async def call(self, *command, **options):
        options = {"capture_output": True, "text": True, "timeout": 150, **options}
        return await asyncio.to_thread(subprocess.run, command, **options)
