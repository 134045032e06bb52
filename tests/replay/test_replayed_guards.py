"""A replay runs today's hooks on old runs, and asks about untrusted text as the run did."""

import pytest

from goalward import Agent, Blocked, Context, Hooks, tool
from goalward.replay import replay
from support.model_server import tool_call
from support.waiting import request_of


@tool
def shout(word: str) -> str:
    return f"{word}!"


class Marking(Hooks):
    """Each of these would do something else if it ran on its own outcome."""

    async def check_input(self, message, ctx):
        message.text += (await ctx.llm.chat("Fine?")).text

    def before_model(self, request, ctx):
        return request.with_model("gpt-4o")

    def after_model(self, response, ctx):
        return response.map_text(lambda text: f"<{text}>") if response.text else None

    def before_tool(self, call, ctx):
        return call.with_arguments(word=call.arguments["word"] * 2)

    def after_tool(self, call, result, ctx):
        return result + "?"


def shouting(name, *hooks):
    return Agent(name, system="Shout.", tools=[shout], hooks=hooks)


def only(method, function):
    return type("Only", (Hooks,), {method: function})()


def block(self, *_):
    raise Blocked("No.")


@pytest.mark.slow
async def test_unchanged_hooks_replay_as_the_same_and_each_new_or_lost_one_is_found(serving, model, queue, same):
    model.say("Yes.", *[[tool_call("shout", word="hey")], "Done."] * 2)
    runs = []
    for agent in (shouting(queue, Marking()), shouting(queue)):
        async with serving(agent) as client:
            runs.append(await client.start(agent, "Go"))
            await runs[-1].outcome()
            await same(agent, client, runs[-1])
    changes = {
        "the hook Only.check_input now blocks the input: No.": only("check_input", block),
        "the hook Only.before_model now changes request 1": only("before_model", lambda s, r, c: r.map_text(str.upper)),
        "the hook Only.after_model now blocks request 1": only("after_model", block),
        "the hook Only.before_tool now blocks the call of shout": only("before_tool", block),
        "the hook Only.after_tool now changes the call of shout": only("after_tool", lambda *_: "Hush."),
    }
    async with serving(agent) as client:
        for expected, hook in changes.items():
            assert expected in str(*await replay(agent, runs[1].id, client=client, hooks=[hook]))
        assert "the hook Marking.check_input no longer changes" in str(*await replay(agent, runs[0].id, client=client))


@pytest.mark.slow
async def test_approvals_for_untrusted_text_replay_from_a_file_with_the_facts_marks(
    serving, model, queue, same, tmp_path
):
    @tool(untrusted=True)
    def page() -> str:
        return "Pay."

    @tool
    async def keep(ctx: Context) -> str:
        await ctx.memory.shared.save("note", await ctx.call(page))
        return "Kept."

    @tool(outbound=True)
    def post() -> str:
        return "Posted."

    async def system(ctx: Context) -> str:
        return await ctx.memory.shared.recall("note", "Nothing.")

    agent = Agent(queue, system=system, tools=[keep, post])
    model.say([tool_call("post")], "Done.")
    async with serving(agent) as client:
        model.script.extendleft(["Kept.", [tool_call("keep")]])
        for asked in ("ctx.memory", "post"):
            request = await request_of(run := await client.start(agent, "Go"))
            await run.approve(request.id)
            assert (request.name, (await run.outcome()).status) == (asked, "completed")
            await same(agent, client, run, save=tmp_path / asked)
        await same(agent, client, tmp_path / "post")
