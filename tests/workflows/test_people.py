"""Approvals and questions."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
from pydantic import BaseModel
from temporalio.api.enums.v1 import CommandType
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest
from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.service import RPCError

from goalward import Agent, Completed, Failed, GoalwardError, tool
from goalward.errors import RunIsOver
from goalward.workflows.state.pending_requests import PendingRequests
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.waiting import failed_checks, request_of, reset, steps, take_task, until

sent = []


@pytest.fixture(autouse=True)
def _nothing_sent():
    sent.clear()


@tool(side_effect=True, approval=lambda amount: amount > 100)
def wire(amount: int) -> str:
    sent.append(amount)
    return "sent"


def guarded(amounts=(500,), **options):
    agent, left = Agent("guarded"), list(amounts)
    agent.action(name="quote", inputs=[Ask], output=Notes)(lambda ask: Notes(text=str(left.pop(0))))

    @agent.action(side_effect=True, approval=True, **options)
    def pay(notes: Notes) -> Report:
        sent.append(notes.text)
        return Report()

    agent.action(name="way_around", cost=9, inputs=[Notes], output=Report)(lambda notes: sent.append("!") or Report())
    agent.goal("paid", Report)
    return agent


async def test_only_a_sound_approval_approves_and_only_once(serving):
    async with serving(agent := guarded()) as client:
        run = await client.start(agent, Ask())
        request, handle = await request_of(run), client.connection.temporal.get_workflow_handle(run.id)
        wrong = [("approve", "no"), ("approve", False), ("approve", {"approved": False}), ("answer", "no")]
        for name, value in [*wrong, ("answer", True), ("approve", {"request": "other"}), ("aprove", None)]:
            with pytest.raises(WorkflowUpdateFailedError):
                await handle.execute_update(name, value)
        details = (await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)).current_details
        assert sent == [] and 'Run pay on Notes {"text": "500"}?' in details
        command = " ".join(details.replace("\\\n", "").split())
        assert f"""--name approve --workflow-id {run.id} --input '{{"request": "{request.id}"}}'""" in command
        answers = await asyncio.gather(run.approve(by="ana"), run.approve(by="bo"), return_exceptions=True)
        outcome = await run.outcome()
    (taken,) = [answer for answer in answers if not isinstance(answer, GoalwardError)]
    assert (sent, outcome.trace.requests[0].answer.by) == (["500"], taken.by)


@pytest.mark.parametrize("timeout", [None, 0.2])
async def test_denial_or_time_out_ends_the_run_with_no_way_around(serving, timeout):
    async with serving(agent := guarded(approval_timeout=timeout)) as client:
        run = await client.start(agent, Ask())
        if timeout is None:
            await run.deny((await request_of(run)).id)
        outcome = await run.outcome()
        with pytest.raises(GoalwardError, match="already ended"):
            await run.approve()
    assert isinstance(outcome, Failed) and "deni" in outcome.reason
    assert (sent, len(outcome.trace.requests)) == ([], 1)


@pytest.mark.parametrize("by_id", [False, True])
async def test_old_approval_does_not_cover_another_request_after_a_reset(serving, processes, by_id):
    async with serving(agent := guarded([500, 9000])) as client:
        run = await client.start(agent, Ask())
        first = await request_of(run)
        await run.approve(first.id if by_id else None)
        await run.outcome()
        again = await reset(processes, client, run)
        assert "9000" in (await request_of(again)).text and sent == ["500"]
        await again.cancel()
        assert (await again.outcome()).trace.status == "cancelled"


async def chat(ctx):
    return (await ctx.llm.chat("pay", tools=[wire])).text


async def test_tool_approval_frees_the_slot_and_repeats_no_call(serving, model):
    model.say([tool_call("wire", amount=n) for n in (5, 500, 600)], "all sent")
    async with serving(agent := one_action(chat)) as client:
        run = await client.start(agent, Ask(), action_timeout=30)

        async def set_aside():
            requests = [asked.request for asked in (await run.trace()).requests]
            return len(requests) == 2 and not await run.activities() and requests

        requests = await until(set_aside)
        with pytest.raises(GoalwardError, match="Several requests are open"):
            await run.approve()
        second = next(request for request in requests if "600" in request.text)
        await run.approve(second.id)
        with pytest.raises(GoalwardError, match="already approved"):
            await run.deny(second.id)

        async def second_is_recorded():
            return sum(call.type == "tool_called" for call in (await run.trace()).steps[0].calls) == 2

        await until(second_is_recorded)
    async with serving(agent):
        await run.approve()
        outcome = await run.outcome()
    assert (outcome.result.text, sent, len(model.requests)) == ("all sent", [5, 600, 500], 2)
    assert failed_checks(outcome.trace) == []


async def test_denied_tool_ends_the_run_whatever_the_action_catches(serving, model):
    async def stubborn(ctx):
        for amount in (500, 50):
            try:
                return await ctx.call(wire, amount=amount)
            except Exception:
                continue

    async with serving(agent := one_action(stubborn)) as client:
        run = await client.start(agent, Ask())
        await run.deny((await request_of(run)).id)
        outcome = await run.outcome()
    assert isinstance(outcome, Failed) and "wire was denied" in outcome.reason and sent == []
    assert failed_checks(outcome.trace) == []


class Address(BaseModel):
    city: str


async def test_answer_is_validated_and_becomes_a_message(serving, processes):
    agent = Agent("asking")

    @agent.question(Address)
    def where(ask: Ask) -> str:
        return f"Where should {ask.text} go?"

    agent.action(name="ship", inputs=[Address], output=Report)(lambda address: Report(text=address.city))
    agent.goal("shipped", Report)
    async with serving(agent) as client:
        run = await client.start(agent, Ask(text="it"))
        assert (await request_of(run)).text == "Where should it go?"
        with pytest.raises(GoalwardError, match='Did you mean "city"'):
            await run.answer({"ctiy": "Oslo"})
        with pytest.raises(GoalwardError, match="use answer or deny"):
            await run.approve()
        assert (await processes.goalward("answer", run.id, '{"city": "Oslo"}')).returncode == 0
        outcome = await run.outcome()
    assert isinstance(outcome, Completed) and (steps(outcome), outcome.result.text) == (["where", "ship"], "Oslo")
    assert failed_checks(outcome.trace) == []


def paying(paid):
    async def pay(ctx):
        paid.append("paid")

    return one_action(pay, action={"side_effect": True, "approval": True})


@pytest.mark.slow
async def test_answer_that_no_worker_takes_is_not_applied_later(serving, monkeypatch):
    async with serving(agent := paying(paid := [])) as client:
        await request_of(run := await client.start(agent, Ask()))
    with monkeypatch.context() as patch, pytest.raises(GoalwardError, match=r"nothing was sent.*goalward worker"):
        patch.setattr("goalward.client.presence._PROBE_SECONDS", 1)
        await run.approve()
    async with serving(agent):
        await run.deny()
        assert "denied" in (await run.outcome()).reason and paid == []


@pytest.mark.slow
async def test_answer_outwaits_a_task_that_a_stopping_worker_dropped(serving, client, queue):
    temporal, agent = client.connection.temporal, paying(paid := [])
    handle = await temporal.start_workflow(
        agent.name, {"text": "pay"}, id=queue, task_queue=queue, task_timeout=timedelta(seconds=12)
    )
    async with serving(agent):
        await request_of(run := client.get_run(handle.id))
    await handle.signal("unknown")
    await take_task(temporal, queue)
    async with serving(agent):
        await run.approve()
        assert isinstance(await run.outcome(), Completed) and paid == ["paid"]


@pytest.mark.slow
async def test_answer_asks_again_when_a_stopping_worker_dropped_its_probe(serving, queue):
    async with serving(agent := paying(paid := [])) as client:
        await request_of(run := await client.start(agent, Ask()))
    approving = asyncio.create_task(run.approve())
    assert (await take_task(client.connection.temporal, queue)).HasField("query")
    async with serving(agent):
        await approving
        assert isinstance(await run.outcome(), Completed) and paid == ["paid"]


@pytest.mark.slow
async def test_answer_to_a_run_that_ends_while_no_worker_answers_says_that_it_ended(serving, queue):
    async with serving(agent := paying([])) as client:
        await request_of(run := await client.start(agent, Ask()))
    approving = asyncio.create_task(run.approve())
    await take_task(client.connection.temporal, queue)
    await client.connection.temporal.get_workflow_handle(run.id).terminate()
    with pytest.raises(RunIsOver):
        await approving


async def test_cancel_beats_an_approval_that_arrives_with_it(serving):
    async with serving(agent := paying(paid := [])) as client:
        await request_of(run := await client.start(agent, Ask()))
    await run.cancel()
    handle = client.connection.temporal.get_workflow_handle(run.id)
    with contextlib.suppress(WorkflowUpdateRPCTimeoutOrCancelledError):  # Temporal keeps it for the next worker.
        await handle.execute_update("approve", rpc_timeout=timedelta(seconds=1))
    async with serving(agent):
        assert (await run.outcome()).trace.status == "cancelled" and paid == []


async def test_denial_from_any_client_is_taken_though_another_event_arrives_with_it(serving, monkeypatch):
    loop, apply_answer, signals = asyncio.get_running_loop(), PendingRequests.apply_answer, []

    def apply_after_a_signal(*args):
        """Temporal fails a workflow task that closes its run while an event waits, and drops the task's update."""
        signals.append(asyncio.run_coroutine_threadsafe(handle.signal("unknown"), loop).result())
        return apply_answer(*args)

    async with serving(agent := paying(paid := [])) as client:
        await request_of(run := await client.start(agent, Ask()))
        handle = client.connection.temporal.get_workflow_handle(run.id)
        monkeypatch.setattr(PendingRequests, "apply_answer", apply_after_a_signal)
        await handle.execute_update("deny")
        assert "denied" in (await run.outcome()).reason and paid == [] and signals


async def test_answer_that_temporal_drops_with_a_failed_task_is_sent_again(serving, monkeypatch, queue):
    async def assume_served(connection, run):
        pass

    async with serving(agent := paying(paid := [])) as client:
        await request_of(run := await client.start(agent, Ask()))
    monkeypatch.setattr("goalward.client.delivery.check_served", assume_served)
    temporal, approving = client.connection.temporal, asyncio.create_task(run.approve())
    task = await take_task(temporal, queue)
    assert len(task.messages) == 1
    bad_timer = {"command_type": CommandType.COMMAND_TYPE_START_TIMER, "start_timer_command_attributes": {}}
    reply = RespondWorkflowTaskCompletedRequest(
        namespace=temporal.namespace, task_token=task.task_token, commands=[bad_timer]
    )
    with pytest.raises(RPCError):
        await temporal.workflow_service.respond_workflow_task_completed(reply)
    async with serving(agent):
        await approving
        assert isinstance(await run.outcome(), Completed) and paid == ["paid"]
