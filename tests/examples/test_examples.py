import threading
from decimal import Decimal

import pytest

from goalward import GoalwardError
from goalward.examples import analyzer, data_pipeline, resilient, review
from goalward.examples.shop import Shop
from support.waiting import steps

CSV = "id,customer,amount\n1,Zoë 🙂,1200.50\n2,Ana,0.25\n"


async def test_review_revises_until_it_can_approve(run):
    outcome = await run(review.agent, {"text": "It is really very good."})
    assert (steps(outcome), outcome.result.text) == (["score", "revise", "score", "approve"], "It is good.")
    assert steps(await run(review.agent, {"text": "It is good."})) == ["score", "approve"]


async def test_analyzer_does_only_what_its_goal_needs(run):
    text = {"text": "Plans change. Good plans help."}
    assert (await run(analyzer.agent, text)).result == analyzer.Statistics(words=5, distinct_words=4)
    outcome = await run(analyzer.agent, text, goal="keywords")
    assert (steps(outcome), outcome.result.keywords) == (["split_words", "find_keywords"], ["plans", "change"])


async def test_resilient_retries_then_uses_its_last_copy(run):
    with Shop(0) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        address = {"url": f"http://127.0.0.1:{site.server_port}/orders/B-7"}
        live = await run(resilient.agent, address)
        site.shutdown()
    cached = await run(resilient.agent, address)
    assert (live.result.source, cached.result.source, cached.result.text) == ("live", "cache", live.result.text)
    assert cached.trace.steps[0].attempts == 3


async def test_data_pipeline_exports_its_sample(run):
    outcome = await run(data_pipeline.agent, {})
    assert steps(outcome) == ["fetch", "validate", "export"]
    assert (outcome.result.total, outcome.result.by_customer["Zoë Müller"]) == (Decimal("262.74"), Decimal("162.75"))


async def test_data_pipeline_exports_nothing_that_fails_validation(run, tmp_path):
    (tmp_path / "o.csv").write_text(CSV + "2,Bo,1\n")
    outcome = await run(data_pipeline.agent, {"path": "o.csv"})
    assert steps(outcome) == ["fetch", "validate!"] and "more than once: 2" in outcome.reason


def orders(tmp_path, data):
    (tmp_path / "o.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return [(o.id, o.customer, o.amount) for o in data_pipeline.fetch(data_pipeline.Source(path="o.csv")).orders]


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode("utf-8-sig"),
        CSV.encode("utf-16"),
        CSV.encode("utf-16-be"),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\n\n").replace(",", " , "),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace(" ", "\N{NO-BREAK SPACE}"),
        CSV.replace("1200.50", "1.2005E+03").replace("0.25", "2.5e-1"),
        CSV.replace("1200.50", '"1,200.50"'),
        CSV.replace("id,customer,amount", "ID,Customer,AMOUNT"),
        "Orders, December\n,,\n" + CSV,
        CSV.replace("ë", "e\u0308"),
    ],
)
def test_csv_reads_the_same_however_it_was_saved(tmp_path, data):
    assert orders(tmp_path, data) == [("1", "Zoë 🙂", Decimal("1200.50")), ("2", "Ana", Decimal("0.25"))]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ("id;customer;amount\n1;Ana;1,234\n", 'line 2: the amount "1,234" can be read two ways'),
        (CSV + "3,Bo,many\n", 'line 4: the amount "many" is not a number'),
        (CSV + "3,Bo,e5\n", 'line 4: the amount "e5" is not a number'),
        (CSV + "3,Bo,1,50\n", "line 4 has more cells than the header"),
        (CSV + ",Total,1200.75\n", 'line 4 has no "id"'),
        ("a,b\n1,2\n", "no header row with the columns id, customer, amount"),
    ],
)
def test_ambiguous_csv_names_the_cause(tmp_path, data, says):
    with pytest.raises(GoalwardError, match=says):
        orders(tmp_path, data)
