"""Idempotency keys and the ids of requests.

Outside systems and stored runs hold these values, so what goes into them must never change. `root` is the id of the
run's first execution, which survives continue-as-new, a retry and a reset.
"""

import re
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any

from goalward.core.text.attachments import replace_attachments
from goalward.protocol.calls import AskModel
from goalward.protocol.chat import ChatMessage, TranscriptNode, item
from goalward.protocol.conversation_records import Earlier
from goalward.protocol.hook_records import CHECK
from goalward.protocol.manifest import Message
from goalward.protocol.record import digest
from goalward.protocol.references import summary_of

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


def after_declines(key: str, number: int) -> str:
    """Return the key for an outside system, which is `key`, `key_2`, `key_3` … as the ones before are declined."""
    return key if number == 1 else f"{key}_{number}"


def key_number(sent_key: str) -> int:
    """Return the number that `after_declines` made this key with."""
    return int(sent_key.partition("_")[2] or 1)


def before_declines(key: str) -> str:
    """Return the key that `after_declines` made this one from."""
    return key.partition("_")[0]


def frame_key(step_key: str, is_undo: bool) -> str:
    """Return the key of the frame of a step or an item, or of its undo."""
    return f"{step_key}.undo" if is_undo else step_key


def reuse_key(frame: str, *request: object) -> str:
    """Return what the ledger's keys begin with for this request's results. Equal requests of a frame share it."""
    return f"{frame}:{digest(*request)}"


def reply_key(frame: str, node: TranscriptNode, offer: str, models: Sequence[str], earlier: Earlier | None) -> str:
    """Return the `reuse_key` of a request to a model."""
    return reuse_key(frame, (node.parent, node.items, offer, models), *([earlier.items] if earlier else []))


def numbered(request: str, call: str, number: int | str) -> str:
    """Return the ledger's key for the result of a request with this `reuse_key`, which has this number in its call.

    Releases before 0.3 did not record the call. Their results have "" for it, and are numbered across the frame.
    """
    return f"{request}/{call[-12:]}/{number}"  # It is in each request's history, and need only tell equal ones apart.


def request_number(key: str) -> int:
    """Return which request of its tool loop a `numbered` key belongs to, or 0 if it is that of no loop."""
    digits = re.match(r"\d*", key.rpartition("/")[2])
    return int(digits[0] or 0) if digits else 0


def is_of_call(key: str, call: str) -> bool:
    """Return whether a `numbered` key was made for this call."""
    return key.split("/")[1:2] == [call[-12:]]


def enclosing_call(ref: str, tool_calls: Container[str]) -> str | None:
    """Return the `ref` of the tool call that has made the call with this one, or None if an action or a model has."""
    while ref := ref.rpartition(".")[0]:
        if ref in tool_calls:
            return ref
    return None


def is_nested(ref: str, tool_calls: Container[str]) -> bool:
    """Return whether one of these tool calls, or the check of a steering message, has made the call with this `ref`."""
    is_in_check = f".{CHECK}." in ref and not ref.startswith(f"0.{CHECK}.")
    return is_in_check or enclosing_call(ref, tool_calls) is not None


def frame_in(key: str) -> str:
    return key.partition(":")[0]


def exchange_keys(
    step_key: str, is_undo: bool, call: str, purpose: str, said: Iterable[ChatMessage], number: int
) -> tuple[str, ...]:
    """Return the `Exchange.keys` of a call of `ctx.conversation`, the `number`th with the prompt `said`.

    A later try's call may have another key, if its system prompt has changed. The prompt's names can change under a
    codec, if it is large.
    """
    by_prompt = digest(purpose, [item(message)[0] for message in said], str(number))
    return tuple(digest(step_key, is_undo, one) for one in (call, by_prompt))


def prompt_likeness(request: AskModel) -> str:
    """Return what two calls of `ctx.llm` share if they differ in their system prompt alone."""
    names = [*(item(message)[0] for message in request.said), item(request.offer)[0]]
    return digest(names, request.models, request.limits, request.purpose)


def tool_frame_key(key: str) -> str:
    """Return the key of the frame in which the side-effect tool with this idempotency key makes its calls."""
    return digest(before_declines(key), "calls")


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


def keyed_identity(tool: str, named: Any) -> str:
    """Return what calls of a tool with `key=` share in any run. `named` has the arguments that `key=` names."""
    return digest("keyed", tool, named)


def marked_with_step(key: str, step_key: str) -> str:
    """Return a call's key with the start of its step's key appended, for a step that has an undo.

    If the step is undone and runs again, the call then has a new key, and is not taken for a repeat.
    """
    return f"{key}-{step_mark(step_key)}"


def nth_key(key: str, number: int) -> str:
    """Return the key for the `number`th of the equal calls that share this one."""
    return key if number == 1 else digest(key, number)


def step_mark(step_key: str) -> str:
    return step_key[:_STEP_MARK]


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
