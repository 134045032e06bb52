"""The bundled agents. `python worker.py` and `goalward worker` serve them."""

from goalward.examples import (
    analyzer,
    assistant,
    data_pipeline,
    invoice,
    refund,
    research,
    resilient,
    review,
    star_news,
)

_MODULES = (assistant, star_news, data_pipeline, review, resilient, analyzer, refund, research, invoice)
AGENTS = [module.agent for module in _MODULES]
