"""Tools: functions that a model, or `ctx.call`, can run as activities."""

import contextvars
import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, TypeVar, overload

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from goalward.definition.declarations import is_duration, listed, seconds
from goalward.definition.signature import BaseContext, Unresolved, caller_scope, hints_of, is_context
from goalward.errors import DefinitionError
from goalward.records.calls import ToolPolicy
from goalward.records.chat import ToolSchema
from goalward.records.supervision import Retry
from goalward.serialization.validation import validate
from goalward.text.display import choices, one_line
from goalward.tools.base import Tool

F = TypeVar("F", bound=Callable[..., Any])

declared_tools: dict[str, "FunctionTool"] = {}
"""Every `@tool` function of this process, by its policy's `source`. A worker finds a call's code here."""
inside_run = contextvars.ContextVar("inside_run", default=False)
"""True while a worker runs users' code. A tool declared in there would be unknown to other workers, and is refused."""


class FunctionTool(Tool):
    """A function declared with `@tool`. Hints are read on first use, since one may name a class defined later."""

    def __init__(
        self,
        function: Callable[..., Any],
        policy: ToolPolicy,
        description: str | None,
        parameters: dict[str, Any] | None,
        approval: bool | Callable[..., Any],
        scope: Mapping[str, Any],
    ) -> None:
        self.function = function
        self.policy = policy
        self.approval = approval
        self._description = description
        self._parameters = parameters
        self._scope = scope
        self._label = f'Tool "{policy.name}"'

    @cached_property
    def schema(self) -> ToolSchema:  # type: ignore[override]
        """What the model is told about the tool. Parts that were not given come from the hints and docstring."""
        import docstring_parser

        doc = docstring_parser.parse(inspect.getdoc(self.function) or "")
        parameters = self._parameters
        if parameters is None:
            parameters = self._adapter.json_schema()
            parameters.pop("title", None)
            described = {p.arg_name: p.description for p in doc.params if p.description}
            for name, field in parameters["properties"].items():
                field.pop("title", None)
                if name in described:
                    field.setdefault("description", " ".join(described[name].split()))
        description = (doc.description or "").strip() if self._description is None else self._description
        return ToolSchema(name=self.policy.name, description=description, parameters=parameters)

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    def read_arguments(self, arguments: Any) -> dict[str, Any]:
        """Validate a call's arguments and convert them to their hinted types. With `schema=`, they stay JSON."""
        if self.policy.identified_by:  # A hint may have kept the names from being checked at the declaration.
            _check(self, self._label)
        if self._parameters is not None:
            return super().read_arguments(arguments)
        model = validate(self._adapter, arguments, "the call", "argument")
        return {field.alias: getattr(model, key) for key, field in type(model).model_fields.items()}

    def read_result(self, value: Any) -> Any:
        """Convert a recorded JSON result to the function's return type, or return it as it is if it does not fit."""
        try:
            return self._result_adapter.validate_json(json.dumps(value), by_alias=True, by_name=True)
        except (ValidationError, PydanticUserError):
            return value

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        extra = {self._context: context} if self._context else {}
        return lambda: self.function(**{**arguments, **extra})

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return hints_of(self.function, self._label, self._scope, extras=True)

    @cached_property
    def _context(self) -> str | None:
        """The name of the parameter that takes the `Context`, if there is one."""
        names = inspect.signature(self.function).parameters
        return next((name for name in names if is_context(name, self._hints.get(name))), None)

    @cached_property
    def _result_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._hints.get("return", Any))

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        """A validator for the arguments: a pydantic model with a field for each parameter but the context."""
        fields: dict[str, Any] = {}
        for name, p in inspect.signature(self.function).parameters.items():
            if name == self._context:
                continue
            if name not in self._hints or p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise DefinitionError(
                    f'{self._label}: make "{name}" a named parameter with a type hint, or pass schema=.'
                )
            # Pydantic reserves field names such as `schema` and `json`, so the parameter's name is only an alias.
            hint = Annotated[self._hints[name], Field(alias=name)]  # type: ignore[name-defined]
            fields[f"argument_{len(fields)}"] = (hint, ... if p.default is p.empty else p.default)
        try:
            return TypeAdapter(create_model(self.policy.name, __config__=ConfigDict(extra="forbid"), **fields))
        except PydanticUserError as error:
            raise DefinitionError(f"{self._label}: a parameter cannot come from JSON: {one_line(str(error))}") from None


@overload
def tool(function: F, /) -> F: ...


@overload
def tool(
    *,
    side_effect: bool = False,
    idempotent: bool = True,
    key: Iterable[str] | None = None,
    approval: bool | Callable[..., Any] = False,
    approval_timeout: float | timedelta | None = None,
    timeout: float | timedelta = 60,
    retry: Retry | None = None,
    name: str | None = None,
    description: str | None = None,
    schema: dict[str, Any] | None = None,
) -> Callable[[F], F]: ...


def tool(
    function: F | None = None,
    /,
    *,
    side_effect: bool = False,
    idempotent: bool = True,
    key: Iterable[str] | None = None,
    approval: bool | Callable[..., Any] = False,
    approval_timeout: float | timedelta | None = None,
    timeout: float | timedelta = 60,
    retry: Retry | None = None,
    name: str | None = None,
    description: str | None = None,
    schema: dict[str, Any] | None = None,
) -> F | Callable[[F], F]:
    """Declare a module-level function as a tool. Use it as `@tool` or `@tool(...)`.

    Offer it to a model with `tools=`, or run it with `ctx.call`. Each call is a Temporal activity. The tool may take
    `ctx` for its memory, mailbox and idempotency key, but cannot call models, tools or sub-agents.

    Args:
        function: The `def` or `async def`, when the decorator is used without parentheses.
        side_effect: True if the call must not happen twice. Calls with the same arguments in one run then run once and
            share the result. Pass `ctx.idempotency_key` to the outside system.
        idempotent: False for a side effect on a system that takes no key. It then happens at most once: an attempt that
            may have begun is never sent again, and its outcome is unknown.
        key: The names of the arguments that identify the side effect. By default, all of them. A call that differs only
            in others, such as a reworded reason, gets the first call's result, and a model is told so.
        approval: True to wait for a person's approval before each call, or a predicate that says when to. The predicate
            takes any of the tool's arguments, by name. A denial ends the run.
        approval_timeout: Seconds to wait for the approval before the run fails. By default, there is no limit.
        timeout: Seconds for one attempt.
        retry: How often to try before the caller is told of an error. By default, once, or 3 times for a side effect
            whose outcome is unknown.
        name: The name that the model sees: up to 64 ASCII letters, digits, "_" and "-". By default, the function's.
        description: What the model is told about the tool. By default, the text of the docstring.
        schema: A JSON Schema of the arguments, with `"type": "object"`. By default, it is built from the type hints and
            the docstring's descriptions of the arguments.

    Returns:
        The function itself, so that a test can call it; or, without `function`, a decorator that returns it.

    Raises:
        DefinitionError: An option or a parameter cannot work, or the tool is declared inside a running action.
    """
    scope = caller_scope()

    def declare(function: F) -> F:
        called = name or getattr(function, "__name__", "")
        label = f'Tool "{called}"'
        if inside_run.get() and "<locals>" in function.__qualname__:
            raise DefinitionError(
                f"{label} is declared inside an action, where no other worker can find it. Move it out."
            )
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", called):
            raise DefinitionError(f"{label}: endpoints accept up to 64 ASCII letters, digits, _ and -. Pass name=.")
        if not (is_duration(seconds(timeout)) and is_duration(seconds(approval_timeout))):
            raise DefinitionError(f"{label}: a time-out must be over 0 seconds.")
        if not isinstance(retry, Retry | None) or not (isinstance(approval, bool) or callable(approval)):
            raise DefinitionError(f"{label}: retry= takes Retry(attempts), and approval= takes True or a predicate.")
        if not side_effect and (key is not None or not idempotent):
            raise DefinitionError(f"{label}: key= and idempotent=False are for side effects. Add side_effect=True.")
        policy = ToolPolicy(
            name=called,
            source=f"{function.__module__}:{function.__qualname__}:{called}",
            side_effect=side_effect,
            approval=bool(approval),
            approval_timeout=seconds(approval_timeout),
            timeout=seconds(timeout) or 60,
            retry=retry,
            idempotent=idempotent,
            identified_by=None if key is None else tuple(map(str, listed(key))),
        )
        declared = FunctionTool(function, policy, description, schema, approval, scope)
        _check(declared, label)
        declared_tools[policy.source] = function.__goalward_tool__ = declared  # type: ignore[attr-defined]
        return function

    return declare if function is None else declare(function)


def _check(declared: FunctionTool, label: str) -> None:
    """Raise DefinitionError if the schema is not for an object, or an option names an argument that it lacks."""
    try:
        parameters = declared.schema.parameters
    except Unresolved:
        return  # A hint may name a class further down the file, so the schema cannot be built yet.
    if parameters.get("type") != "object":
        raise DefinitionError(f'{label}: schema= must be a JSON Schema with "type": "object".')
    known = parameters.get("properties", {})
    for name in declared.policy.identified_by or ():
        if name not in known:
            raise DefinitionError(f'{label}: key= names "{name}". {choices(name, known, "arguments")}')
    for name, p in inspect.signature(declared.approval).parameters.items() if callable(declared.approval) else ():
        if name not in known and p.kind is not p.VAR_KEYWORD:
            raise DefinitionError(f'{label}: its approval takes "{name}". {choices(name, known, "arguments")}')
