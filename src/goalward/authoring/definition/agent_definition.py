"""The base class of `Agent`, on which users declare actions and goals."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeVar, overload

from goalward.authoring.definition import declared_loop, own_planners
from goalward.authoring.definition.as_tool import AgentAsTool
from goalward.authoring.definition.blueprint import Blueprint, build
from goalward.authoring.definition.declarations import (
    ActionDeclaration,
    GoalDeclaration,
    Requirement,
    listed,
    made_from,
    seconds,
)
from goalward.authoring.definition.declared_loop import AgentReply, DeclaredLoop, System, UserMessage
from goalward.authoring.definition.hook_lists import BaseHooks, read_hooks
from goalward.authoring.definition.notice import arguments_wanted
from goalward.authoring.definition.read_options import merge_options, plain_options
from goalward.authoring.definition.signature import Unresolved, caller_scope
from goalward.authoring.serialization.list_types import as_class
from goalward.authoring.serialization.validation import Invalid
from goalward.core.errors import DefinitionError
from goalward.identity.registry import Registry
from goalward.models.model import ModelChoice, declared_models, models_in
from goalward.planning import Task
from goalward.protocol.chat import name_for_endpoints
from goalward.protocol.supervision import Supervision

F = TypeVar("F", bound=Callable[..., Any])
Planner = Callable[[Task], Any]
"""Takes a `Task`, and returns the names of the actions to take (or a `Plan`), or None if there is no route."""
BeliefDeriver = Callable[[Any], Any]
"""Takes the `Mailbox`, and returns a mapping from flag or condition names to bool that overrides the run's beliefs."""

declared_agents: Registry["AgentDefinition"] = Registry(
    lambda agent: f'Two agents are named "{agent.name}". Give each its own name, such as one with its customer in it.',
    lambda agent: agent._made_from(),
)
"""Every agent created in this process, by name. A worker finds sub-agents here, so users need not list them."""


class AgentDefinition:
    """All that an `Agent` declares. Workers and clients need no more, so they do not import `Agent` itself."""

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        system: System | None = None,
        tools: Iterable[Any] = (),
        input: type | Sequence[type] | None = None,
        output: type | None = None,
        model: ModelChoice | None = None,
        supervision: Supervision | None = None,
        planner: Planner | Mapping[str, Planner | None] | None = None,
        beliefs: BeliefDeriver | Mapping[str, BeliefDeriver | None] | None = None,
        deps: Callable[[], contextlib.AbstractAsyncContextManager[Any]] | None = None,
        hooks: Iterable[BaseHooks] = (),
        untrusted_input: bool = False,
        on_request: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        """Create an agent. Do so at module level, so that every worker finds it.

        With `system` it is complete: its one step is a tool loop. Otherwise declare its actions and a goal next.

        Args:
            name: The agent's name, which is also its Temporal workflow type. Up to 100 letters, digits and "-_. ".
            description: What the agent does, for people who choose one from a list.
            system: The system prompt of a declared agent. A function, which may take `ctx` and be async, is called once
                in each run.
            tools: What a declared agent's model may call: `@tool` functions, `McpServer`s, `Skills`, other agents'
                `as_tool()`, and `handoff(...)`.
            input: The message type, or types, that a run starts with. By default, those that no action produces; for a
                declared agent, text or `{"text": ..., "attachments": [...]}`.
            output: The message class of a declared agent's result. By default it has the reply as `text`.
            model: The model for calls that name none: a name, a `Model`, or a list in which the later ones are
                fallbacks. By default, the worker's `AGENT_MODEL`.
            supervision: What to do when an action fails, unless the action or the run says otherwise. By default,
                `Replan()`.
            planner: A function to use in place of the built-in planner. It takes a `Task` and returns action names, or
                None if there is no route. It runs in an activity, so it need not be deterministic. Pass a mapping
                from names to such functions to let each run choose one with its `planner` option. The first is the
                default, and None stands for the built-in planner.
            beliefs: A function that takes the `Mailbox` and returns a mapping from flag or condition names to bool,
                which overrides what the run believes. It also runs in an activity. As with `planner`, a mapping lets
                each run choose, with its `beliefs` option; None stands for no function.
            deps: A function that returns an async context manager, such as one with `@asynccontextmanager`. Each worker
                enters it once, and actions and tools get its value as `ctx.deps`. Open async clients there: the
                agent's `async def`s run on the same event loop.
            hooks: Instances of `Hooks`. They see the run's input, and every model request and tool call of the run,
                its sub-runs and its hand-offs.
            untrusted_input: True if the input, and any steering, may come from anyone. A side effect that follows from
                it then needs an approval.
            on_request: Called with a `Notice` for each approval or question that opens, in the agent's runs and in
                sub-runs that have none of their own. It may be async, and may take `ctx` next. If it raises, it is
                called again, until it returns or the request closes.
            **options: Defaults for this agent's runs: `goal`, `max_steps`, `max_parallel`, `action_timeout`,
                `max_turns`, `max_tool_calls`, `max_argument_bytes`, `on_large_arguments`, `max_result_bytes`,
                `on_untrusted`, `budget_usd`, `prices`, `patience`, `max_history_tokens`, `tags` and `priority`.

        Raises:
            DefinitionError: The name or an option is not valid, or `planner`, `beliefs` or `deps` has no function.
        """
        if not isinstance(name, str) or not re.fullmatch(r"[^\W_][\w.\- ]{0,99}", name):
            raise DefinitionError(
                f'Agent name {name!r} must be up to 100 letters, digits and "-_. ", like "star-news".'
            )
        for option, function in (("deps", deps), ("on_request", on_request)):
            if function is not None and not callable(function):
                raise DefinitionError(f"{name}: {option}= takes a function, not {type(function).__name__}.")
        if on_request and arguments_wanted(on_request) not in (1, 2):
            raise DefinitionError(f"{name}: the function in on_request= must take the notice, and may take ctx.")
        own_planners.check_declared(name, "planner", planner)
        own_planners.check_declared(name, "beliefs", beliefs)
        self.name: str = name
        self.description = description
        self.input = None if input is None else tuple(map(as_class, listed(input)))
        self.planner = planner
        self.beliefs = beliefs
        self.deps = deps
        self.on_request = on_request
        self.hooks = read_hooks(hooks, name)
        self.untrusted_input = bool(untrusted_input)
        self.models = {instance.name: instance for instance in models_in(model)}
        for instance in self.models.values():
            declared_models.add(instance.name, instance, owner=name)
        try:
            self.options = merge_options(None, plain_options({"model": model, "supervision": supervision, **options}))
            if self.options.tenant:
                raise Invalid("a tenant is chosen for each run, as by client.for_tenant(...)")
        except Invalid as error:
            raise DefinitionError(f"{name}: {error}") from None
        self.actions: dict[str, ActionDeclaration] = {}
        self.goals: dict[str, GoalDeclaration] = {}
        self._blueprint: Blueprint | None = None
        self._original: AgentDefinition | None = None
        """If this is the test kit's copy of an agent, with failures injected, the agent that it was copied from."""
        self.loop: DeclaredLoop | None = None
        """Set if it is a declared agent."""
        self._declare_loop(system, listed(tools), output)
        declared_agents.add(name, self)

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    @overload
    def action(self, function: F, /) -> F: ...

    @overload
    def action(
        self,
        /,
        *,
        cost: float = 1,
        requires: Iterable[Requirement] = (),
        establishes: Iterable[str] = (),
        revokes: Iterable[str] = (),
        supervision: Supervision | None = None,
        timeout: float | timedelta | None = None,
        max_runs: int = 1,
        side_effect: bool = False,
        idempotent: bool | None = None,
        undo: Callable[..., Any] | None = None,
        approval: bool | Callable[..., Any] = False,
        approval_timeout: float | timedelta | None = None,
        name: str | None = None,
        inputs: Sequence[Any] | None = None,
        output: Any = ...,
        each: Any = None,
        at_once: int | None = None,
        tolerate: int = 0,
        on_denial: Literal["end_run", "skip"] = "end_run",
        untrusted: bool = False,
        outbound: bool = False,
        safe_if: Iterable[Callable[..., Any]] = (),
    ) -> Callable[[F], F]: ...

    def action(
        self,
        function: F | None = None,
        /,
        *,
        cost: float = 1,
        requires: Iterable[Requirement] = (),
        establishes: Iterable[str] = (),
        revokes: Iterable[str] = (),
        supervision: Supervision | None = None,
        timeout: float | timedelta | None = None,
        max_runs: int = 1,
        side_effect: bool = False,
        idempotent: bool | None = None,
        undo: Callable[..., Any] | None = None,
        approval: bool | Callable[..., Any] = False,
        approval_timeout: float | timedelta | None = None,
        name: str | None = None,
        inputs: Sequence[Any] | None = None,
        output: Any = ...,
        each: Any = None,
        at_once: int | None = None,
        tolerate: int = 0,
        on_denial: Literal["end_run", "skip"] = "end_run",
        untrusted: bool = False,
        outbound: bool = False,
        safe_if: Iterable[Callable[..., Any]] = (),
    ) -> F | Callable[[F], F]:
        """Declare a function as an action. Use it as `@agent.action` or `@agent.action(...)`.

        The parameters' type hints say which messages the action needs, and the return hint says what it produces. `-> A
        | B` is a branch, `-> None` posts nothing, and a parameter typed `X | None` is optional. A parameter typed
        `Context` gets the context.

        Args:
            function: The `def` or `async def`, when the decorator is used without parentheses.
            cost: What the planner counts for this action, in any unit. It must be finite, and 0 or more.
            requires: Flag names, predicates and `Expression`s that must all hold before the action runs.
            establishes: The flags to set when the action succeeds.
            revokes: The flags to clear when the action succeeds.
            supervision: What to do when the action fails: `Replan()`, `Retry(...)`, `Fail()` or `Escalate()`. By
                default, the run's.
            timeout: Seconds for one attempt, including the calls that it makes. By default, the run's `action_timeout`.
            max_runs: How often the action may run on the same messages, whether it succeeds or fails.
            side_effect: True if the action must not happen twice. After any error but `NotApplied` its outcome is
                unknown, which fails the run unless another attempt succeeds.
            idempotent: Whether a side effect that may have begun starts again, as after an error, a crash or a wait. By
                default it does only if the function has read `ctx.idempotency_key`, to pass to the outside system. True
                says that a repeat of it or of its undo is harmless, as when all its effects go through tools. False
                says that it never is.
            undo: A function that reverses the side effect when the run fails, is stuck or is cancelled, or reaches
                its goal by another route. It may take any of the action's inputs, its output, and `ctx`.
                Needs `side_effect=True`.
            approval: True to wait for a person's approval first, or a predicate of messages that says when to. A lambda
                takes the action's own parameters, by name. It may also take `ctx`. A denial ends the run.
            approval_timeout: Seconds to wait for the approval before the run fails. By default, there is no limit.
            name: The action's name in plans and traces. By default, the function's.
            inputs: The message types to use in place of the parameters' hints, for actions built in a loop.
            output: The type to use in place of the return hint.
            each: A class that one parameter takes. The step then needs a `list` of it, runs the function on each item,
                and gives the list of the results, in order. Each item has its own attempts, key, approval and undo.
            at_once: With `each`, how many items run at the same time. By default, 8.
            tolerate: With `each`, how many items may fail and be left out. One more fails the step.
            on_denial: With `each`, "skip" leaves a denied item out, and lets the others stand.
            untrusted: True if the action reads text that may come from anyone, such as mail or web pages. Its calls
                and its output are then marked as untrusted.
            outbound: True if it is no side effect, but sends its inputs where others can read them. Like a side effect,
                it then needs an approval if they are untrusted.
            safe_if: Predicates of the action's inputs. If all hold, untrusted inputs call for no approval. A lambda
                takes the action's own parameters, by name.

        Returns:
            The function unchanged, so that a test can call it; or, without `function`, a decorator that returns it.

        Raises:
            DefinitionError: An option or a type hint cannot work, or another action has this name.
        """
        declare = self._declarer(
            name,
            caller_scope(),
            cost=cost,
            requires=listed(requires),
            establishes=listed(establishes),
            revokes=listed(revokes),
            supervision=supervision,
            timeout=seconds(timeout),
            max_runs=max_runs,
            side_effect=side_effect,
            idempotent=idempotent,
            undo=undo,
            approval=approval or False,
            answer_timeout=seconds(approval_timeout),
            inputs=None if inputs is None else listed(inputs),
            output=output,
            each=as_class(each),
            at_once=at_once,
            tolerate=tolerate,
            on_denial=on_denial,
            untrusted=untrusted,
            outbound=outbound,
            safe_if=listed(safe_if),
        )
        return declare if function is None else declare(function)

    def question(
        self,
        answer: type,
        *,
        cost: float = 1,
        requires: Iterable[Requirement] = (),
        timeout: float | timedelta | None = None,
        name: str | None = None,
        otherwise: type | None = None,
    ) -> Callable[[F], F]:
        """Declare an action that a person completes. Use it as `@agent.question(Answer)`.

        The decorated function takes messages, as any action does, and returns the text of the question. The run then
        waits for an answer. A denial ends the run, and so does a time-out unless there is an `otherwise`.

        Args:
            answer: The message class that the answer is validated as. It is the action's output.
            cost: What the planner counts for asking, in the same unit as for other actions.
            requires: Flag names, predicates and `Expression`s that must all hold before the question is asked.
            timeout: Seconds to wait for the answer. By default, there is no limit.
            name: The action's name in plans and traces. By default, the function's.
            otherwise: A message class that needs no arguments. A time-out posts one, and the planner routes on it.

        Returns:
            A decorator that returns the function unchanged.

        Raises:
            DefinitionError: An option or a type hint cannot work, or another action has this name.
        """
        if inspect.isfunction(answer):
            raise DefinitionError(f"{self.name}: say what type the answer has: @agent.question(Answer).")
        fields = {"cost": cost, "requires": listed(requires), "answer_timeout": seconds(timeout)}
        return self._declarer(
            name, caller_scope(), **fields, output=as_class(answer), is_question=True, otherwise=otherwise
        )

    def wait(
        self,
        message: type,
        *,
        cost: float = 1,
        requires: Iterable[Requirement] = (),
        timeout: float | timedelta | None = None,
        otherwise: type | None = None,
        name: str | None = None,
        untrusted: bool = False,
    ) -> Callable[[F], F]:
        """Declare a step that the outside world completes, with `run.send`. Use it as `@agent.wait(Payment)`.

        The decorated function takes messages, as any action does, and returns a text that says what the run waits for.
        The wait holds no worker. A message that came earlier ends it at once.

        Args:
            message: The class of the message that ends the wait. It is the step's output.
            cost: What the planner counts for waiting, in the same unit as for other actions.
            requires: Flag names, predicates and `Expression`s that must all hold before the wait begins.
            timeout: Seconds to wait. By default, there is no limit.
            otherwise: A message class that needs no arguments. A time-out posts one, and the planner routes on it.
                Without it, a time-out fails the step.
            name: The step's name in plans and traces. By default, the function's.
            untrusted: True if the message's text may come from anyone.

        Returns:
            A decorator that returns the function unchanged.

        Raises:
            DefinitionError: An option or a type hint cannot work, or another action has this name.
        """
        if inspect.isfunction(message):
            raise DefinitionError(f"{self.name}: say which message ends the wait: @agent.wait(Payment).")
        fields = {"cost": cost, "requires": listed(requires), "answer_timeout": seconds(timeout), "is_wait": True}
        fields |= {"untrusted": untrusted}
        return self._declarer(
            name, caller_scope(), **fields, output=as_class(message), is_question=True, otherwise=otherwise
        )

    def goal(
        self, name: str, type: type | None = None, *, requires: Iterable[Requirement] = (), description: str = ""
    ) -> None:
        """Declare a goal, which is reached when a message of `type` exists and all of `requires` hold.

        Args:
            name: The name by which the `goal` option chooses it. Without that option, a run takes the first goal.
            type: The message class that must exist. That message is the run's result. It may be left out if `requires`
                is given.
            requires: Flag names, predicates and `Expression`s that must hold.
            description: What the goal is for. People see it beside the goal's name in plans, traces and the cockpit.

        Raises:
            DefinitionError: The name is taken, `type` cannot be a message, or there is neither `type` nor `requires`.
        """
        goal = GoalDeclaration(self.name, name, as_class(type), listed(requires), caller_scope(), description)
        if name in self.goals and not goal.origin.replaces(self.goals[name].origin):
            raise DefinitionError(f'{self.name}: two goals are named "{name}". Rename one.')
        self.goals[name] = goal
        self._blueprint = None

    def blueprint(self) -> Blueprint:
        """Return the whole definition, checked and in the planner's terms. It is cached until the next declaration.

        Raises:
            DefinitionError: The actions and goals cannot work together.
        """
        if self._blueprint is None:
            derives = self.beliefs is not None
            self._blueprint = build(self.name, self.actions, self.goals, self.input, self.options.goal, derives)
        return self._blueprint

    def as_tool(self, *, name: str | None = None, description: str | None = None, **options: Any) -> AgentAsTool:
        """Return this agent as a tool, for `tools=`. The model writes its input, and gets its goal's message.

        Each call is a sub-run, as with `ctx.run`. Equal calls in one action run once and share the result.

        Args:
            name: The name that the model sees. By default the agent's, with "_" for what endpoints would refuse.
            description: What the model is told about it. By default, the agent's.
            **options: Run options for each sub-run, such as `goal` or `budget_usd`.

        Raises:
            DefinitionError: The name or an option is not valid.
        """
        name = name or name_for_endpoints(self.name)
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise DefinitionError(f"{self.name}: a tool's name is up to 64 ASCII letters, digits, _ and -.")
        try:
            merge_options(None, plain_options(options))
        except Invalid as error:
            raise DefinitionError(f"{self.name}: as_tool: {error}") from None
        about = self.description if description is None else description
        return AgentAsTool(
            self.name, name, about, options, self.blueprint, lambda: declared_agents.identify(self.name, self)
        )

    def _declare_loop(self, system: System | None, tools: tuple[Any, ...], output: type | None) -> None:
        """Give an agent that has `system=` its one step and its goal."""
        if system is None:
            if tools or output:
                raise DefinitionError(f"{self.name}: tools= and output= are for a declared agent; add system=.")
            return
        if not (isinstance(system, str) or callable(system)):
            raise DefinitionError(f"{self.name}: system= takes text or a function, not {type(system).__name__}.")
        if self.input is not None and len(self.input) != 1:
            raise DefinitionError(f"{self.name}: with system=, input= takes one class.")
        self.input, output = self.input or (UserMessage,), as_class(output or AgentReply)
        if issubclass(self.input[0], output):
            raise DefinitionError(f"{self.name}: output= needs another class than input=.")
        self.action(name=declared_loop.STEP, inputs=self.input, output=output)(declared_loop.answer)
        self.goal(declared_loop.GOAL, output)
        self.loop = DeclaredLoop(system, tools, output)

    def _made_from(self) -> object:
        """Return all that decides how the agent behaves."""
        declared = (*map(made_from, self.actions.values()), *map(made_from, self.goals.values()))
        models = tuple(model._made_from() for model in self.models.values())
        own = tuple(tuple(own_planners.by_name(one).items()) for one in (self.planner, self.beliefs))
        loop = self.loop and (self.loop.system, self.loop.tools)
        guards = (*self.hooks.values(), self.untrusted_input, self.on_request)
        return (declared, guards, loop, models, self.input, own, self.deps, self.options.model_dump_json())

    def _declarer(self, name: str | None, scope: Mapping[str, Any], **fields: Any) -> Callable[[F], F]:
        """Return a decorator that adds its function to this agent as an action with these `fields`."""

        if self.loop:
            raise DefinitionError(f"{self.name}: an agent with system= has no actions. Make this a @tool instead.")

        def declare(function: F) -> F:
            action = ActionDeclaration(self.name, name or getattr(function, "__name__", ""), function, scope, **fields)
            if action.name in self.actions and not action.origin.replaces(self.actions[action.name].origin):
                raise DefinitionError(f'{self.name}: two actions are named "{action.name}". Rename one, or pass name=.')
            # Read the hints now, so that a mistake is reported at its own line. A hint that names a class further
            # down the file cannot be resolved yet, and is read when the blueprint is built.
            with contextlib.suppress(Unresolved):
                action.step_signature  # noqa: B018
            self.actions[action.name] = action
            self._blueprint = None
            return function

        return declare
