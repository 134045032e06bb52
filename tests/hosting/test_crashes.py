"""Real worker processes, really killed."""

import json
import signal

from goalward import Completed, Stuck
from support.apps import HEAD
from support.model_server import Hold
from support.waiting import steps, until

THREE_CALLS = f"""{HEAD}
    @agent.action(supervision=Fail())
    async def write(ask: Ask, ctx: Context) -> Report:
        replies = [await ctx.llm.chat(prompt) for prompt in ("one", "two", "three")]
        return Report(text=" ".join(reply.text for reply in replies))
"""


async def test_temporal_cli_gets_the_result_object(client, model, processes, request):
    model.say({"facts": ["It is red."]}, "Betelgeuse is red.")
    await processes.spawn(processes.python, request.config.rootpath / "worker.py").says("Serving")
    args = ["--task-queue", "goalward", "--type", "star-news", "--input", '{"name": "Betelgeuse"}', "-o", "json"]
    done = await processes.temporal("workflow", "execute", *args)
    assert json.loads(done.stdout)["result"] == {
        "status": "completed",
        "agent": "star-news",
        "goal": "star-summary-ready",
        "result": {"text": "Betelgeuse is red."},
        "result_type": "StarSummary",
        "steps": [
            {"action": "research_star", "status": "completed"},
            {"action": "write_summary", "status": "completed"},
        ],
        "usage": {
            "input_tokens": 60,
            "output_tokens": 90,
            "cached_tokens": None,
            "reasoning_tokens": None,
            "cost_usd": 0.000063,
            "models": ["gpt-4o-mini"],
        },
        "format": 1,
    }
    refused = await processes.temporal("workflow", "execute", *args[:5], '{"nmae": "x"}')
    assert refused.returncode != 0 and 'Did you mean "name"?' in refused.stdout
    assert "File " not in refused.stdout


async def test_only_the_interrupted_model_call_is_sent_again(client, model, processes):
    model.say("1", hold := Hold(), "2", "3")
    worker = await processes.worker(processes.write(THREE_CALLS))
    run = await client.start("app", {})
    await until(hold.reached.is_set)
    worker.kill()
    await processes.worker("app.py")
    outcome = await run.outcome()
    assert outcome.result == {"text": "1 2 3"}  # Even under Fail(): a dead worker spends no supervision.
    assert model.prompts == ["one", "two", "two", "three"]
    history = await client.connection.temporal.get_workflow_handle(run.id).fetch_history()
    assert not any(model.key.encode() in event.SerializeToString() for event in history.events)


async def test_crash_spends_none_of_the_retries(client, processes):
    processes.write(f"""{HEAD}
    @agent.action(supervision=Retry(3, 0))
    def write(ask: Ask) -> Report:
        log("try")
        if len(pathlib.Path("log").read_text().split()) == 2: os.kill(os.getpid(), 9)
        raise OSError("down")
    """)
    worker = await processes.worker("app.py")
    run = await client.start("app", {})
    await worker.ends()
    await processes.worker("app.py")
    assert isinstance(await run.outcome(), Stuck)
    assert len((processes.folder / "log").read_text().split()) == 4


def deployed(cheap, dear, extra=""):
    return f"""{HEAD}
    @agent.action
    async def gather(ask: Ask, ctx: Context) -> Notes:
        return Notes(text=(await ctx.llm.chat("notes")).text)
    if {cheap}:
        @agent.action(cost={cheap})
        def first(notes: Notes) -> Report: return Report(text="first {cheap}")
    @agent.action(cost={dear})
    def second(renamed_{dear}: Notes) -> Report: return Report(text="second {dear}")
    {extra}
    """


async def across_deploy(client, model, processes, new):
    model.say(hold := Hold())
    model.always = "notes"
    worker = await processes.worker(processes.write(deployed(1, 2)))
    run = await client.start("app", {})
    await until(hold.reached.is_set)
    worker.send_signal(signal.SIGINT)
    await worker.ends()
    await processes.worker(processes.write(new, "new_app.py"))
    return await run.outcome()


async def test_run_in_flight_keeps_its_definition_and_gets_the_new_code(client, model, processes):
    shortcut = 'agent.action(name="shortcut", cost=0, inputs=[Ask], output=Report)(lambda ask: Report(text="short"))'
    outcome = await across_deploy(client, model, processes, deployed(9, 1, shortcut))
    assert (steps(outcome), outcome.result) == (["gather", "first"], {"text": "first 9"})
    assert steps(await (await client.start("app", {})).outcome()) == ["shortcut"]


async def test_action_that_a_deploy_removed_is_planned_around(client, model, processes):
    outcome = await across_deploy(client, model, processes, deployed(0, 3))
    assert (steps(outcome), outcome.result) == (["gather", "first!", "second"], {"text": "second 3"})
    assert "a deploy removed" in outcome.trace.steps[1].error
    assert "waiting for another worker" in outcome.trace.delays[0].reason


async def test_old_worker_leaves_a_new_agent_to_one_that_has_it(client, processes):
    source = f"{HEAD}\n    agent.action(name='go', inputs=[], output=Report)(lambda: Report(text='new'))"
    await processes.worker(processes.write(source.replace('"app"', '"older"'), "old.py"))
    await processes.worker(processes.write(source))
    runs = [await client.start("app") for _ in range(6)]
    assert [type(await run.outcome()) for run in runs] == [Completed] * 6


async def test_sigterm_lets_running_work_finish(client, model, processes):
    model.say("1", hold := Hold("2"), "3")
    worker = await processes.worker(processes.write(THREE_CALLS))
    run = await client.start("app", {})
    await until(hold.reached.is_set)
    worker.send_signal(signal.SIGTERM)
    await worker.says("Stopping")
    hold.released.set()
    assert await worker.ends() == 0
    await processes.worker("app.py")
    assert (await run.outcome()).trace.steps[0].attempts == 1
    assert model.prompts == ["one", "two", "three"]


async def test_ctrl_c_hands_back_what_does_not_finish(client, model, processes):
    model.say("1", hold := Hold(), "2", "3")
    worker = await processes.worker(processes.write(THREE_CALLS))
    run = await client.start("app", {})
    await until(hold.reached.is_set)
    worker.send_signal(signal.SIGINT)
    assert await worker.ends() == 0 and "Traceback" not in worker.output
    await processes.worker("app.py")
    outcome = await run.outcome()
    assert (outcome.result, outcome.trace.steps[0].attempts) == ({"text": "1 2 3"}, 2)  # Even under Fail().
