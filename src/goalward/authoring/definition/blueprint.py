"""An agent's declarations, checked against each other and turned into data that the planner reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from goalward.authoring.definition.callables import name_of
from goalward.authoring.definition.declarations import ActionDeclaration, GoalDeclaration, Requirement
from goalward.authoring.definition.declared_loop import AgentReply, answer
from goalward.authoring.definition.expressions import Expression, cel
from goalward.authoring.definition.signature import Parameter, Signature, read_signature
from goalward.authoring.serialization.form_schema import FormSchema
from goalward.authoring.serialization.list_types import item_of, list_of
from goalward.authoring.serialization.message_types import message_type, problem_with
from goalward.core.errors import DefinitionError
from goalward.core.text.display import choices
from goalward.core.text.unicode import clean
from goalward.identity.origins import defined_twice, is_redefinition
from goalward.planning import Action, Beliefs, Condition, Domain, Goal, Task
from goalward.protocol.manifest import Each, Policy

_ITEMS_AT_ONCE = 8


@dataclass(frozen=True)
class Blueprint:
    """An agent's checked definition. The planner knows types and conditions by name; this maps names back to code."""

    domain: Domain
    goals: dict[str, Goal]
    default_goal: str
    policies: dict[str, Policy]
    """How each action is run (supervision, time-outs, approval, undo), by action name."""
    classes: dict[str, type]
    """Every message class that the definition names, by class name."""
    predicates: dict[str, Signature]
    """The function behind each condition, by condition name. Expressions and approval predicates are included."""
    expressions: dict[str, str]
    """The source of each condition that is written in CEL, by condition name."""
    inputs: tuple[type, ...]
    optional_inputs: tuple[type, ...]

    def task(self, goal: str | None = None) -> Task:
        """Return the planning task of a new run that has every required input, for `goal` or the default goal."""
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
    """Check an agent's declarations against each other, and return its blueprint.

    Args:
        agent: The agent's name, for error messages.
        actions: Its actions, by name.
        goals: Its goals, by name.
        inputs: The types given as `Agent(input=...)`, or None to infer them.
        default_goal: The goal of a run that names none, or None for the first.
        derives_beliefs: Whether the agent has a `beliefs=` function, which may set flags that no action sets.

    Raises:
        DefinitionError: The declarations cannot work together.
    """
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
        domain,
        goals=aims,
        default_goal=default,
        policies=policies,
        classes=known,
        predicates=builder.predicates,
        expressions=builder.expressions,
        inputs=required,
        optional_inputs=optional,
    )


class _Builder:
    """Converts declarations one by one, and collects the classes, predicates and expressions that they name."""

    def __init__(self, actions: Mapping[str, ActionDeclaration], derives_beliefs: bool) -> None:
        self.classes: dict[str, type] = {}
        self.predicates: dict[str, Signature] = {}
        self.expressions: dict[str, str] = {}
        self._actions = list(actions.values())
        self._flags = list(dict.fromkeys(flag for action in self._actions for flag in action.establishes))
        self._derives_beliefs = derives_beliefs
        self._produced = [cls for action in self._actions for cls in action.step_signature.outputs if cls]

    def action(self, action: ActionDeclaration) -> Action:
        """Return the action as the planner sees it."""
        signature = action.step_signature
        self._register(action.label, action.signature.classes + signature.classes)
        self._register(action.label, (action.undo_signature or signature).classes)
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
        """Return the goal as the planner sees it."""
        self._register(goal.label, [goal.type] if goal.type else [])
        requires = tuple(self._requirement(goal.label, item, goal.scope) for item in goal.requires)
        return Goal(
            goal.name, goal.type.__name__ if goal.type else None, requires, " ".join(clean(goal.description).split())
        )

    def policy(self, action: ActionDeclaration) -> Policy:
        """Return the rules by which the workflow runs the action."""
        approval: Condition | bool = bool(action.approval)
        if callable(action.approval):
            name = self._predicate(action.label, action.approval, action.scope, action.signature)
            approval = Condition(name, self.predicates[name].slots)
        return Policy(
            description=action.description,
            supervision=action.supervision,
            timeout=action.timeout,
            undo=action.undo is not None,
            idempotent=action.idempotent,
            approval=approval,
            answer_timeout=action.answer_timeout,
            answer_schema=message_type(action.output).adapter.json_schema(schema_generator=FormSchema)
            if action.is_question
            else None,
            awaits=action.output.__name__ if action.is_wait else None,
            otherwise=action.otherwise and action.otherwise.__name__,
            each=_each(action) if action.each else None,
            loop=None if action.function is not answer else "text" if action.output is AgentReply else "typed",
            untrusted=action.untrusted,
            outbound=action.outbound,
            safe_if=tuple(self._safe_if(action, rule) for rule in action.safe_if) or None,
        )

    def _safe_if(self, action: ActionDeclaration, rule: Callable[..., Any]) -> Condition:
        """Register one predicate of `safe_if=`. It must judge the very messages that the action is given."""
        name = self._predicate(action.label, rule, action.scope, action.signature, "safe_if")
        given = [cls for parameter in action.signature.parameters for cls in parameter.classes]
        for parameter in self.predicates[name].parameters:
            if not self._made(parameter.classes, given):
                raise DefinitionError(f'{action.label}: safe_if takes "{parameter.name}", but gets only its inputs.')
        return Condition(name, self.predicates[name].slots)

    def inputs(self, agent: str, named: Sequence[type] | None) -> tuple[tuple[type, ...], tuple[type, ...]]:
        """Return the agent's required input types and its optional ones.

        The required types are `named`, if the user gave any. Otherwise they are those that an action or a predicate
        needs and no action produces; of a class and its subclass only the subclass is kept, since it counts as both.
        The optional types are those of optional parameters that neither an action nor a required input fills.
        """
        about_items = [one for action in self._actions if action.each for one in (action.approval, *action.safe_if)]
        signatures = [action.step_signature for action in self._actions]
        signatures += [one for one in self.predicates.values() if one.function not in about_items]
        unmade = [p for s in signatures for p in s.parameters if not self._made(p.classes, self._produced)]
        required = dict.fromkeys(cls for p in unmade if not p.optional for cls in p.classes)
        if named is not None:
            for cls in named:
                if problem := problem_with(cls):
                    raise DefinitionError(f"{agent}: input=: {problem}.")
            self._register(f"{agent}: input=", named)
            required = dict.fromkeys(named)
        elif not required and not any(all(p.optional for p in a.signature.parameters) for a in self._actions):
            required = self._only_remade(agent)
        narrowest = [cls for cls in required if not any(o is not cls and issubclass(o, cls) for o in required)]
        optional = (c for p in unmade if p.optional and not self._made(p.classes, narrowest) for c in p.classes)
        return tuple(required if named else narrowest), tuple(dict.fromkeys(optional))

    def check_goals(self, goals: Mapping[str, GoalDeclaration], inputs: Sequence[type]) -> None:
        """Raise DefinitionError for a goal whose type no action produces.

        An input may supply the type if the goal also has conditions, since a run then still has work to do.
        """
        for goal in goals.values():
            if goal.type and not self._made((goal.type,), [*self._produced, *(inputs if goal.requires else ())]):
                name = goal.type.__name__
                raise DefinitionError(f"{goal.label}: no action produces {name}. Add one that returns {name}.")

    def _only_remade(self, agent: str) -> dict[type, None]:
        """Return the input of an agent that produces every type it takes, as a loop that revises a draft does.

        That is the one type that its first action takes. If there are several, the user must name the input.
        """
        first = [cls for action in self._actions[:1] for p in action.step_signature.parameters for cls in p.classes]
        if self._actions and len(first) != 1:
            raise DefinitionError(f"{agent}: every type is produced by some action, so name the input: input=Type.")
        return dict.fromkeys(first)

    @staticmethod
    def _made(wanted: tuple[type, ...], among: Sequence[type]) -> bool:
        """Return whether a class in `among` is one of `wanted`, or a subclass of one."""
        return any(issubclass(cls, wanted) for cls in among)

    def _register(self, label: str, classes: Sequence[type]) -> None:
        """Record classes by name. Two may not share a name, because plans and histories know only the name."""
        for cls in classes:
            other = self.classes.setdefault(cls.__name__, cls)
            if is_redefinition(cls, other):
                raise DefinitionError(f"{label}: {defined_twice(cls)}.")
            if other is not cls:
                both = " and ".join(f"{c.__module__}.{c.__qualname__}" for c in (other, cls))
                raise DefinitionError(f'{label}: two types are named "{cls.__name__}" ({both}). Rename one.')
            if item := item_of(cls):
                self._register(label, [item])

    def _requirement(self, label: str, item: Requirement, scope: Mapping[str, Any]) -> str:
        """Check one item of `requires=`, and return the name of its flag or condition."""
        if isinstance(item, str):
            self._check_flag(label, "requires", item)
            return item
        if not callable(item) or isinstance(item, type):
            raise DefinitionError(f"{label}: requires= takes flag names, predicates and Expressions, not {item!r}.")
        return self._predicate(label, item, scope, None)

    def _check_flag(self, label: str, verb: str, flag: str) -> None:
        """Raise DefinitionError if no action sets the flag, unless the agent has a `beliefs=` function that might."""
        if flag not in self._flags and not self._derives_beliefs:
            raise DefinitionError(
                f'{label} {verb} the flag "{flag}", which nothing sets. Add establishes=["{flag}"] to an action. '
                + choices(flag, self._flags, "flags") * bool(self._flags)
            )

    def _predicate(
        self,
        label: str,
        function: Callable[..., Any],
        scope: Mapping[str, Any],
        host: Signature | None,
        option: str = "approval",
    ) -> str:
        """Register a predicate or an expression, once, and return its condition's name, numbered if that is taken.

        For an action's `option`, `host` is that action's signature, from which a lambda gets its parameters' types.
        """
        for name, known in self.predicates.items():
            if known.function == function:
                _check_predicate(known, f'{label}: the predicate "{name}"', option if host else None)
                return name
        base = function.name if isinstance(function, Expression) else getattr(function, "__name__", "predicate")
        if isinstance(function, Expression):
            signature = Signature(function, (Parameter("message", (function.type,), False, True),), None, ())
        elif base == "<lambda>" and host:
            signature, base = (
                _borrow_types(f"{label}: its {option}", function, host),
                f"{option} of {name_of(host.function)}",
            )
        else:
            signature = read_signature(function, f'{label}: the predicate "{base}"', scope, output=None)
        _check_predicate(signature, f'{label}: the predicate "{base}"', option if host else None)
        self._register(label, signature.classes)
        name, twins = base, 1
        while name in self.predicates or name in self._flags:
            twins += 1
            name = f"{base} ({twins})"
        self.predicates[name] = signature
        if isinstance(function, Expression) and function.engine is cel:
            self.expressions[name] = function.source
        return name


def _check_predicate(signature: Signature, label: str, option: str | None) -> None:
    """Raise DefinitionError unless it takes messages. In an action's `option` it may take `ctx`, in approval alone."""
    if (signature.context and not option) or not (signature.parameters or (signature.context and option == "approval")):
        raise DefinitionError(f"{label} must take one or more messages{'' if option else ', and nothing else'}.")


def _each(action: ActionDeclaration) -> Each:
    outputs = action.signature.outputs
    return Each(
        list=list_of(action.each).__name__,
        item=action.each.__name__,
        output=next((cls.__name__ for cls in outputs if cls), None),
        may_skip=None in outputs,
        at_once=action.at_once or _ITEMS_AT_ONCE,
        tolerate=action.tolerate,
        skips_denied=action.on_denial == "skip",
    )


def _borrow_types(label: str, function: Callable[..., Any], host: Signature) -> Signature:
    """Return a signature for `approval=lambda order: ...`, typed like the action's parameters of the same names.

    A lambda cannot have type hints of its own.
    """
    own = {parameter.name: parameter for parameter in host.parameters}
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    context = "ctx" if "ctx" in names and "ctx" not in own else None
    names = tuple(name for name in names if name != context)
    for name in names:
        if name not in own:
            raise DefinitionError(f'{label} takes "{name}". {choices(name, own, "parameters")}')
    parameters = tuple(replace(own[name], positional=not context, has_default=False) for name in names)
    return Signature(function, parameters, context, ())
