"""The embedded server: Temporal's real dev server, shared by the processes that use it.

Each of them holds a shared lock, and the last to leave stops the server. A killed process leaves it
running, and the next one attaches to it.
"""

import atexit
import contextlib
import fcntl
import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO

from goalward.devserver.binary import cache_folder, temporal_binary
from goalward.errors import GoalwardError
from goalward.records.status import SEARCH_ATTRIBUTES
from goalward.text.display import one_line

UI_PORT_OFFSET = 1000
_START_SECONDS = 60
_TUNING = {
    "history.transferProcessorMaxPollRPS": "10000",
    "history.timerProcessorMaxTimeShift": '"50ms"',
    "system.enableActivityEagerExecution": "true",
    "frontend.enableServerVersionCheck": "false",  # It would report to Temporal Technologies.
}

_leases: dict[int, IO[str]] = {}
_children: dict[int, "subprocess.Popen[bytes]"] = {}
_lock = threading.Lock()


def server_command(port: int, database: Path, ui: bool = True) -> list[str]:
    command = [str(temporal_binary()), "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--ui-port", str(port + UI_PORT_OFFSET)] if ui else ["--headless"]
    # NORMAL survives any crash of a process; docs/performance.md has what FULL costs.
    command += [
        "--db-filename",
        str(database),
        "--sqlite-pragma",
        "journal_mode=WAL",
        "--sqlite-pragma",
        "synchronous=NORMAL",
    ]
    command += [part for key, value in _TUNING.items() for part in ("--dynamic-config-value", f"{key}={value}")]
    return command + [part for name in SEARCH_ATTRIBUTES for part in ("--search-attribute", f"{name}=Keyword")]


def answers(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def free_port() -> int:
    """A port for a private server, with the one for its UI free too. Both are below the ephemeral range."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with contextlib.suppress(OSError), socket.socket() as own, socket.socket() as ui:
            own.bind(("127.0.0.1", port))
            ui.bind(("127.0.0.1", port + UI_PORT_OFFSET))
            return port


def attach(port: int, home: Path) -> None:
    """Make sure that a server answers on the port for as long as this process lives. It blocks."""
    with _lock, _turn(port):
        if port not in _leases:
            _leases[port] = _file(port, "users").open("a")
            fcntl.flock(_leases[port], fcntl.LOCK_SH)
            atexit.register(release, port)
        if not answers(port):
            _start(port, home)


def release(port: int) -> None:
    with _lock:
        lease = _leases.pop(port, None)
        if lease is None:
            return
        with _turn(port), lease, contextlib.suppress(BlockingIOError):
            fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _stop(port)


def _start(port: int, home: Path) -> None:
    try:
        home.mkdir(parents=True, exist_ok=True)
        log = (home / "temporal.log").open("wb")
    except OSError as error:
        raise GoalwardError(f"Cannot write to the home folder {home}: {error.strerror}. Set GOALWARD_HOME.") from None
    command = server_command(port, Path("temporal.db"))
    with log, _file(port, "pid").open("w") as pid_file:
        # The server inherits this lock, so while it is held the number in the file is really the server's.
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A session of its own, or Ctrl-C would stop it before the workers have drained.
        server = _children[port] = subprocess.Popen(
            command,
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=[pid_file.fileno()],
        )
        pid_file.write(str(server.pid))
    deadline = time.monotonic() + _START_SECONDS
    while not _is_ready(port):
        if server.poll() is not None or time.monotonic() > deadline:
            server.kill()
            said = one_line(" ".join((home / "temporal.log").read_text(errors="replace").splitlines()[-2:]), 400)
            raise GoalwardError(
                f"Temporal did not start on port {port}: {said} Set GOALWARD_SERVER_PORT to use other ports."
            )
        time.sleep(0.05)


def _is_ready(port: int) -> bool:
    """The port opens before the server is healthy, so ask for the namespace, through the UI's plain HTTP."""
    with (
        contextlib.suppress(OSError, HTTPException),
        contextlib.closing(HTTPConnection("127.0.0.1", port + UI_PORT_OFFSET, timeout=2)) as ui,
    ):
        ui.request("GET", "/api/v1/namespaces/default")
        return ui.getresponse().status == 200 and answers(port)
    return False


def _stop(port: int) -> None:
    with _file(port, "pid").open("a+") as pid_file:
        pid_file.seek(0)
        pid = pid_file.read()
        for sign, patience in ((signal.SIGTERM, 5), (signal.SIGKILL, 5)):
            if not pid or _unlocked(pid_file):
                break
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), sign)
            deadline = time.monotonic() + patience
            while not _unlocked(pid_file) and time.monotonic() < deadline:
                time.sleep(0.02)
    if child := _children.pop(port, None):
        child.wait()


def _unlocked(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _turn(port: int) -> Iterator[None]:
    with _file(port, "turn").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _file(port: int, kind: str) -> Path:
    folder = cache_folder() / "servers"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{port}.{kind}"
