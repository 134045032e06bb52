"""Idempotency keys and the ids of requests.

Outside systems and stored runs hold these values, so what goes into them must never change. `root` is the id of the
run's first execution, which survives continue-as-new, a retry and a reset.
"""

import itertools
from collections.abc import Collection, Iterable
from typing import Any

from goalward.records.base import digest
from goalward.records.manifest import Message
from goalward.records.references import summary_of
from goalward.text.attachments import replace_attachments

_STEP_MARK = 8
"""How many characters of a step's key mark the keys of its tools."""


def action_key(root: str, action: str, earlier: int) -> str:
    """Return the key of an action that has used up `earlier` keys, by succeeding or by being undone.

    It depends on neither the step's number nor its input, so a reset onto another route repeats no side effect.
    """
    return digest(root, action, earlier)


def item_key(step_key: str, identity: str, other_inputs: Iterable[Message], undone: Collection[str]) -> str:
    """Return the key of one item of a list.

    It depends on the item's content and not on its position, so reordering the list repeats no side effect. An item
    that was undone gets a new key.
    """
    key = digest(step_key, identity, [(message.type, _identity(message.data)) for message in other_inputs])
    while key in undone:
        key = digest(key, "again")
    return key


def after_declines(key: str, declined: Collection[str]) -> str:
    """Return the key to hand to an outside system: the first of `key`, `key_2`, `key_3` … that was not declined."""
    candidates = itertools.chain([key], (f"{key}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in declined)


def before_declines(key: str) -> str:
    """Return the key that `after_declines` made this one from."""
    return key.partition("_")[0]


def reuse_key(step_key: str, *request: object) -> str:
    """Return the name under which a call's result is kept for a later try at the same step."""
    return f"{step_key}:{digest(*request)}"


def step_key_in(reuse_key: str) -> str:
    return reuse_key.partition(":")[0]


def undo_key(step_key: str) -> str:
    return digest(step_key, "undo")


def sub_run_root(step_key: str, call_key: str) -> str:
    """Return the `root` from which a sub-run makes its keys. It is the same each time that the step makes this call."""
    return digest(step_key, call_key)


def plain_tool_key(step_key: str, tool: str, arguments: Any) -> str:
    """Return the key of a call that has no side effect and needs no approval."""
    return digest(step_key, tool, _identity(arguments))


def effect_seed(root: str, step_key: str, in_undo: bool) -> tuple[str, str]:
    """Return the seed for `effect_key`. Equal calls share a key across a run, but an undo's calls are its own."""
    return (step_key, "undo") if in_undo else (root, "tool")


def effect_key(seed: Iterable[str], tool: str, arguments: Any) -> str:
    """Return the key of a call that has a side effect or needs approval. `arguments` must be in canonical form."""
    return digest(*seed, tool, arguments)


def marked_with_step(key: str, step_key: str) -> str:
    """Return a call's key with the start of its step's key appended, for a step that has an undo.

    If the step is undone and runs again, the call then has a new key, and is not taken for a repeat.
    """
    return f"{key}-{step_key[:_STEP_MARK]}"


def standing_effect(key: str, effects: Iterable[str], undone_steps: Collection[str]) -> str | None:
    """Return the key under which the same call has had its effect, in any step that was not undone."""
    call = key.partition("-")[0]
    return next((known for known in effects if known.startswith(call) and stands(known, undone_steps)), None)


def stands(key: str, undone_steps: Iterable[str]) -> bool:
    """Return whether the effect with this key still stands: its key is not marked with a step that was undone."""
    mark = before_declines(key).partition("-")[2]
    return not (mark and any(step.startswith(mark) for step in undone_steps))


def step_request_id(step_key: str, kind: str, inputs: Iterable[Message]) -> str:
    """Return the id of an action's approval or question. It covers the inputs, so a yes holds for no others."""
    return digest(step_key, kind, [(message.type, _identity(message.data)) for message in inputs])[:12]


def tool_request_id(key: str) -> str:
    return digest(key)[:12]


def _identity(value: Any) -> Any:
    """Return the value with hashes in place of its references, whose locations can differ for the same content."""
    if summary := summary_of(value):
        return summary["sha256"]
    return replace_attachments(value, lambda attachment: {**attachment, "data": _identity(attachment["data"])})
