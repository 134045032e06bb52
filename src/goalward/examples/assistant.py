"""An assistant with four tools and a memory. Demo mode swaps the model and nothing else."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from goalward import Agent, Context, Fail, ToolError, tool
from goalward.examples.calculator import evaluate
from goalward.examples.demo_rules import DemoRules

DEMO = DemoRules()
SYSTEM = (
    "You are a careful assistant. Use the tools for arithmetic, for saving and recalling facts, and for the time. "
    "If a tool reports an error, explain it and save nothing that depends on it."
)


class Task(BaseModel):
    task: str = Field(min_length=1, max_length=4000, examples=["Calculate 17 × 23 and save it as launch score"])
    mode: Literal["demo", "live"] = "demo"


class Answer(BaseModel):
    text: str
    mode: Literal["demo", "live"]


@tool
def calculate(expression: str) -> str:
    """Work out arithmetic with + - * / ** % and brackets.

    Args:
        expression: For example "17 * 23".
    """
    return evaluate(expression)


@tool
async def remember(name: str, value: str | float, ctx: Context) -> str:
    """Save a fact for later tasks."""
    await ctx.memory.save(_key(name), value if isinstance(value, str) else f"{value:.15g}")
    return f"Saved {_key(name)}."


@tool
async def recall(name: str, ctx: Context) -> str:
    """Look up a fact that was saved earlier."""
    value = await ctx.memory.recall(_key(name))
    if value is None:
        saved = ", ".join(list(await ctx.memory.all())[:20]) or "nothing yet"
        raise ToolError(f'nothing is saved as "{_key(name)}" (saved: {saved})')
    return str(value)


@tool
def current_time() -> str:
    """The date and time now."""
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _key(name: str) -> str:
    """Normalise a fact's name, so that "Launch_Score" and "launch score" are the same fact."""
    return " ".join(name.replace("_", " ").casefold().split())


agent = Agent(
    "assistant",
    description="Calculates, remembers, recalls and tells the time.",
    supervision=Fail(),
    max_turns=6,
    max_tool_calls=12,
    max_argument_bytes=8 * 1024,
    on_large_arguments="end_loop",
)


@agent.action
async def answer_task(task: Task, ctx: Context) -> Answer:
    """Work on the task with the tools."""
    tools = [calculate, remember, recall, current_time]
    reply = await ctx.llm.chat(task.task, system=SYSTEM, tools=tools, model=DEMO if task.mode == "demo" else None)
    return Answer(text=reply.text, mode=task.mode)


agent.goal("answered", Answer)
