"""Writes traces as a static site, with the cockpit's own viewer."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from goalward.core.errors import GoalwardError
from goalward.observe.measuring import stats_of
from goalward.observe.trace import Trace
from goalward.serving.cockpit.viewer import viewer_files

MARK = b"Goalward viewer"
"""Text near the top of each file that an export writes. A file without it is the user's, and is never replaced."""
_MARK_WITHIN = 200


def write_site(traces: list[Trace], folder: Path, earlier: Sequence[Trace] = ()) -> Path:
    """Write the traces as a static site in `folder`, and return the path of its index.html.

    `earlier` has attempts that these have retried, which count in the statistics and are not shown.

    An earlier export in the folder is replaced, and other files stay. Raises GoalwardError if there are no traces, if
    one of the user's files would be replaced, or if the folder cannot be written.
    """
    if not traces:
        raise GoalwardError("There are no runs to export. `goalward runs` lists the recent ones.")
    # The traces go in a script, since a page opened from disk cannot fetch. The script holds the JSON as a string,
    # so that large numbers keep every digit.
    attempts = {trace.execution: trace for given in (*traces, *earlier) for trace in given.with_sub_runs}
    recorded = {"traces": traces, "stats": stats_of(attempts.values())}
    text = json.dumps(to_json(recorded, inf_nan_mode="null").decode()).replace("<", "\\u003c")
    files = viewer_files() | {
        "recorded.js": b"// %s: the recorded runs.\nconst RECORDED = %s;\n" % (MARK, text.encode())
    }
    try:
        if folder.exists() and not folder.is_dir():
            raise GoalwardError(f"{folder} is a file. Name a folder with --out.")
        if foreign := sorted(name for name in files if _is_foreign(folder / name)):
            raise GoalwardError(
                f"{folder} holds {', '.join(foreign)}, which an export would replace but did not write. "
                "Nothing was changed. Name another folder with --out."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise GoalwardError(f"Cannot write the site to {folder}: {error.strerror}.") from None
    return folder / "index.html"


def _is_foreign(path: Path) -> bool:
    """Return whether something that an export did not write is at this path: a link, a folder or an unmarked file."""
    if path.is_symlink() or not path.is_file():
        return path.is_symlink() or path.exists()
    with path.open("rb") as file:
        return MARK not in file.read(_MARK_WITHIN)
