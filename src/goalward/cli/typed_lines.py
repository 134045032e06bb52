"""Standard input, line by line, for coroutines that take turns at it."""

import asyncio
import sys
import threading
from concurrent.futures import Future


class TypedLines:
    """One line is read ahead at most, and it stays until it is taken."""

    def __init__(self) -> None:
        self._coming: asyncio.Future[str] | None = None

    def coming(self) -> "asyncio.Future[str]":
        """Return the future of the next line, and leave the line there. Its thread does not hold up a Ctrl-C."""
        if self._coming is None:
            line: Future[str] = Future()
            line.set_running_or_notify_cancel()
            threading.Thread(target=lambda: line.set_result(_read_line()), daemon=True).start()
            self._coming = asyncio.wrap_future(line)
        return self._coming

    @property
    def has_ended(self) -> bool:
        return self._coming is not None and self._coming.done() and not self._coming.result()

    async def take(self) -> str | None:
        """Return the next line without the white space around it, or None at the end of the input."""
        if not (text := await asyncio.shield(self.coming())):
            return None
        self._coming = None
        return text.strip()


def _read_line() -> str:
    """Read a line unbuffered, since Python cannot exit while a thread holds a buffered standard input's lock."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
        return stream.readline().decode("utf-8-sig", errors="replace")
