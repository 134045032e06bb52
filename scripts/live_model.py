"""Runs tests/live against a real model: SmolLM2 behind llama.cpp's server, on loopback.

All that it fetches or builds is kept in .cache/live, so only the first run needs the network.
Arguments go to pytest. With LIVE_MODEL set, that hosted model is called instead, and is paid for.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from conda_install import install

from goalward.client.devserver.embedded import free_port

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache" / "live"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ALIAS = "smollm2-360m"
START_SECONDS = 120


def llama_server() -> Path:
    prefix = CACHE / "llama"
    done = prefix / ".complete"
    if not done.exists():
        print("Installing llama.cpp from conda-forge.", flush=True)
        asyncio.run(install("llama.cpp * cpu*", prefix))
        done.touch()
    return prefix / "bin" / "llama-server"


def weights() -> Path:
    target = CACHE / f"{ALIAS}.gguf"
    if not target.exists():
        from huggingface_hub import snapshot_download
        from live_convert import FILES, convert

        print(f"Fetching and converting {MODEL} (720 MB).", flush=True)
        source = snapshot_download(MODEL, cache_dir=CACHE / "hub", allow_patterns=list(FILES))
        partial = target.with_suffix(".partial")
        convert(Path(source), partial)
        partial.replace(target)
    return target


@contextlib.contextmanager
def serving(program: Path, model: Path) -> Iterator[str]:
    port = free_port()
    options = {
        "--model": model,
        "--alias": ALIAS,
        "--host": "127.0.0.1",
        "--port": port,
        "--ctx-size": 4096,
        "--parallel": 1,
        # The tests judge the protocol, so the model should say the same each time.
        "--temp": 0,
        # A small model may ramble. This way its test fails in a minute, and says that the reply was cut off.
        "--predict": 400,
        # Threads spin while they wait for each other, so leave a core to Temporal and the worker.
        "--threads": min(4, max(1, (os.cpu_count() or 2) - 1)),
        # The model's own template leaves tools out.
        "--chat-template-file": Path(__file__).with_name("live_chat.jinja"),
    }
    log = CACHE / "server.log"
    command = [str(program), "--jinja", *(str(word) for pair in options.items() for word in pair)]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"llama-server did not start; see {log}")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _is_ready(port: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/health", timeout=2):
            return True
    except OSError:
        return False


def main() -> int:
    command = [sys.executable, "-m", "pytest", "-m", "live", "--durations=0", "tests/live", *sys.argv[1:]]
    if os.environ.get("LIVE_MODEL"):
        return subprocess.call(command, cwd=ROOT)
    CACHE.mkdir(parents=True, exist_ok=True)
    with serving(llama_server(), weights()) as url:
        local = {"LIVE_MODEL": ALIAS, "LIVE_BASE_URL": url, "LIVE_APIS": "chat,responses,anthropic"}
        return subprocess.call(command, cwd=ROOT, env={**os.environ, **local})


if __name__ == "__main__":
    sys.exit(main())
