"""Runs a program, such as an MCP server, and ends it when its parent has gone, even if that was killed.

Usage: `python launcher.py PARENT_PID PROGRAM [ARGUMENT...]`. The parent must give this process a group of its own,
which the program and its children share. It imports nothing of Goalward's, so that it starts at once.
"""

import os
import signal
import subprocess
import sys
import threading
import time

_GRACE_SECONDS = 2


def arguments(*command: str) -> list[str]:
    """Return the arguments with which Python runs the command for as long as the calling process lives."""
    return ["-I", "-S", __file__, str(os.getpid()), *command]


def main() -> None:
    parent, command = int(sys.argv[1]), sys.argv[2:]
    signal.signal(signal.SIGTERM, lambda *_: None)  # It is sent to the whole group, and the program is to answer it.
    program = subprocess.Popen(command)
    # Only the program may hold the pipes, or its client would not see them close.
    os.close(0)
    os.close(1)
    threading.Thread(target=_end_after, args=(parent,), daemon=True).start()
    code = program.wait()
    if os.getppid() != parent:
        os.killpg(os.getpid(), signal.SIGKILL)  # The program may have left children of its own.
    sys.exit(code)


def _end_after(parent: int) -> None:
    """Once the parent has gone, give the program time to notice that its input is closed, and then end it."""
    while os.getppid() == parent:
        time.sleep(0.5)
    for number in (signal.SIGTERM, signal.SIGKILL):
        time.sleep(_GRACE_SECONDS)
        os.killpg(os.getpid(), number)


if __name__ == "__main__":
    main()
