"""Serves the bundled agents. To serve your own, copy this file and list them instead."""

import asyncio
import logging

from goalward import serve
from goalward.events import log_event
from goalward.examples import AGENTS

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("goalward").setLevel(logging.INFO)
    asyncio.run(serve(AGENTS, listeners=[log_event]))
