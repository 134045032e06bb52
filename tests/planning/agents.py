"""Real agents, made from the planner's own cases."""

import functools
import operator
from random import Random

from pydantic import BaseModel, create_model

from goalward import Agent

from .cases import action, task


def agent_of(case, name="case", approvals=(), **options):
    """Every action returns its first branch, and every predicate is true."""
    domain = case.domain

    @functools.cache
    def cls(name):
        above = domain.parents.get(name)
        return create_model(name, __base__=cls(above[0]) if above else BaseModel, sound=(bool, True))

    def union(names):
        return functools.reduce(operator.or_, [cls(name) if name else type(None) for name in names])

    def hint(slot):
        return union([*slot.types, None] if slot.optional else slot.types)

    @functools.cache
    def requirement(name):
        if name not in domain.condition:
            return name

        def predicate(message):
            return message.sound

        (slot,) = domain.condition[name].inputs
        predicate.__name__, predicate.__annotations__ = name, {"message": hint(slot), "return": bool}
        return predicate

    def body(output):
        async def act(*messages):
            return cls(output)() if output else None

        return act

    agent = Agent(name, input=[cls(message.type) for message in case.beliefs.live], **options)
    for declared in domain.actions:
        agent.action(
            name=declared.name,
            cost=declared.cost,
            inputs=[hint(slot) for slot in declared.inputs],
            output=None if declared.outputs == (None,) else union(declared.outputs),
            requires=map(requirement, declared.requires),
            establishes=declared.establishes,
            revokes=declared.revokes,
            max_runs=declared.max_runs,
            side_effect=declared.side_effect,
            approval=dict(approvals).get(declared.name, False),
        )(body(declared.outputs[0]))
    agent.goal(case.goal.name, case.goal.type and cls(case.goal.type), requires=map(requirement, case.goal.requires))
    return agent


def cover(actions=70, flags=24):
    """A short plan that is hard to find: each action sets a few of the flags that the last step needs."""
    random = Random(1)
    names = [f"f{n}" for n in range(flags)]
    parts = [
        action(f"part{n}", "In -> None", random.randint(10, 14), establishes=" ".join(random.sample(names, 7)))
        for n in range(actions)
    ]
    return task([*parts, action("finish", "In -> Done", requires=" ".join(names))], "Done")
