"""`run.events(text=True)`."""

import threading

import pytest

from goalward import GoalwardError
from goalward.events import ModelCalled, TextDelta, TextReset
from support.codecs import Salting
from support.messages import Ask, one_action
from support.model_server import USAGE, Raw, delta, sse
from support.waiting import history_of

HEADERS = {"Content-Type": "text/event-stream"}


class Slowly:
    """A reply whose next piece comes only once `go()` is called. Without `ends`, the stream breaks off."""

    def __init__(self, *pieces, ends=True):
        self._turn = threading.Semaphore(1)
        self.reply = Raw(self._body(pieces, ends), headers=HEADERS)

    def go(self):
        self._turn.release()

    def _body(self, pieces, ends):
        for piece in pieces:
            self._turn.acquire(timeout=60)
            yield sse(delta(content=piece))
        self._turn.acquire(timeout=60)
        yield sse(delta("stop"), {"choices": [], "usage": USAGE}) * ends


def chatting(name):
    return one_action(lambda ctx: ctx.llm.chat("Go"), name)


async def next_of(stream, *kinds):
    async for event in stream:
        if isinstance(event, kinds):
            return event
    raise AssertionError("the stream has ended")


@pytest.mark.parametrize("codec", [None, Salting()], ids=["plain", "codec"])
async def test_text_comes_while_it_is_written_and_any_stream_can_go_on_from_an_offset(serving, model, queue, codec):
    long = "é😀 " * 40_000
    model.say((slow := Slowly("<thi", "nk>hm</think>Hel", long, "lo")).reply)
    async with serving(agent := chatting(queue), codec=codec) as client:
        run = await client.start(agent, Ask())
        stream = run.events(text=True)
        slow.go()
        first = await next_of(stream, TextDelta)
        assert (first.offset, first.text) == (0, "Hel")
        offset, events_before = stream.offset, len(await history_of(client, run))
        await stream.aclose()
        slow.go()
        stream = client.get_run(run.id).events(text=True, offset=offset)
        second = await anext(stream)
        assert (second.offset, second.text, second.ref) == (3, long, first.ref)
        assert len(await history_of(client, run)) == events_before
        slow.go(), slow.go()
        rest = [event async for event in stream]
        assert [event.type for event in rest] == ["text_delta", "model_called", "action_completed", "run_ended"]
        assert rest[1].text == "Hel" + long + rest[0].text
        late = [event async for event in run.events(text=True, offset=offset)]
        assert late[0].text == long + "lo" and late[1:] == rest[1:]


async def test_call_that_starts_again_resets_its_text_also_for_a_reader_that_was_away(serving, model, queue):
    broken, whole = Slowly("Draft", ends=False), Slowly("Final answer")
    model.say(broken.reply, whole.reply)
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())
        stream = run.events(text=True)
        assert (await next_of(stream, TextDelta)).text == "Draft"
        offset = stream.offset
        broken.go()
        assert isinstance(await anext(stream), TextReset) and (await anext(stream)).text == "Final answer"
        whole.go()
        assert isinstance(await anext(stream), ModelCalled)
        await stream.aclose()
        late = [event async for event in run.events(text=True, offset=offset)]
    assert [event.type for event in late[:3]] == ["text_reset", "text_delta", "model_called"]


async def test_without_text_the_events_are_those_of_history_and_an_offset_skips_some(serving, model, queue):
    model.say("Hi")
    async with serving(agent := chatting(queue)) as client:
        run = await client.start(agent, Ask())
        plain, stream = [event async for event in run.events()], run.events()
        await anext(stream), await anext(stream)
        assert [event async for event in run.events(offset=stream.offset)] == plain[2:]
        await stream.aclose()
        assert [event async for event in run.events(text=True) if not isinstance(event, TextDelta)] == plain
        with pytest.raises(GoalwardError, match="offset= takes"):
            run.events(offset="12")
