"""Keeps the latest evaluations' reports and traces, for the cockpit.

Each is a ZIP file, and so a stored format. Its entries are payloads of JSON that have been through the user's codec.
"""

import asyncio
import os
import re
import secrets
import zipfile
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from goalward.core.errors import GoalwardError, NoSuchRun
from goalward.core.text.display import one_line
from goalward.evals.eval_report import Report
from goalward.observe.trace import Trace
from goalward.protocol.record import digest

_MOST_KEPT = 20
_NAME = re.compile(r"\d{8}-\d{12}-[0-9a-f]{4}")


class ReportSummary(BaseModel):
    """What the list of evaluations shows of one."""

    name: str
    agent: str
    ended_at: datetime
    cases: int
    scores: list[tuple[str, float | None]]
    """Each variant's name and score."""
    failures: list[str]


class KeptReports:
    """The evaluations that have ended in one `GOALWARD_HOME`. Those that are not there raise NoSuchRun."""

    def __init__(self, home: Path, codec: PayloadCodec | None) -> None:
        self._folder, self._codec = home / "reports", codec

    async def keep(self, agent: str, report: Report) -> None:
        """Add a report, and delete the oldest beyond the limit."""
        now, scores = datetime.now(UTC), [(one.name, one.score) for one in report.variants]
        name, cases = f"{now:%Y%m%d-%H%M%S%f}-{secrets.token_hex(2)}", len(report.variants[0].cases)
        summary = ReportSummary(
            name=name, agent=agent, ended_at=now, cases=cases, scores=scores, failures=report.failures
        )
        traces = [t for one in report.variants for case in one.cases for trial in case.trials for t in trial.traces]
        parts: dict[str, BaseModel] = {digest(one.run): one for trace in traces for one in trace.with_sub_runs}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with zipfile.ZipFile(unfinished := self._folder / f"{name}.part", "w", zipfile.ZIP_DEFLATED) as file:
            for entry, part in {"summary": summary, "report": report, **parts}.items():
                payloads = [Payload(metadata={"encoding": b"json/plain"}, data=part.model_dump_json().encode())]
                (payload,) = await self._codec.encode(payloads) if self._codec else payloads
                file.writestr(entry, payload.SerializeToString())
        os.replace(unfinished, unfinished.with_suffix(".zip"))
        for old in self._files()[_MOST_KEPT:]:
            old.unlink(missing_ok=True)

    async def summaries(self) -> list[ReportSummary]:
        """Return those of all that are kept, newest first."""
        return [await self.summary(file.stem) for file in self._files()]

    async def summary(self, name: str) -> ReportSummary:
        return ReportSummary.model_validate_json(await self._read(name, "summary"))

    async def report(self, name: str) -> Report:
        return Report.model_validate_json(await self._read(name, "report"))

    async def trace(self, name: str, run: str) -> Trace:
        return Trace.model_validate_json(await self._read(name, digest(run)))

    def _files(self) -> list[Path]:
        return sorted((file for file in self._folder.glob("*.zip") if _NAME.fullmatch(file.stem)), reverse=True)

    async def _read(self, name: str, entry: str) -> bytes:
        def read() -> Payload:
            for path in (one for one in self._files() if one.stem == name):
                with zipfile.ZipFile(path) as file:
                    if entry in file.namelist():
                        return Payload.FromString(file.read(entry))
                raise NoSuchRun("This evaluation has no such run.")
            raise NoSuchRun(f'There is no evaluation "{one_line(name)}". The last {_MOST_KEPT} are kept.')

        payloads = [await asyncio.to_thread(read)]
        (payload,) = await self._codec.decode(payloads) if self._codec else payloads
        if payload.metadata["encoding"] != b"json/plain":
            raise GoalwardError(f'The evaluation "{name}" cannot be read. Set GOALWARD_CODEC as it was.')
        return payload.data
