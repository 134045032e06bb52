"""Runs `goalward` in a process that is forked from one which has done the imports. A cold start takes two seconds.

It is a real process all the same: tests signal, freeze and kill it, and read its exit code.
"""

import atexit
import multiprocessing
import os
import runpy
import sys
import threading
import traceback

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["support.preloaded"])


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(("PYTHON", "LC_", "LANG", "TZ"))}


_AT_START = _read_at_start(os.environ)


def can_fork():
    """Whether the test has left alone the variables that Python reads only as it starts."""
    return _read_at_start(os.environ) == _AT_START


class Forked:
    """The part of `subprocess.Popen` that the tests use. Its three streams are files, given by their paths."""

    def __init__(self, args, stdin, stdout, stderr, cwd=None):
        given = ([str(arg) for arg in args], dict(os.environ), str(cwd or os.getcwd()), (stdin, stdout, stderr))
        self._process = _context.Process(target=_run, args=given)
        path = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.path.dirname(os.path.dirname(__file__))  # For the server, if this starts it.
        try:
            self._process.start()
        finally:
            os.environ.pop("PYTHONPATH") if path is None else os.environ.update(PYTHONPATH=path)
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self):
        self._process.join()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(args, environment, cwd, streams):
    """Do as `python -m goalward` does, to the end: multiprocessing itself would skip the exit handlers."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv, sys.path[:0], code = ["goalward", *args], [cwd], 0
    try:
        runpy.run_module("goalward", run_name="__main__")
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
