"""The reports that are kept for the cockpit."""

import zipfile

import pytest

from goalward import Agent, GoalwardError
from goalward.evals import cases_from_runs, evaluate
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


@pytest.mark.slow
async def test_erasure_deletes_those_with_a_case_of_the_run_conversation_or_tenant(serving, model, queue):
    agent, model.always = Agent(queue, system="Help."), "Hello"
    async with serving(agent) as client:
        run, chat, tenant = await client.start(agent, "Ada"), client.conversation(agent, "b c"), queue
        kept = KeptReports(client.connection.settings.home, None)
        for one in (run, await chat.send("Bob")):
            await evaluate(agent, cases_from_runs(agent, [(await one.outcome()).trace]))
        await evaluate(agent, [{"input": "Cy", "expected": {"text": "Hello"}, "options": {"tenant": tenant}}])
        await evaluate(agent, [{"input": "Nobody", "expected": {"text": "Hello"}}])
        other, of_tenant, of_chat, of_run = names = [one.name for one in await kept.summaries()]

        assert (await client.erase(run, dry_run=True)).reports == (of_run,)
        assert [one.name for one in await kept.summaries()] == names
        assert (await client.erase(run)).reports == (of_run,)
        assert (await client.erase(conversation=chat)).reports == (of_chat,)
        assert (await client.erase(tenant=tenant, everything=True)).reports == (of_tenant,)
        assert [one.name for one in await kept.summaries()] == [other]
