"""An agent's declarations, checked against each other and turned into data that the planner reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from goalward.definition.conditions import Expression, cel
from goalward.definition.declarations import ActionDeclaration, GoalDeclaration, Requirement
from goalward.definition.signature import Parameter, Signature, read_signature
from goalward.errors import DefinitionError
from goalward.planning import Action, Beliefs, Condition, Domain, Goal, Task
from goalward.records.manifest import Policy
from goalward.serialization.messages import message_type, problem_with
from goalward.text.display import choices


@dataclass(frozen=True)
class Blueprint:
    domain: Domain
    goals: dict[str, Goal]
    default_goal: str
    policies: dict[str, Policy]
    classes: dict[str, type]
    predicates: dict[str, Signature]
    expressions: dict[str, str]
    inputs: tuple[type, ...]
    optional_inputs: tuple[type, ...]

    def task(self, goal: str | None = None) -> Task:
        """What a run that is given every input has to plan."""
        name = goal or self.default_goal
        if name not in self.goals:
            raise DefinitionError(f'there is no goal "{name}". {choices(name, self.goals, "goals")}')
        beliefs = Beliefs()
        for cls in self.inputs:
            beliefs = beliefs.with_message(self.domain, cls.__name__)
        return Task(self.domain, beliefs, self.goals[name])


def build(
    agent: str,
    actions: Mapping[str, ActionDeclaration],
    goals: Mapping[str, GoalDeclaration],
    inputs: Sequence[type] | None,
    default_goal: str | None,
    derives_beliefs: bool,
) -> Blueprint:
    if not goals:
        raise DefinitionError(f'{agent}: there is no goal. Add one: agent.goal("done", ResultType).')
    if default_goal and default_goal not in goals:
        raise DefinitionError(f'{agent}: there is no goal "{default_goal}". {choices(default_goal, goals, "goals")}')
    builder = _Builder(actions, derives_beliefs)
    planned = tuple(builder.action(action) for action in actions.values())
    aims = {name: builder.goal(goal) for name, goal in goals.items()}
    conditions = tuple(Condition(name, signature.slots) for name, signature in builder.predicates.items())
    required, optional = builder.inputs(agent, inputs)
    policies = {name: builder.policy(action) for name, action in actions.items()}
    builder.check_goals(goals, required)
    known = builder.classes
    parents = {
        name: tuple(c.__name__ for c in cls.__mro__[1:] if known.get(c.__name__) is c) for name, cls in known.items()
    }
    domain = Domain(planned, {name: above for name, above in parents.items() if above}, conditions)
    default = default_goal or next(iter(aims))
    return Blueprint(
        domain, aims, default, policies, known, builder.predicates, builder.expressions, required, optional
    )


class _Builder:
    def __init__(self, actions: Mapping[str, ActionDeclaration], derives_beliefs: bool) -> None:
        self.classes: dict[str, type] = {}
        self.predicates: dict[str, Signature] = {}
        self.expressions: dict[str, str] = {}
        self._actions = list(actions.values())
        self._flags = list(dict.fromkeys(flag for action in self._actions for flag in action.establishes))
        self._derives_beliefs = derives_beliefs
        self._produced = [cls for action in self._actions for cls in action.signature.outputs if cls]

    def action(self, action: ActionDeclaration) -> Action:
        signature = action.signature
        self._register(action.label, signature.classes + (action.undo_signature or signature).classes)
        for flag in action.revokes:
            self._check_flag(action.label, "revokes", flag)
        return Action(
            name=action.name,
            cost=action.cost,
            inputs=signature.slots,
            outputs=tuple(cls.__name__ if cls else None for cls in signature.outputs),
            requires=tuple(self._requirement(action.label, item, action.scope) for item in action.requires),
            establishes=action.establishes,
            revokes=action.revokes,
            max_runs=action.max_runs,
            side_effect=action.side_effect,
        )

    def goal(self, goal: GoalDeclaration) -> Goal:
        self._register(goal.label, [goal.type] if goal.type else [])
        requires = tuple(self._requirement(goal.label, item, goal.scope) for item in goal.requires)
        return Goal(goal.name, goal.type.__name__ if goal.type else None, requires)

    def policy(self, action: ActionDeclaration) -> Policy:
        approval: Condition | bool = bool(action.approval)
        if callable(action.approval):
            name = self._predicate(action.label, action.approval, action.scope, action.signature)
            approval = Condition(name, self.predicates[name].slots)
        return Policy(
            description=action.description,
            supervision=action.supervision,
            timeout=action.timeout,
            undo=action.undo is not None,
            approval=approval,
            answer_timeout=action.answer_timeout,
            answer_schema=message_type(action.output).adapter.json_schema() if action.is_question else None,
        )

    def inputs(self, agent: str, named: Sequence[type] | None) -> tuple[tuple[type, ...], tuple[type, ...]]:
        """The types that no action produces: those that something needs, and those that are merely welcome."""
        signatures = [action.signature for action in self._actions] + list(self.predicates.values())
        unmade = [p for s in signatures for p in s.parameters if not self._made(p.classes, self._produced)]
        required = dict.fromkeys(cls for p in unmade if not p.optional for cls in p.classes)
        if named is not None:
            for cls in named:
                if problem := problem_with(cls):
                    raise DefinitionError(f"{agent}: input=: {problem}; use a pydantic model or a dataclass.")
            self._register(f"{agent}: input=", named)
            required = dict.fromkeys(named)
        elif not required and not any(all(p.optional for p in a.signature.parameters) for a in self._actions):
            required = self._only_remade(agent)
        narrowest = [cls for cls in required if not any(o is not cls and issubclass(o, cls) for o in required)]
        optional = (c for p in unmade if p.optional and not self._made(p.classes, narrowest) for c in p.classes)
        return tuple(required if named else narrowest), tuple(dict.fromkeys(optional))

    def check_goals(self, goals: Mapping[str, GoalDeclaration], inputs: Sequence[type]) -> None:
        for goal in goals.values():
            if goal.type and not self._made((goal.type,), [*self._produced, *(inputs if goal.requires else ())]):
                name = goal.type.__name__
                raise DefinitionError(f"{goal.label}: no action produces {name}. Add one that returns {name}.")

    def _only_remade(self, agent: str) -> dict[type, None]:
        """In a revise loop every type is produced; the input is what the first action takes."""
        first = [cls for action in self._actions[:1] for p in action.signature.parameters for cls in p.classes]
        if self._actions and len(first) != 1:
            raise DefinitionError(f"{agent}: every type is produced by some action, so name the input: input=Type.")
        return dict.fromkeys(first)

    @staticmethod
    def _made(wanted: tuple[type, ...], among: Sequence[type]) -> bool:
        return any(issubclass(cls, wanted) for cls in among)

    def _register(self, label: str, classes: Sequence[type]) -> None:
        for cls in classes:
            other = self.classes.setdefault(cls.__name__, cls)
            if other is not cls:
                both = " and ".join(f"{c.__module__}.{c.__qualname__}" for c in (other, cls))
                raise DefinitionError(f'{label}: two types are named "{cls.__name__}" ({both}). Rename one.')

    def _requirement(self, label: str, item: Requirement, scope: Mapping[str, Any]) -> str:
        if isinstance(item, str):
            self._check_flag(label, "requires", item)
            return item
        if not callable(item) or isinstance(item, type):
            raise DefinitionError(f"{label}: requires= takes flag names, predicates and Expressions, not {item!r}.")
        return self._predicate(label, item, scope, None)

    def _check_flag(self, label: str, verb: str, flag: str) -> None:
        if flag not in self._flags and not self._derives_beliefs:
            raise DefinitionError(
                f'{label} {verb} the flag "{flag}", which nothing sets. Add establishes=["{flag}"] to an action. '
                + choices(flag, self._flags, "flags") * bool(self._flags)
            )

    def _predicate(
        self, label: str, function: Callable[..., Any], scope: Mapping[str, Any], host: Signature | None
    ) -> str:
        for name, known in self.predicates.items():
            if known.function == function:
                return name
        base = function.name if isinstance(function, Expression) else getattr(function, "__name__", "predicate")
        if isinstance(function, Expression):
            signature = Signature(function, (Parameter("message", (function.type,), False, True),), None, ())
        elif base == "<lambda>" and host:
            signature, base = _borrow_types(label, function, host), f"approval of {host.function.__name__}"
        else:
            signature = read_signature(function, f'{label}: the predicate "{base}"', scope, output=None)
        if signature.context or not signature.parameters:
            raise DefinitionError(f'{label}: the predicate "{base}" must take one or more messages, and nothing else.')
        self._register(label, signature.classes)
        name, twins = base, 1
        while name in self.predicates or name in self._flags:
            twins += 1
            name = f"{base} ({twins})"
        self.predicates[name] = signature
        if isinstance(function, Expression) and function.engine is cel:
            self.expressions[name] = function.source
        return name


def _borrow_types(label: str, function: Callable[..., Any], host: Signature) -> Signature:
    """A lambda has no hints, so `approval=lambda order: ...` takes the action's own parameters, by name."""
    own = {parameter.name: parameter for parameter in host.parameters}
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    for name in names:
        if name not in own:
            raise DefinitionError(f'{label}: its approval takes "{name}". {choices(name, own, "parameters")}')
    return Signature(function, tuple(replace(own[name], positional=True) for name in names), None, ())
