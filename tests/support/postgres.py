"""A private PostgreSQL server on loopback."""

import contextlib
import glob
import os
import shutil
import subprocess
import tempfile

from goalward.client.devserver.embedded import free_port


def programs():
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]
    return found[-1] and os.path.dirname(found[-1])


@contextlib.contextmanager
def postgres_server():
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *args):
            command = [f"{programs()}/{program}", "-D", f"{folder}/data", *args]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
        call("pg_ctl", "-w", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -c fsync=off", "start")
        try:
            yield f"postgresql://test@127.0.0.1:{port}"
        finally:
            call("pg_ctl", "-m", "immediate", "stop")
