"""The bundled agents. `python worker.py` and `goalward worker` serve them."""

from goalward.examples import analyzer, assistant, data_pipeline, refund, resilient, review, star_news

AGENTS = [module.agent for module in (assistant, star_news, data_pipeline, review, resilient, analyzer, refund)]
