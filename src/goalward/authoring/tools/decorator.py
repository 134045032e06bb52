"""The `@tool` decorator."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, TypeVar, cast, overload

from goalward.authoring.definition.callables import function_behind, name_of
from goalward.authoring.definition.declarations import is_duration, listed, seconds
from goalward.authoring.definition.signature import caller_scope
from goalward.authoring.tools.function_tools import FunctionTool, declared_tools
from goalward.authoring.tools.plain_calls import guarded, inside_run
from goalward.authoring.tools.rules import Rules, read_rules, with_rules
from goalward.core.errors import DefinitionError
from goalward.identity.origins import current_origin
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.supervision import Retry

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...


@overload
def tool(
    *,
    side_effect: bool = False,
    idempotent: bool | None = None,
    repeats: bool = False,
    key: Iterable[str] | None = None,
    requires: Rules = (),
    approval: bool | Callable[..., Any] = False,
    approval_timeout: float | timedelta | None = None,
    on_denial: Literal["end_run", "tell_model"] = "end_run",
    untrusted: bool = False,
    outbound: bool = False,
    safe_if: Rules = (),
    visible: bool = False,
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
    idempotent: bool | None = None,
    repeats: bool = False,
    key: Iterable[str] | None = None,
    requires: Rules = (),
    approval: bool | Callable[..., Any] = False,
    approval_timeout: float | timedelta | None = None,
    on_denial: Literal["end_run", "tell_model"] = "end_run",
    untrusted: bool = False,
    outbound: bool = False,
    safe_if: Rules = (),
    visible: bool = False,
    timeout: float | timedelta = 60,
    retry: Retry | None = None,
    name: str | None = None,
    description: str | None = None,
    schema: dict[str, Any] | None = None,
) -> F | Callable[[F], F]:
    """Declare a tool, at module level. Use it as `@tool` or `@tool(...)`, or as `stock = tool(shop.stock)`.

    Offer it to a model with `tools=`, or run it with `ctx.call`. Each call is a Temporal activity. The tool may take
    `ctx`, which has all that an action's has.

    It may be a generator. Other decorators run whether they stand above or below this one, but a wrapper that a worker
    could not find again is refused.

    Args:
        function: A `def`, an `async def`, a bound method, a `functools.partial` or a callable object. What a partial
            binds is hidden from the model. Without it, the call returns a decorator.
        side_effect: True if a call must not happen twice. Each `ctx.call` is an effect of its own, but a model's repeat
            of a call is not run: it is told so, with the first result.
        idempotent: Whether a call that may have been sent is sent again. By default it is only if the function has read
            `ctx.idempotency_key`, to pass to the outside system. True says that a repeat is harmless anyway, and False
            that it never is. A call that is not sent again has an unknown outcome.
        repeats: True if each of a model's equal calls is to run, as for adding one more item.
        key: The names of the arguments that identify the side effect in a run, its sub-runs and its conversation. A
            later call with the same values gets the first call's result, and a model is told so.
        requires: Rules that must all return True before a call runs. A rule takes any of the tool's arguments by name,
            and may take `ctx`. If it returns False or raises, nobody is asked to approve, and the model gets the rule's
            docstring. `ctx.call` raises `NotApplied`.
        approval: True to wait for a person's approval before each call, or a predicate that says when to. The predicate
            takes any of the tool's arguments by name, and may take `ctx`.
        approval_timeout: Seconds to wait for the approval before that counts as a denial. By default, there is no
            limit.
        on_denial: "end_run", or "tell_model": the model then gets the denial and its note as the call's result, and
            nobody is asked for that call again in this run. `ctx.call` raises `NotApplied`.
        untrusted: True if its results may hold text from anyone, as mail and web pages do. Whoever reads one then needs
            an approval for each side effect.
        outbound: True if it is no side effect, but sends its arguments where others can read them, as a fetch does. A
            caller that has read untrusted text then needs an approval for it too.
        safe_if: Rules, written as for `requires`. If all return True, untrusted text calls for no approval of the call.
        visible: True to show its arguments and results to the browser in a web chat, which otherwise sees only that it
            ran.
        timeout: Seconds for one attempt.
        retry: How often to try before the caller is told of an error. By default, once, or 3 times for a side effect
            whose outcome is unknown.
        name: The name that the model sees: up to 64 ASCII letters, digits, "_" and "-". By default, the function's.
        description: What the model is told about the tool. By default, the text of the docstring.
        schema: A JSON Schema of the arguments, with `"type": "object"`. By default, it is built from the type hints and
            the docstring's descriptions of the arguments.

    Returns:
        What to pass in `tools=`, which a test can also call. Inside a run, such a plain call raises GoalwardError if
        the tool has `approval` or `requires`, since it would get past those. So it does for a side effect or an
        `outbound` tool, after untrusted text or under a hook's `before_tool`.

    Raises:
        DefinitionError: An option or a parameter cannot work, or the tool is declared inside a running action.
    """
    scope = caller_scope()

    def declare(function: F) -> F:
        if not callable(function):
            raise DefinitionError(f"tool() takes a function, not {function!r:.80}. Options go by keyword, as in name=.")
        called, place = name or name_of(function), _place_of(function)
        label = f'Tool "{called}"'
        is_importable = inspect.isfunction(inspect.unwrap(function)) and not inspect.ismethod(function)
        if inside_run.get() and current_origin().code is None and not (is_importable and "<locals>" not in place):
            raise DefinitionError(
                f"{label} is declared inside an action, where no other worker can find it. Move it out."
            )
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", called):
            raise DefinitionError(f"{label}: endpoints accept up to 64 ASCII letters, digits, _ and -. Pass name=.")
        if not (is_duration(seconds(timeout)) and is_duration(seconds(approval_timeout))):
            raise DefinitionError(f"{label}: a time-out must be over 0 seconds.")
        if not isinstance(retry, Retry | None) or not (isinstance(approval, bool) or callable(approval)):
            raise DefinitionError(f"{label}: retry= takes Retry(attempts), and approval= takes True or a predicate.")
        if not side_effect and (key is not None or idempotent is False or repeats):
            raise DefinitionError(
                f"{label}: key=, repeats= and idempotent=False are for side effects. Add side_effect=True."
            )
        flags = {"repeats": repeats, "visible": visible, "untrusted": untrusted, "outbound": outbound}
        for option, flag in {"idempotent": False if idempotent is None else idempotent, **flags}.items():
            if not isinstance(flag, bool):
                raise DefinitionError(f"{label}: {option}= takes True or False.")
        if safe_if and not (side_effect or outbound):
            raise DefinitionError(f"{label}: safe_if= needs side_effect=True or outbound=True.")
        if repeats and key is not None:
            raise DefinitionError(f"{label}: key= makes equal calls one effect, and repeats=True several. Keep one.")
        if on_denial not in ("end_run", "tell_model") or (
            on_denial == "tell_model" and not (approval or side_effect or outbound)
        ):
            raise DefinitionError(
                f'{label}: on_denial= is "end_run" or "tell_model", for a tool that may need an approval.'
            )
        policy = ToolPolicy(
            name=called,
            source=f"{place}:{called}",
            side_effect=side_effect,
            approval=bool(approval),
            approval_timeout=seconds(approval_timeout),
            timeout=seconds(timeout) or 60,
            retry=retry,
            idempotent=idempotent,
            repeats=repeats,
            identified_by=None if key is None else tuple(map(str, listed(key))),
            on_denial="tell_model" if on_denial == "tell_model" else None,
            untrusted=untrusted,
            outbound=outbound,
        )
        rules, safe_rules = read_rules(requires, label, scope), read_rules(safe_if, label, scope, "safe_if")
        policy = with_rules(policy, rules, safe_rules)
        _check_keeps_guards(function, policy, label)
        declared = FunctionTool(
            function,
            policy=policy,
            description=description,
            parameters=schema,
            approval=approval,
            rules=rules,
            scope=scope,
        )
        declared.is_visible, declared.safe_if = visible, safe_rules
        declared.check()
        declared.handle = _handle_for(function, declared)
        declared_tools.add(policy.source, declared)
        return cast(F, declared.handle)

    return declare if function is None else declare(function)


def _place_of(function: Callable[..., Any]) -> str:
    """Return the module and the qualified name of the callable's code."""
    named = function if hasattr(function, "__qualname__") else function_behind(function)
    return f"{getattr(named, '__module__', None)}:{named.__qualname__}"


def _check_keeps_guards(function: Callable[..., Any], policy: ToolPolicy, label: str) -> None:
    """Raise DefinitionError for a partial of a tool that would run it without one of its guards."""
    inner = getattr(function.func, "__goalward_tool__", None) if isinstance(function, functools.partial) else None
    options = {"side_effect": "side_effect", "approval": "approval", "rules": "requires"}
    options |= {"untrusted": "untrusted", "outbound": "outbound"}
    for guard, option in options.items() if inner else ():
        if getattr(inner.policy, guard) and not getattr(policy, guard):  # type: ignore[union-attr]
            raise DefinitionError(f"{label} binds a tool that has {option}=. Give it {option}= too.")


def _handle_for(function: Callable[..., Any], declared: FunctionTool) -> Callable[..., Any]:
    """Return a callable that stands for this tool alone: the function, if it can and needs no guard."""
    handle: Any = function
    is_named = hasattr(function, "__qualname__") and hasattr(function, "__dict__") and not inspect.ismethod(function)
    policy = declared.policy
    if policy.approval or policy.rules or policy.can_do_harm or policy.untrusted:
        handle = guarded(function, policy)
    elif hasattr(function, "__goalward_tool__") or not is_named:
        handle = functools.update_wrapper(functools.partial(function), function, updated=())
    handle.__goalward_tool__ = declared
    return cast(Callable[..., Any], handle)
