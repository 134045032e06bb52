"""The agent behind `Client.ask`: a model chooses an agent and a goal, fills in the input, and that agent runs."""

import json
import weakref
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model
from pydantic_core import to_jsonable_python

from goalward.authoring.context.context import Context
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.check_start import check_start
from goalward.authoring.definition.read_input import input_schema
from goalward.authoring.serialization.list_types import as_hint, class_of
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.validation import Invalid
from goalward.core.errors import GoalwardError
from goalward.protocol.asking import CHOOSER, Delegated, Wish
from goalward.protocol.supervision import Fail

served_agents: weakref.WeakValueDictionary[str, AgentDefinition] = weakref.WeakValueDictionary()
"""Those of this process's workers. An agent that is only declared must not be started from outside in this way."""

_CHOOSE = """Choose the one of these options that does what the user asks for. If none does, choose "none", and do not \
stretch one to fit. Give your reason in one sentence.

"""
_FILL = """Fill in the input of this agent from the user's words: {about}
Invent no value. If the words lack something that is required, leave the input null, and say what is missing."""

chooser = AgentDefinition(CHOOSER, description="Chooses an agent for a request.", supervision=Fail())


class Chosen(BaseModel):
    agent: str | None
    goal: str | None = None
    reason: str
    input: Any = None


def _served(name: str) -> AgentDefinition:
    if (agent := served_agents.get(name)) is None:
        raise GoalwardError(f'this worker does not serve the agent "{name}"')
    return agent


@chooser.action
async def choose(wish: Wish, ctx: Context) -> Chosen:
    """Choose an agent and a goal by their descriptions, and fill in the input."""
    options = {
        f"{agent.name}: {goal.name}": (agent, goal)
        for agent in map(_served, wish.agents)
        for goal in agent.blueprint().goals.values()
    }
    about = {
        key: " ".join(filter(None, [agent.description, goal.description])) for key, (agent, goal) in options.items()
    }
    names: Any = Literal[(*options, "none")]
    shape = create_model("Choice", reason=(str, ...), option=(names, ...))
    choice: Any = await ctx.llm.create(
        shape, wish.text, system=_CHOOSE + json.dumps(about, indent=1, ensure_ascii=False)
    )
    if choice.option == "none":
        return Chosen(agent=None, reason=choice.reason)
    agent, goal = options[choice.option]
    input, missing = await _input_for(agent, wish.text, f"{choice.option}. {about[choice.option]}", ctx)
    if missing:
        return Chosen(agent=None, reason=f"{agent.name} would fit, but something is missing: {missing}")
    return Chosen(agent=agent.name, goal=goal.name, reason=choice.reason, input=input)


async def _input_for(agent: AgentDefinition, text: str, about: str, ctx: Context) -> tuple[Any, str | None]:
    """Return the agent's input as JSON data, or else what the text lacks."""
    required = agent.blueprint().inputs
    if not required:
        return None, None
    if agent.loop and input_schema(agent.blueprint()).get("required") == ["text"]:
        return {"text": text}, None
    fields: dict[str, Any] = {cls.__name__: (as_hint(cls), ...) for cls in required}
    hint: Any = as_hint(required[0]) if len(required) == 1 else create_model("Input", **fields)
    shape = create_model("Filled", input=(hint | None, ...), missing=(str | None, Field(None)))

    def fits(filled: Any) -> None:
        try:
            if filled.input is not None:
                check_start(agent, to_jsonable_python(filled.input), None)
        except Invalid as error:
            raise ValueError(str(error)) from None

    filled: Any = await ctx.llm.create(shape, text, system=_FILL.format(about=about), check=fits)
    return to_jsonable_python(filled.input), (filled.missing or "its input") if filled.input is None else None


@chooser.action
async def delegate(chosen: Chosen, ctx: Context) -> Delegated:
    """Run the chosen agent, if there is one."""
    result = await ctx.run(_served(chosen.agent), chosen.input, goal=chosen.goal) if chosen.agent else None
    data = None if result is None else message_type(class_of(result)).encode(result).data
    return Delegated(agent=chosen.agent, goal=chosen.goal, reason=chosen.reason, result=data)


chooser.goal("answered", Delegated)
