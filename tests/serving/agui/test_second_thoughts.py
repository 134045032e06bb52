"""Edits, repeats and other tabs, through AG-UI's own client."""

import json
import shutil
from pathlib import Path

import pytest

from goalward import tool
from support.model_server import Raw, tool_call
from support.paths import NPM_PACKAGES

from .kit import answer, refund, talker


@pytest.mark.skipif(
    not (shutil.which("node") and (NPM_PACKAGES / "@ag-ui").is_dir()), reason="needs `make npm-packages`"
)
async def test_real_client_gets_a_new_answer_or_a_refusal_and_carries_on_in_order(web, model, processes, queue):
    model.say(Raw({"error": "no"}, 400), "Hi!", *[[tool_call("refund", "a", amount=1)], "Refunded.", "Welcome."] * 2)
    async with web(talker(queue, [refund])) as post:
        done = await processes.call("node", Path(__file__).with_name("second_thoughts.mjs"), NPM_PACKAGES, post.url)
    assert done.returncode == 0, done.stderr
    seen = ["Refund", "refund", "refunded 1", "Refunded.", "Thanks", "Welcome."]
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "tries": ["failed", "ok", ["Hello", "Hi!"]],
        "regenerated": ["answered", ["Hello", "Hi!"]],
        "edited": 422,
        **{f"shared {how}": {"endings": ["ok"], "seen": seen, "sameIds": True} for how in ("false", "true")},
    }


@tool(side_effect=True, approval=True)
def pay() -> str:
    return "paid"


async def test_denied_turn_is_not_retried_and_a_refused_answer_takes_no_message(web, model, queue):
    model.say([tool_call("pay", "a")])
    async with web(talker(queue, [pay])) as post:
        (interrupt,) = (await post("Pay"))[-1]["outcome"]["interrupts"]
        assert (await post("And this", "m2", resume=[answer(interrupt, {"approved": "no"})])).status_code == 422
        await post("Pay", resume=[answer(interrupt, False)])
        assert (await post("Pay", runId="again"))[-1]["code"] == "failed"
        (run,) = await post.client.conversation(queue, "t").runs()
        assert (await run.trace()).retry_of is None
