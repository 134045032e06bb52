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

from goalward.client.devserver.binary import cache_folder, temporal_binary
from goalward.core.errors import GoalwardError
from goalward.core.files import make_private
from goalward.core.text.display import one_line
from goalward.protocol.status import SEARCH_ATTRIBUTES

UI_PORT_OFFSET = 1000
_START_SECONDS = 60
_TUNING = {
    "history.transferProcessorMaxPollRPS": "10000",
    "history.timerProcessorMaxTimeShift": '"50ms"',
    # A workflow can be deleted only once its close is acknowledged, which by default takes up to 30 s.
    "history.transferProcessorUpdateAckInterval": '"1s"',
    "history.visibilityProcessorUpdateAckInterval": '"1s"',
    "system.enableActivityEagerExecution": "true",
    "matching.enableFairness": "true",
    "frontend.enableServerVersionCheck": "false",  # The check would send a report to Temporal Technologies.
}

# Partitions spread a queue over several servers, and on one they only cost time. But a database that has been used
# with the default four may have tasks in any of them.
_FOR_NEW_DATABASE = {"matching.numTaskqueueReadPartitions": "1", "matching.numTaskqueueWritePartitions": "1"}

_leases: dict[int, IO[str]] = {}
_children: dict[int, "subprocess.Popen[bytes]"] = {}
_lock = threading.Lock()


def server_command(port: int, database: Path, ui: bool = True, is_temporary: bool = False) -> list[str]:
    """Return the command line that starts the dev server on `port`. It fetches the program if need be."""
    tuning = _TUNING | (_FOR_NEW_DATABASE if is_temporary else {})
    command = [str(temporal_binary()), "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--ui-port", str(port + UI_PORT_OFFSET)] if ui else ["--headless"]
    # With synchronous=NORMAL, SQLite survives any crash of a process, but a power loss can undo its last commits.
    # docs/performance.md has what FULL costs.
    command += [
        "--db-filename",
        str(database),
        "--sqlite-pragma",
        "journal_mode=WAL",
        "--sqlite-pragma",
        "synchronous=NORMAL",
    ]
    command += [part for key, value in tuning.items() for part in ("--dynamic-config-value", f"{key}={value}")]
    return command + [part for name in SEARCH_ATTRIBUTES for part in ("--search-attribute", f"{name}=Keyword")]


def answers(port: int) -> bool:
    """Return whether anything accepts connections on this local port."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def free_port() -> int:
    """Return a free port for a private server, whose UI port is free too. Both are below the ephemeral range."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with contextlib.suppress(OSError), socket.socket() as own, socket.socket() as ui:
            own.bind(("127.0.0.1", port))
            ui.bind(("127.0.0.1", port + UI_PORT_OFFSET))
            return port


def attach(port: int, home: Path, *, is_temporary: bool = False) -> None:
    """Register this process as a user of the server on `port`, and start the server if nothing answers there.

    The registration keeps other processes from stopping the server, and lasts until `release` or the process's exit. A
    server that is started here keeps its database and log in `home`. The call blocks until that server is ready.
    One that `is_temporary` has a new database, which no other server will open.

    Raises:
        GoalwardError: The server is in use with another home folder, or does not start.
    """
    with _lock, _port_lock(port):
        _claim(port, home)
        if port not in _leases:
            _leases[port] = _file(port, "users").open("a")
            fcntl.flock(_leases[port], fcntl.LOCK_SH)
            atexit.register(release, port)
        if not answers(port):
            _start(port, home, is_temporary)


def release(port: int) -> None:
    """End this process's use of the server on `port`, and stop the server if no other process uses it."""
    with _lock:
        lease = _leases.pop(port, None)
        if lease is None:
            return
        with _port_lock(port), lease, contextlib.suppress(BlockingIOError):
            fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _stop(port)


def _claim(port: int, home: Path) -> None:
    """Note that the port serves this home folder. Two projects on one server would answer each other's runs."""
    note, own = _file(port, "home"), os.fsencode(home.resolve())
    other = note.read_bytes() if note.exists() else own
    if other != own and answers(port):
        with _file(port, "users").open("a") as users:
            if not _try_lock(users):
                raise GoalwardError(
                    f"The Temporal server on port {port} is in use by the project whose home is {os.fsdecode(other)}, "
                    f"and this one's is {os.fsdecode(own)}. Give this one a server of its own, with "
                    f"GOALWARD_SERVER_PORT={port + 1 if port < 64535 else 7233} in its .env. To share its runs, "
                    "set GOALWARD_HOME to the other's home."
                )
        _stop(port)  # A killed process of the other project has left it running.
    note.write_bytes(own)


def _start(port: int, home: Path, is_temporary: bool) -> None:
    """Start the server in `home`, and wait until it is ready. Raises GoalwardError if it exits or takes too long."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        log = (home / "temporal.log").open("wb")
    except OSError as error:
        raise GoalwardError(f"Cannot write to the home folder {home}: {error.strerror}. Set GOALWARD_HOME.") from None
    make_private(*home.glob("temporal.*"))
    command = server_command(port, Path("temporal.db"), is_temporary=is_temporary)
    with log, _file(port, "pid").open("w") as pid_file:
        # The server inherits this lock, so while it is held the number in the file is really the server's.
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The server gets its own process session, or Ctrl-C would stop it before the workers have drained.
        server = _children[port] = subprocess.Popen(
            command,
            cwd=home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            umask=0o077,
            pass_fds=[pid_file.fileno()],
        )
        pid_file.write(str(server.pid))
    deadline = time.monotonic() + _START_SECONDS
    while not _is_ready(port):
        if server.poll() is not None or time.monotonic() > deadline:
            server.kill()
            said = one_line(" ".join((home / "temporal.log").read_text(errors="replace").splitlines()[-2:]), 400)
            advice = "Set GOALWARD_SERVER_PORT to use other ports."
            raise GoalwardError(f"Temporal did not start on port {port}: {said.rstrip('.')}. {advice}")
        time.sleep(0.05)


def _is_ready(port: int) -> bool:
    """Return whether the server can serve the default namespace.

    Its port opens before it is healthy, so this asks for the namespace, through the UI's plain HTTP API.
    """
    with (
        contextlib.suppress(OSError, HTTPException),
        contextlib.closing(HTTPConnection("127.0.0.1", port + UI_PORT_OFFSET, timeout=2)) as ui,
    ):
        ui.request("GET", "/api/v1/namespaces/default")
        return ui.getresponse().status == 200 and answers(port)
    return False


def _stop(port: int) -> None:
    """Stop the server named in the pid file, if it still runs: with SIGTERM, and with SIGKILL after 5 seconds."""
    with _file(port, "pid").open("a+") as pid_file:
        pid_file.seek(0)
        pid = pid_file.read()
        for sign, patience in ((signal.SIGTERM, 5), (signal.SIGKILL, 5)):
            if not pid or _try_lock(pid_file):
                break
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), sign)
            deadline = time.monotonic() + patience
            while not _try_lock(pid_file) and time.monotonic() < deadline:
                time.sleep(0.02)
    if child := _children.pop(port, None):
        child.wait()


def _try_lock(file: IO[str]) -> bool:
    """Try to lock the file, and return whether that worked. For the pid file, it means that the server has exited."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _port_lock(port: int) -> Iterator[None]:
    """Hold the lock that lets only one process at a time attach to or release the server on `port`."""
    with _file(port, "turn").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _file(port: int, kind: str) -> Path:
    """Return the path of one of the port's lock files ("users", "pid", "home" or "turn"), creating their folder."""
    folder = cache_folder() / "servers"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{port}.{kind}"


def _forget_after_fork() -> None:
    """Let a forked child attach for itself. With its parent's lease, its exit would look like that of the last user."""
    global _lock
    for lease in _leases.values():
        lease.close()
    _leases.clear()
    _children.clear()
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_after_fork)
