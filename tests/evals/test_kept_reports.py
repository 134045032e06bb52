"""The reports that are kept for the cockpit."""

import zipfile

import pytest

from goalward import GoalwardError
from goalward.evals.eval_report import CaseResult, Report, Trial, VariantResult
from goalward.evals.kept_reports import KeptReports
from goalward.observe.trace import Trace
from support.codecs import Salting


def report(number):
    trace = Trace(run="r", execution="e", task_queue="q", agent="a", status="completed", input="Ada", started_at=0)
    case = CaseResult(id="Ada", where="", trials=[Trial(scores={"expected": number}, runs=["r"], traces=[trace])])
    return Report(variants=[VariantResult(name="only", cases=[case])])


async def test_last_twenty_are_kept_and_only_the_codec_reads_them(tmp_path):
    kept = KeptReports(tmp_path, Salting())
    for number in range(22):
        await kept.keep("a", report(number))
    newest, *_ = summaries = await kept.summaries()
    assert [one.scores for one in summaries] == [[("only", number)] for number in range(21, 1, -1)]
    assert (await kept.trace(newest.name, "r")).input == "Ada"
    with zipfile.ZipFile(tmp_path / "reports" / f"{newest.name}.zip") as file:
        assert not any(b"Ada" in file.read(entry) for entry in file.namelist())
    with pytest.raises(GoalwardError, match="GOALWARD_CODEC"):
        await KeptReports(tmp_path, None).report(newest.name)
    with pytest.raises(GoalwardError, match="no evaluation"):
        await kept.report(f"../reports/{newest.name}")
