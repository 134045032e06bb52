"""Plans for random histories, and providers' words for an overflow."""

import json
from random import Random

import pytest

from goalward import ModelError
from goalward.models.compacting import Limits, plan_compaction
from goalward.models.overflow import overflow_in
from goalward.protocol.chat import ChatMessage, ToolCall, tool_message
from goalward.protocol.compaction import with_summary
from goalward.protocol.stored_results import id_at_end
from support.long_work import TOO_LONG


def random_history(random):
    messages = [ChatMessage(role="user", content="The task")]
    for number in range(random.randint(1, 60)):
        arguments = json.dumps({"text": "a" * random.choice((5, 5, 5, 9000))})
        calls = [ToolCall(id=f"{number}.{n}", name="t", arguments=arguments) for n in range(random.randint(1, 3))]
        messages.append(ChatMessage(role="assistant", content="", tool_calls=tuple(calls)))
        messages += [tool_message(call.id, call.id.ljust(random.choice((10, 500, 16_000)), "x")) for call in calls]
        if random.random() < 0.1:
            messages.append(ChatMessage(role="user", content=f"Steering {number}", origin="steering"))
    return messages


@pytest.mark.parametrize("seed", range(5))
def test_a_plan_fits_keeps_what_it_must_and_loses_nothing(seed):
    random, planned = Random(seed), 0
    for _ in range(20):
        history, limit = random_history(random), random.choice((3000, 8000, 24_000))
        if (plan := plan_compaction([history], Limits(limit, limit // 2, "read_result"), is_required=False)) is None:
            continue
        planned += 1
        left = [(n < plan.recent, slot.message) for n, slot in enumerate(plan.slots) if not slot.is_summarised]
        kept, recent = ([message for is_old, message in left if is_old == wanted] for wanted in (True, False))
        after = with_summary(kept, "Summary" if plan.pieces else "", recent)
        assert plan.tokens <= limit
        assert [m for m in after if m.role == "user" and m.origin != "summary"] == [
            m for m in history if m.role == "user"
        ]
        assert [call.id for m in after for call in m.tool_calls] == [m.tool_call_id for m in after if m.role == "tool"]
        assert all(len(piece) <= limit * 2 for piece in plan.pieces.get(0, ()))
        for slot, before in zip(plan.slots, history, strict=True):
            if slot.is_changed and before.role == "tool":
                assert plan.to_store[id_at_end(slot.message.text)] == before.text
    assert planned > 10


@pytest.mark.parametrize("wording", TOO_LONG.values())
def test_an_overflow_is_known_with_any_window_that_it_names(wording):
    refusal = overflow_in(ModelError(f"HTTP 400: {wording.format(window=32000, sent=41234)}"))
    assert (refusal.window, refusal.is_about_files) == (32000 if "{window}" in wording else None, False)


@pytest.mark.parametrize(
    "text", ["HTTP 400: no such model", "HTTP 429: Request too large for gpt-4o on tokens per min"]
)
def test_other_refusals_are_none(text):
    assert overflow_in(ModelError(text)) is None
