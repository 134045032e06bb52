"""Tool calls as endpoints really send them, through a real run."""

import json
import re

import pytest

from goalward import tool
from goalward.models import OpenAIModel
from support.model_server import tool_call

from .kit import calls_sent, chatting, error, raw_call, reply, results, value

pytestmark = pytest.mark.usefixtures("both_ways")
ran = []


@tool
def note(text: str = "nothing") -> str:
    """Write something down."""
    ran.append(text)
    return f"noted {text}"


@tool
def measure() -> dict:
    """Take a reading."""
    return {"degrees": 21, "unit": None}


@pytest.fixture
def converse(model, run):
    """Runs the scripted turns, and returns the last request."""
    ran.clear()

    async def to_the_end(*turns, **options):
        model.say(*turns, "Done")
        to_the_end.outcome = await run(chatting(tools=[note, measure], **options))
        assert value(to_the_end.outcome) == "Done"
        return model.requests[-1]

    return to_the_end


async def test_missing_ids_are_made_once_and_usable_ones_kept(model, converse):
    turn = [tool_call("note", None, text="a"), tool_call("note", "", text="a"), tool_call("note", "f.x:0", text="c")]
    last = await converse(turn, turn[:1])
    ids = [call["id"] for call in calls_sent(last)]
    assert ids == [call_id for call_id, _ in results(last)] and len(set(ids)) == 4
    assert ids.pop(2) == "f.x:0" and all(re.fullmatch("[A-Za-z0-9]{9}", made) for made in ids)
    assert calls_sent(model.requests[1]) == calls_sent(last)[:3]


async def test_one_id_for_two_calls_runs_none_of_the_batch(converse):
    last = await converse([tool_call("note", id, text=text) for id, text in ("xa", "xb", "yc")])
    assert ran == [] and len({call_id for call_id, _ in results(last)}) == 3
    assert all("two different calls" in text for _, text in results(last))


async def test_calls_that_share_an_id_each_run(converse):
    last = await converse(*[[tool_call("note", "x", text=text)] for text in "aabb"])
    assert ran == ["a", "a", "b", "b"]
    assert [text for _, text in results(last)] == ["noted a", "noted a", "noted b", "noted b"]


async def test_arguments_in_odd_forms_are_accepted_and_go_back_as_json_text(converse):
    forms = [{"text": "a"}, "", None, '{"text": "b\nc"}', json.dumps('{"text": "d"}'), '{"text": "\\ud800"}']
    last = await converse([raw_call("note", form, f"c{n}") for n, form in enumerate(forms)])
    sent = [json.loads(call["function"]["arguments"]) for call in calls_sent(last)]
    assert sent == [{"text": "a"}, {}, {}, {"text": "b\nc"}, {"text": "d"}, {"text": "\ufffd"}]
    assert sorted(ran) == ["a", "b\nc", "d", "nothing", "nothing", "\ufffd"]


async def test_broken_arguments_are_not_run_nor_sent_back_but_stay_in_the_trace(converse):
    forms = ['{"text": "a', "[1]", '{"text": NaN}', '{"a":' * 200 + "1" + "}" * 200, "[" * 3000]
    last = await converse([raw_call("note", form, f"c{n}") for n, form in enumerate(forms)])
    assert ran == [] and {call["function"]["arguments"] for call in calls_sent(last)} == {"{}"}
    assert all(re.search(r"not valid JSON \(.+\)", text) for _, text in results(last))
    assert [call.raw_arguments for call in converse.outcome.trace.steps[0].calls[0].tool_calls] == forms


async def test_calls_run_though_the_reply_says_stop(converse):
    await converse(reply("stop", content="", tool_calls=[tool_call("note", "a", text="a")]))
    assert ran == ["a"]


async def test_unknown_tool_is_answered_in_its_place_with_the_list_of_tools(converse):
    last = await converse([tool_call("nope", "a"), tool_call("note", "b"), tool_call("", "c")])
    assert [call_id for call_id, _ in results(last)] == ["a", "b", "c"]
    assert ["note, measure" in text for _, text in results(last)] == [True, False, True]


async def test_call_written_as_text_is_never_run_and_earns_a_warning(model, run, caplog):
    ran.clear()
    model.say(markup := '<tool_call>{"name": "note", "arguments": {}}</tool_call>')
    outcome = await run(chatting(tools=[note]))
    assert value(outcome) == markup and ran == []
    assert "tool parser" in outcome.trace.steps[0].calls[0].warning and "tool parser" in caplog.text


async def test_calls_of_a_truncated_reply_are_not_run(model, run):
    ran.clear()
    model.always = reply("length", tool_calls=[tool_call("note", "a"), raw_call("note", '{"te', "b")])
    outcome = await run(chatting(tools=[note]))
    assert "cut off" in outcome.reason and ran == []
    assert (len(model.requests), outcome.usage.output_tokens) == (1, 45)


async def test_messages_have_only_known_fields_and_no_nulls(converse):
    call = raw_call("measure", "{}", novel=1)
    last = await converse(reply(content=None, refusal=None, annotations=[], reasoning_content=None, tool_calls=[call]))
    assert last["messages"][1:] == [
        {"role": "assistant", "content": "", "tool_calls": [raw_call("measure", "{}")]},
        {"role": "tool", "tool_call_id": "call_1", "content": last["messages"][2]["content"]},
    ]
    assert json.loads(last["messages"][2]["content"]) == {"degrees": 21, "unit": None}


OPAQUE = {"reasoning_content": "hm", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x", "id": None}]}
SIGNED = raw_call("note", "{}", extra_content={"google": {"thought_signature": "abc"}})
BARE = {"role": "assistant", "content": "", "tool_calls": [raw_call("note", "{}")]}


async def test_reasoning_goes_back_unchanged(converse):
    last = await converse(reply(tool_calls=[SIGNED], **OPAQUE))
    assert last["messages"][1] == {**BARE, **OPAQUE, "tool_calls": [SIGNED]}


async def test_reasoning_does_not_go_to_a_fallback_model(converse):
    last = await converse(reply(tool_calls=[SIGNED], **OPAQUE), error(404), model=["first", "second"])
    assert (last["model"], last["messages"][1]) == ("second", BARE)


async def test_reasoning_can_be_withheld(converse):
    last = await converse(reply(tool_calls=[SIGNED], **OPAQUE), model=OpenAIModel("m", return_reasoning=False))
    assert last["messages"][1] == BARE
