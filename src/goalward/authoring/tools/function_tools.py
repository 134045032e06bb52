"""Tools that are Python callables: their schemas, their arguments, and how a worker calls them."""

import contextlib
import functools
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, Union, cast, get_args, get_origin

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from goalward.authoring.definition.callables import bound_keywords, docstring_of, open_parameters
from goalward.authoring.definition.signature import BaseContext, Unresolved, hints_of, is_context
from goalward.authoring.serialization.form_schema import FormSchema
from goalward.authoring.serialization.parts import BOXED, ZONES, boxed_with_zones, in_zones, with_zones, without_zones
from goalward.authoring.serialization.validation import Invalid, validate
from goalward.authoring.tools.plain_calls import cleared_call
from goalward.authoring.tools.rules import Rule, read_rule
from goalward.authoring.tools.tool_interface import Tool
from goalward.core.copying import with_fields
from goalward.core.errors import DefinitionError
from goalward.core.sizes import ItemMeter
from goalward.core.text.display import choices, one_line
from goalward.identity.registry import Registry
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.chat import ToolSchema

declared_tools: Registry["FunctionTool"] = Registry(
    lambda tool: (
        f'Two tools are named "{tool.policy.name}", made from the same code with different values. '
        f'Give each its own name, such as tool(name=f"{tool.policy.name}_{{customer}}").'
    ),
    lambda tool: tool.made_from(),
)
"""Every `@tool` function of this process, by its policy's `source`. A worker finds a call's code here."""


class FunctionTool(Tool):
    """A function declared with `@tool`. Hints are read on first use, since one may name a class defined later."""

    function: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        policy: ToolPolicy,
        description: str | None,
        parameters: dict[str, Any] | None,
        approval: bool | Callable[..., Any],
        rules: tuple[Rule, ...],
        scope: Mapping[str, Any],
    ) -> None:
        self.function = function
        self.handle = function
        """What `tool()` returned."""
        self.policy = policy
        self.approval = read_rule(approval, policy.name, scope) if callable(approval) else approval
        if isinstance(self.approval, Rule) and self.approval.context:
            self.policy = with_fields(policy, approval_takes_context=True)
        self.rules = rules
        self._description = description
        self._parameters = parameters
        self._scope = scope
        self._label = f'Tool "{policy.name}"'

    @cached_property
    def schema(self) -> ToolSchema:  # type: ignore[override]
        """What the model is told about the tool. Parts that were not given come from the hints and docstring."""
        import docstring_parser

        doc = docstring_parser.parse(docstring_of(self.function))
        description = (doc.description or "").strip() if self._description is None else self._description
        return ToolSchema(
            name=self.policy.name, description=description, parameters=self._arguments_by(GenerateJsonSchema)
        )

    @cached_property
    def form_schema(self) -> dict[str, Any]:
        return self._arguments_by(FormSchema)

    def _arguments_by(self, generator: type[GenerateJsonSchema]) -> dict[str, Any]:
        import docstring_parser

        parameters = self._parameters
        if parameters is None:
            doc = docstring_parser.parse(docstring_of(self.function))
            try:
                parameters = self._adapter.json_schema(schema_generator=generator)
            except PydanticUserError as error:
                raise self._not_from_json(error) from None
            parameters.pop("title", None)
            described = {p.arg_name: p.description for p in doc.params if p.description}
            for name, field in parameters["properties"].items():
                field.pop("title", None)
                if name in described:
                    field.setdefault("description", " ".join(described[name].split()))
        return parameters

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self._decorated)

    def offer(self) -> ToolPolicy:
        identity = declared_tools.identify(self.policy.source, self)
        return with_fields(self.policy, identity=identity, takes_context=self._context is not None)

    def made_from(self) -> object:
        """Return all that decides how the tool behaves."""
        guards = (self.approval, *self.rules, *self.safe_if)
        code = (self.function, *(one.function if isinstance(one, Rule) else one for one in guards))
        return (*code, self.policy.model_dump_json(), self._description, repr(self._parameters))

    def is_same_as(self, other: Tool) -> bool:
        return isinstance(other, FunctionTool) and declared_tools.are_alike(self, other)

    def check_passed_as(self, value: object) -> None:
        if value is not self._decorated:
            raise DefinitionError(
                f"{self._label} has been wrapped since it was declared, and a worker would run it without that "
                "wrapper. Put @tool above the other decorators, or declare the wrapper with tool(wrapper, name=...)."
            )

    def check(self) -> None:
        """Raise DefinitionError if the schema is not for an object, or an option names an argument that it lacks."""
        try:
            parameters = self.schema.parameters
        except Unresolved:
            return  # A hint may name a class further down the file, so the schema cannot be built yet.
        label, known = self._label, parameters.get("properties", {})
        if parameters.get("type") != "object":
            raise DefinitionError(f'{label}: schema= must be a JSON Schema with "type": "object".')
        for name in self.policy.identified_by or ():
            if name not in known:
                raise DefinitionError(f'{label}: key= names "{name}". {choices(name, known, "arguments")}')
        if isinstance(self.approval, Rule):
            self.approval.check_names(known, label, "approval")
        for rule in (*self.rules, *self.safe_if) if "properties" in parameters else ():
            rule.check_names(known, label)

    def read_arguments(self, arguments: Any) -> dict[str, Any]:
        """Validate a call's arguments and convert them to their hinted types. With `schema=`, they stay JSON."""
        # An unresolved hint may have kept the names in `key=` and in rules from being checked at the declaration.
        if self.policy.identified_by or self.rules or self.safe_if:
            self.check()
        if self._parameters is not None:
            return super().read_arguments(arguments)
        model = validate(self._adapter, without_zones(arguments), "the call", "argument")
        read = {field.alias: getattr(model, key) for key, field in type(model).model_fields.items()}
        return cast(dict[str, Any], in_zones(read, arguments))

    def arguments_with_zones(self, data: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        return with_zones(data, arguments, "the call") if self._parameters is None else data

    def result_with_zones(self, data: Any, result: Any) -> Any:
        return boxed_with_zones(data, result) if "return" in self._hints else data

    def read_result(self, value: Any) -> Any:
        """Convert a recorded JSON result to the function's return type, or return it as it is if it does not fit."""
        if isinstance(value, dict) and value.keys() == {BOXED, ZONES}:
            return in_zones({BOXED: self.read_result(value[BOXED])}, value)[BOXED]
        try:
            return self._result_adapter.validate_json(json.dumps(value), by_alias=True, by_name=True)
        except (ValidationError, PydanticUserError):
            return value

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        given = {**arguments, **({self._context: context} if self._context else {})}
        parameters = open_parameters(self.function) if self._parameters is None else ()
        args = [given.pop(p.name) for p in parameters if p.kind is p.POSITIONAL_ONLY]
        if bound := given.keys() & bound_keywords(self.function):  # Only a schema= can let one through.
            raise Invalid(f'invalid arguments: there is no argument "{min(bound)}"')

        def call() -> Any:
            cleared_call.set(self.handle)  # Each call of a user's function has a context of its own.
            return _drained(self._decorated(*args, **given))

        return call

    @property
    def _decorated(self) -> Callable[..., Any]:
        """What the tool's name stands for in its module, which includes any decorators above `@tool`."""
        module, qualified_name, _ = self.policy.source.split(":")
        found: Any = functools.reduce(
            lambda parent, name: getattr(parent, name, None), qualified_name.split("."), sys.modules.get(module)
        )
        is_this_tool = getattr(found, "__goalward_tool__", None) is self and not inspect.ismethod(found)
        return found if is_this_tool else self.handle

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return hints_of(self.function, self._label, self._scope, extras=True)

    @cached_property
    def _context(self) -> str | None:
        """The name of the parameter that takes the `Context`, if there is one."""
        return next(
            (p.name for p in open_parameters(self.function) if is_context(p.name, self._hints.get(p.name))), None
        )

    @cached_property
    def _result_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._hints.get("return", Any))

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        """A validator for the arguments: a pydantic model with a field for each parameter but the context."""
        fields: dict[str, Any] = {}
        for p in open_parameters(self.function):
            if (name := p.name) == self._context:
                continue
            if name == "self" and name not in self._hints:
                raise DefinitionError(
                    f"{self._label} is a method. Declare it on an instance: name = tool(instance.{self.policy.name})."
                )
            if name not in self._hints or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                raise DefinitionError(
                    f'{self._label}: make "{name}" a named parameter with a type hint, or pass schema=.'
                )
            # Pydantic reserves field names such as `schema` and `json`, so the parameter's name is only an alias.
            hint = Annotated[_described(self._hints[name]), Field(alias=name)]  # type: ignore[valid-type]
            fields[f"argument_{len(fields)}"] = (hint, ... if p.default is p.empty else p.default)
        try:
            return TypeAdapter(create_model(self.policy.name, __config__=ConfigDict(extra="forbid"), **fields))
        except PydanticUserError as error:
            raise self._not_from_json(error) from None

    def _not_from_json(self, error: PydanticUserError) -> DefinitionError:
        return DefinitionError(f"{self._label}: a parameter cannot come from JSON: {one_line(str(error))}")


def _described(hint: Any) -> Any:
    """Return the hint with the text of `Annotated[int, "in minutes"]` as its description, also in `... | None`."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    notes = [note for member in members for note in getattr(member, "__metadata__", ())]
    texts = [text for note in notes if isinstance(text := getattr(note, "documentation", note), str)]
    has_own = any(getattr(note, "description", None) for note in notes)
    return Annotated[hint, Field(description=" ".join(texts))] if texts and not has_own else hint


def _drained(value: Any) -> Any:
    """Run a generator function's body to its end, so that its errors are the tool's and not those of its result."""

    items, meter = [], ItemMeter()

    def keep(item: Any) -> None:
        items.append(item)
        if too_much := meter.add(item):
            raise Invalid(f"it gives {too_much}")

    async def drain() -> list[Any]:
        async with contextlib.aclosing(value):
            async for item in value:
                keep(item)
        return items

    if inspect.isasyncgen(value):
        return drain()
    if not inspect.isgenerator(value):
        return value
    with contextlib.closing(value):
        for item in value:
            keep(item)
    return items
