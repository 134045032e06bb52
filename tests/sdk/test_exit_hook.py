import subprocess
import sys

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from goalward._sdk.exit_hook import before_exit

before_exit(lambda: ThreadPoolExecutor().submit(print, "pools still work").result())
"""


def test_function_runs_at_exit_while_thread_pools_take_work():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("pools still work\n", "")
