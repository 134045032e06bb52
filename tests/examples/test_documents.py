"""The agent that works through a folder."""

from goalward.examples import documents
from support.model_server import Hold, tool_call
from support.waiting import failed_checks, until


async def test_it_delegates_keeps_its_progress_and_is_steered(serving, model, tmp_path):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents" / "lease.txt").write_text("The rent is 900. " * 40_000)
    (tmp_path / "documents" / "memo.txt").write_text("Nothing.")
    (tmp_path / "secret.txt").write_text("hunter2")
    opening = [tool_call("open_document", "a", name="../secret.txt"), tool_call("open_document", "b", name="lease.txt")]
    model.say(
        [tool_call("progress")], [tool_call("reader", text="The rent in lease.txt?")], opening, held := Hold("900")
    )
    model.say([tool_call("save_note", name="lease.txt", note="900")], [tool_call("progress")], "The rent is 900.")
    async with serving(documents.agent) as client:
        run = await client.start(documents.agent, "Find the rents")
        await until(held.reached.is_set)
        await run.steer("Skip the memo")
        held.released.set()
        outcome = await run.outcome()
    assert (outcome.result.text, failed_checks(outcome.trace)) == ("The rent is 900.", [])
    assert "The rent is 900. " in model.prompts[3] and "read_result(" in model.prompts[3]
    assert model.prompts[4:] == ["Skip the memo", "Saved.", '{"lease.txt": "900", "memo.txt": null}']
    assert "hunter2" not in str(model.requests)
