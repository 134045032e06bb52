"""`goalward dev FILE`: serves the app in a child process, and replaces that one when a file is saved.

A new process is the only way to be rid of all old code. The next child loads the app first, and only if that works is
the old one stopped. Each child has a socket to this process, and exits if that closes.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import watchfiles

from goalward.cli.common import err, styled
from goalward.client.devserver import embedded
from goalward.client.temporal_config import temporal_config
from goalward.core.settings import Settings

_SOCKET_VARIABLE = "_GOALWARD_RELOADER"


def is_child() -> bool:
    return _SOCKET_VARIABLE in os.environ


@contextlib.contextmanager
def loading_for_parent() -> Iterator[None]:
    """In a child: tell the parent once the block has loaded the app, and wait until the child before it has stopped."""
    parent = socket.socket(fileno=int(os.environ.pop(_SOCKET_VARIABLE)))
    parent.set_inheritable(False)
    may_serve = threading.Event()

    def listen() -> None:
        with contextlib.suppress(OSError):
            while parent.recv(1):
                may_serve.set()
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    yield
    parent.send(b"L")
    may_serve.wait()


class _Child:
    def __init__(self, process: asyncio.subprocess.Process, link: socket.socket) -> None:
        self.process, self.link = process, link

    @classmethod
    async def load(cls, arguments: list[str], environment: Mapping[str, str]) -> "_Child":
        link, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                # A file that is saved twice within a second can look unchanged to Python's cache of bytecode.
                *("-B", "-m", "goalward", *arguments),
                env={**environment, _SOCKET_VARIABLE: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Or Ctrl-C would reach it twice.
            )
        link.setblocking(False)
        return cls(process, link)

    async def has_loaded(self) -> bool:
        return bool(await asyncio.get_running_loop().sock_recv(self.link, 1))

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(number)


async def serve_and_reload(target: str, arguments: list[str], environment: Mapping[str, str]) -> int:
    """Run `goalward ARGUMENTS` as a child until this process is told to stop, and return the last child's exit code."""
    loop, stopping, children = asyncio.get_running_loop(), asyncio.Event(), list[_Child]()

    def pass_on(number: int) -> None:
        stopping.set()
        for child in children:
            child.send_signal(number)

    async def replace_child() -> bool:
        children.append(new := await _Child.load(arguments, environment))
        loading = asyncio.ensure_future(new.has_loaded())
        # An import that hangs must not keep the save that mends it waiting.
        await asyncio.wait([loading, saved] if len(children) > 1 else [loading], return_when=asyncio.FIRST_COMPLETED)
        if is_outdated := not loading.done():
            new.send_signal(signal.SIGKILL)
        if not await loading or is_outdated or stopping.is_set():
            new.link.close()
            await new.process.wait()
            if len(children) > 1:
                children.remove(new)
            return False
        if len(children) > 1:
            children[0].send_signal(signal.SIGTERM)
            await children[0].process.wait()
            children.pop(0).link.close()
        elif not temporal_config().get("target_host"):  # So that the embedded server outlives each child.
            settings = Settings.load()
            await asyncio.to_thread(embedded.attach, settings.server_port, settings.home)
        with contextlib.suppress(OSError):
            new.link.send(b"S")
        return True

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, pass_on, number)
    changes = watchfiles.awatch(
        _folder_of(target), watch_filter=_is_source, ignore_permission_denied=True, debounce=300
    )
    saved = asyncio.ensure_future(anext(changes))
    if await replace_child():
        while True:
            ended = asyncio.ensure_future(children[0].process.wait())
            await asyncio.wait([saved, ended], return_when=asyncio.FIRST_COMPLETED)
            if ended.done() or stopping.is_set():
                break
            names = sorted({Path(path).name for _, path in saved.result()})
            saved = asyncio.ensure_future(anext(changes))
            err.print(styled(f"{', '.join(names[:5])} changed; reloading.", "dim"))
            if not await replace_child() and not (stopping.is_set() or saved.done()):
                err.print(styled("The last code that loaded keeps serving.", "yellow"))
    saved.cancel()
    code = await children[0].process.wait()
    return code if code >= 0 else 128 - code


def _folder_of(target: str) -> Path:
    """Return the folder to watch: the current one, unless the app's file is elsewhere."""
    file = Path(target).absolute()
    return file.parent if file.exists() and not file.is_relative_to(Path.cwd()) else Path.cwd()


def _is_source(change: watchfiles.Change, path: str) -> bool:
    return _PYTHON(change, path) or Path(path).name == ".env"


_PYTHON = watchfiles.PythonFilter()
