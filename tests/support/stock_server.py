"""Temporal's dev server with none of the embedded server's settings."""

import re
import subprocess
import time
from collections import Counter
from urllib.request import ProxyHandler, build_opener

from goalward.client.devserver.binary import temporal_binary
from goalward.client.devserver.embedded import UI_PORT_OFFSET, free_port


class StockServer:
    """Its data outlives `kill`, so it can be started again."""

    def __init__(self, folder, *settings):
        self.port, self._log = free_port(), folder / "server.log"
        self.address = f"127.0.0.1:{self.port}"
        self._command = [temporal_binary(), "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        self._command += ["--port", str(self.port), "--metrics-port", str(self.port + UI_PORT_OFFSET)]
        self._command += ["--db-filename", folder / "temporal.db"]
        self._command += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]
        for setting in ("frontend.enableServerVersionCheck=false", *settings):  # That check would call out.
            self._command += ["--dynamic-config-value", setting]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while "Metrics:" not in self._log.read_text():
            assert self._process.poll() is None, self._log.read_text()
            time.sleep(0.05)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def actions(self):
        """What Temporal Cloud would have billed so far, by kind."""
        url = f"http://127.0.0.1:{self.port + UI_PORT_OFFSET}/metrics"
        with build_opener(ProxyHandler({})).open(url) as response:
            lines = re.findall(
                r'^action\{action_type="(\w+)".*namespace="default".* (\d+)$', response.read().decode(), re.M
            )
        return sum((Counter({kind: int(number)}) for kind, number in lines), Counter())
