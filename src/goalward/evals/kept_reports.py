"""Keeps the latest evaluations' reports and traces, for the cockpit.

Each is a ZIP file, and so a stored format. Its entries are payloads of JSON that have been through the user's codec.
"""

import asyncio
import os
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
from goalward.protocol.tenants import prefix_of, tenant_of
from goalward.store.report_files import ReportFiles, source_entry

_MOST_KEPT = 20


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
        self._files, self._codec = ReportFiles(home), codec

    async def keep(self, agent: str, report: Report) -> None:
        """Add a report, and delete the oldest beyond the limit."""
        now, scores = datetime.now(UTC), [(one.name, one.score) for one in report.variants]
        name, cases = f"{now:%Y%m%d-%H%M%S%f}-{secrets.token_hex(2)}", len(report.variants[0].cases)
        summary = ReportSummary(
            name=name, agent=agent, ended_at=now, cases=cases, scores=scores, failures=report.failures
        )
        traces = [t for one in report.variants for case in one.cases for trial in case.trials for t in trial.traces]
        parts: dict[str, BaseModel] = {digest(one.run): one for trace in traces for one in trace.with_sub_runs}
        ids = {case.id for one in report.variants for case in one.cases}
        tenants = {prefix_of(tenant) for id in (*ids, *(trace.run for trace in traces)) if (tenant := tenant_of(id))}
        self._files.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self._files.path(name)
        with zipfile.ZipFile(unfinished := path.with_suffix(".part"), "w", zipfile.ZIP_DEFLATED) as file:
            for source in ids | tenants:
                file.writestr(source_entry(source), b"")
            for entry, part in {"summary": summary, "report": report, **parts}.items():
                payloads = [Payload(metadata={"encoding": b"json/plain"}, data=part.model_dump_json().encode())]
                (payload,) = await self._codec.encode(payloads) if self._codec else payloads
                file.writestr(entry, payload.SerializeToString())
        os.replace(unfinished, path)
        self._files.delete(self._files.names()[_MOST_KEPT:])

    async def summaries(self) -> list[ReportSummary]:
        """Return those of all that are kept, newest first."""
        return [await self.summary(name) for name in self._files.names()]

    async def summary(self, name: str) -> ReportSummary:
        return ReportSummary.model_validate_json(await self._read(name, "summary"))

    async def report(self, name: str) -> Report:
        return Report.model_validate_json(await self._read(name, "report"))

    async def trace(self, name: str, run: str) -> Trace:
        return Trace.model_validate_json(await self._read(name, digest(run)))

    async def _read(self, name: str, entry: str) -> bytes:
        def read() -> Payload:
            if name in self._files.names():
                with zipfile.ZipFile(self._files.path(name)) as file:
                    if entry in file.namelist():
                        return Payload.FromString(file.read(entry))
                raise NoSuchRun("This evaluation has no such run.")
            raise NoSuchRun(f'There is no evaluation "{one_line(name)}". The last {_MOST_KEPT} are kept.')

        payloads = [await asyncio.to_thread(read)]
        (payload,) = await self._codec.decode(payloads) if self._codec else payloads
        if payload.metadata["encoding"] != b"json/plain":
            raise GoalwardError(f'The evaluation "{name}" cannot be read. Set GOALWARD_CODEC as it was.')
        return payload.data
