"""Stops an action's own I/O in a replay, as far as Python's audit events show it."""

import contextvars
import functools
import os
import sys
from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ON_FILES = {"chmod", "chown", "link", "mkdir", "remove", "rename", "rmdir", "symlink", "truncate", "utime"}
_EVENTS = {
    *(f"os.{name}" for name in (*_ON_FILES, "exec", "fork", "forkpty", "kill", "killpg", "posix_spawn", "system")),
    *(f"socket.{name}" for name in ("connect", "getaddrinfo", "gethostbyname", "sendmsg", "sendto")),
    *("ftplib.sendcmd", "http.client.send", "imaplib.send", "poplib.putline", "smtplib.send"),
    *("open", "sqlite3.connect", "subprocess.Popen", "syslog.syslog", "webbrowser.open"),
}


class IoStopped(BaseException):
    """The code was about to do I/O. It is no `Exception`, so that code which retries or falls back lets it through."""


stopped_io: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("stopped_io", default=None)
"""Set while I/O is to be stopped: what was tried."""


def begin_stopping(tried: list[str]) -> None:
    """Stop the I/O of the current context, and of the tasks that it goes on to make. `tried` gets what that was."""
    _add_hook()
    stopped_io.set(tried)


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or stopped_io.get() is None:
        return
    subject = arguments[0] if arguments and isinstance(arguments[0], str | bytes | os.PathLike) else ""
    name = os.fsdecode(subject)
    is_only_read = event == "open" and (isinstance(arguments[0], int) or not arguments[2] & _WRITES)
    if not (is_only_read or name in (":memory:", os.devnull) or "__pycache__" in name):  # An import writes there.
        stop_io(event)


def stop_io(what: str) -> None:
    """Raise IoStopped if I/O is being stopped."""
    if (tried := stopped_io.get()) is not None:
        tried.append(what)
        raise IoStopped(f"a replay does not let an action use {what}")
