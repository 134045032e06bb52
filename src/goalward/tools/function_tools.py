"""Tools: functions that a model, or `ctx.call`, can run as activities."""

import contextvars
import inspect
import json
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, TypeVar, overload

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from goalward.definition.declarations import is_duration, seconds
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
inside_run = contextvars.ContextVar("inside_run", default=False)


class FunctionTool(Tool):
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
        if self._parameters is not None:
            return super().read_arguments(arguments)
        model = validate(self._adapter, arguments, "the call", "argument")
        return {field.alias: getattr(model, key) for key, field in type(model).model_fields.items()}

    def read_result(self, value: Any) -> Any:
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
        names = inspect.signature(self.function).parameters
        return next((name for name in names if is_context(name, self._hints.get(name))), None)

    @cached_property
    def _result_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._hints.get("return", Any))

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        fields: dict[str, Any] = {}
        for name, p in inspect.signature(self.function).parameters.items():
            if name == self._context:
                continue
            if name not in self._hints or p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise DefinitionError(
                    f'{self._label}: make "{name}" a named parameter with a type hint, or pass schema=.'
                )
            # Behind an alias, a parameter may be called `schema` or `json`, as a pydantic field may not.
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
    approval: bool | Callable[..., Any] = False,
    approval_timeout: float | timedelta | None = None,
    timeout: float | timedelta = 60,
    retry: Retry | None = None,
    name: str | None = None,
    description: str | None = None,
    schema: dict[str, Any] | None = None,
) -> F | Callable[[F], F]:
    """Declare a tool. Its schema comes from the hints and docstring. The function is returned as is."""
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
        policy = ToolPolicy(
            name=called,
            source=f"{function.__module__}:{function.__qualname__}:{called}",
            side_effect=side_effect,
            approval=bool(approval),
            approval_timeout=seconds(approval_timeout),
            timeout=seconds(timeout) or 60,
            retry=retry,
        )
        declared = FunctionTool(function, policy, description, schema, approval, scope)
        _check(declared, label)
        declared_tools[policy.source] = function.__goalward_tool__ = declared  # type: ignore[attr-defined]
        return function

    return declare if function is None else declare(function)


def _check(declared: FunctionTool, label: str) -> None:
    try:
        parameters = declared.schema.parameters
    except Unresolved:
        return  # The class may be further down the file.
    if parameters.get("type") != "object":
        raise DefinitionError(f'{label}: schema= must be a JSON Schema with "type": "object".')
    known = parameters.get("properties", {})
    for name, p in inspect.signature(declared.approval).parameters.items() if callable(declared.approval) else ():
        if name not in known and p.kind is not p.VAR_KEYWORD:
            raise DefinitionError(f'{label}: its approval takes "{name}". {choices(name, known, "arguments")}')
