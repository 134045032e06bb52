"""Finds the files in which evaluations are kept for the cockpit. `evals/kept_reports.py` writes and reads them."""

import contextlib
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from goalward.protocol.record import digest

_NAME = re.compile(r"\d{8}-\d{12}-[0-9a-f]{4}")


class ReportFiles:
    """The ZIP files of one `GOALWARD_HOME`.

    A case that was made from a run holds that run's data, and has its id. So a file has an empty entry for each case's
    id and each tenant, by which an erasure finds it with no codec.
    """

    def __init__(self, home: Path) -> None:
        self.folder = home / "reports"

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.zip"

    def names(self) -> list[str]:
        """Return the names of all, newest first."""
        return sorted((file.stem for file in self.folder.glob("*.zip") if _NAME.fullmatch(file.stem)), reverse=True)

    def with_data_of(self, sources: Iterable[str]) -> list[str]:
        """Return the names of those that have a case of any of these runs, conversations or tenants' prefixes."""
        wanted, found = set(map(source_entry, sources)), []
        for name in self.names() if wanted else ():
            with contextlib.suppress(FileNotFoundError, zipfile.BadZipFile), zipfile.ZipFile(self.path(name)) as file:
                if wanted.intersection(file.namelist()):
                    found.append(name)
        return found

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self.path(name).unlink(missing_ok=True)


def source_entry(source: str) -> str:
    """Return the name of the entry which says that a file has data of this run, conversation or tenant's prefix."""
    return f"from-{digest(source)}"
