"""An agent: typed actions and goals."""

import asyncio
import contextlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from goalward.definition.blueprint import Blueprint, build
from goalward.definition.declarations import ActionDeclaration, GoalDeclaration, Requirement, listed, seconds
from goalward.definition.options import merge_options, plain_options
from goalward.definition.signature import Unresolved, caller_scope
from goalward.errors import DefinitionError, GoalwardError
from goalward.models.model import ModelChoice, models_in
from goalward.planning import Task
from goalward.records.events import Event
from goalward.records.supervision import Supervision
from goalward.serialization.validation import Invalid

if TYPE_CHECKING:
    from goalward.client.outcome import Outcome

F = TypeVar("F", bound=Callable[..., Any])
Planner = Callable[[Task], Any]
"""Returns the names of the actions to take (or a `Plan`), or None if there is no route."""
BeliefDeriver = Callable[[Any], Any]
"""Takes the `Mailbox`, and returns a mapping from flag or condition names to bool that overrides the run's beliefs."""

declared_agents: dict[str, "Agent"] = {}
"""Every agent of this process. A worker runs sub-agents from here, so they need not be listed."""


class Agent:
    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        input: type | Sequence[type] | None = None,
        model: ModelChoice | None = None,
        supervision: Supervision | None = None,
        planner: Planner | None = None,
        beliefs: BeliefDeriver | None = None,
        **options: Any,
    ) -> None:
        """`name` is the Temporal workflow type. `options` are defaults for this agent's runs."""
        if not isinstance(name, str) or not re.fullmatch(r"[^\W_][\w.\- ]{0,99}", name):
            raise DefinitionError(
                f'Agent name {name!r} must be up to 100 letters, digits and "-_. ", like "star-news".'
            )
        for label, hook in (("planner", planner), ("beliefs", beliefs)):
            if hook is not None and not callable(hook):
                raise DefinitionError(f"{name}: {label}= takes a function, not {type(hook).__name__}.")
        self.name = name
        self.description = description
        self.input = None if input is None else listed(input)
        self.planner = planner
        self.beliefs = beliefs
        self.models = {instance.name: instance for instance in models_in(model)}
        try:
            self.options = merge_options(None, plain_options({"model": model, "supervision": supervision, **options}))
        except Invalid as error:
            raise DefinitionError(f"{name}: {error}") from None
        self.actions: dict[str, ActionDeclaration] = {}
        self.goals: dict[str, GoalDeclaration] = {}
        self._blueprint: Blueprint | None = None
        declared_agents[name] = self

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
        undo: Callable[..., Any] | None = None,
        approval: bool | Callable[..., Any] = False,
        approval_timeout: float | timedelta | None = None,
        name: str | None = None,
        inputs: Sequence[Any] | None = None,
        output: Any = ...,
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
        undo: Callable[..., Any] | None = None,
        approval: bool | Callable[..., Any] = False,
        approval_timeout: float | timedelta | None = None,
        name: str | None = None,
        inputs: Sequence[Any] | None = None,
        output: Any = ...,
    ) -> F | Callable[[F], F]:
        """Declare an action. Its inputs and output come from the type hints. The function is returned as is."""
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
            undo=undo,
            approval=approval or False,
            answer_timeout=seconds(approval_timeout),
            inputs=None if inputs is None else listed(inputs),
            output=output,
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
    ) -> Callable[[F], F]:
        """Declare an action that a person completes. The function words the question; `answer` is its output."""
        if inspect.isfunction(answer):
            raise DefinitionError(f"{self.name}: say what type the answer has: @agent.question(Answer).")
        fields = {"cost": cost, "requires": listed(requires), "answer_timeout": seconds(timeout)}
        return self._declarer(name, caller_scope(), **fields, output=answer, is_question=True)

    def goal(self, name: str, type: type | None = None, *, requires: Iterable[Requirement] = ()) -> None:
        """Declare a goal: a message of `type` exists and `requires` hold. The first goal is the default."""
        if name in self.goals:
            raise DefinitionError(f'{self.name}: two goals are named "{name}". Rename one.')
        self.goals[name] = GoalDeclaration(self.name, name, type, listed(requires), caller_scope())
        self._blueprint = None

    def blueprint(self) -> Blueprint:
        """The whole definition, checked. Raises DefinitionError if it cannot work."""
        if self._blueprint is None:
            derives = self.beliefs is not None
            self._blueprint = build(self.name, self.actions, self.goals, self.input, self.options.goal, derives)
        return self._blueprint

    async def run(
        self, input: Any = None, *, listeners: Iterable[Callable[[Event], Any]] = (), **options: Any
    ) -> "Outcome":
        """Run to the end on a worker in this process, starting the embedded server if need be."""
        from goalward.hosting.in_process import run_in_process

        return await run_in_process(self, input, tuple(listeners), options)

    def run_sync(
        self, input: Any = None, *, listeners: Iterable[Callable[[Event], Any]] = (), **options: Any
    ) -> "Outcome":
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise GoalwardError(
                f"{self.name}: an event loop is running here, so use `await agent.run(...)`. "
                'At the top of a file, put it under `if __name__ == "__main__":`.'
            )
        return asyncio.run(self.run(input, listeners=listeners, **options))

    def _declarer(self, name: str | None, scope: Mapping[str, Any], **fields: Any) -> Callable[[F], F]:
        def declare(function: F) -> F:
            action = ActionDeclaration(self.name, name or getattr(function, "__name__", ""), function, scope, **fields)
            if action.name in self.actions:
                raise DefinitionError(f'{self.name}: two actions are named "{action.name}". Rename one, or pass name=.')
            with contextlib.suppress(Unresolved):  # The class may be further down the file.
                action.signature  # noqa: B018
            self.actions[action.name] = action
            self._blueprint = None
            return function

        return declare
