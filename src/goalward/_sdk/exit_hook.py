"""Runs a function when the interpreter begins to exit, while thread pools still work.

`atexit` is too late for stopping a worker: by then `concurrent.futures` refuses new work, which the SDK needs for its
last workflow tasks and the store for its last writes. That module is told of the exit by a private name of `threading`,
whose functions run last in, first out.
"""

import concurrent.futures.thread  # noqa: F401  # It must register before we do.
import threading
from collections.abc import Callable


def before_exit(function: Callable[[], None]) -> None:
    threading._register_atexit(function)  # type: ignore[attr-defined]
