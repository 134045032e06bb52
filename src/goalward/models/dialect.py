"""How endpoints that speak OpenAI's APIs differ, and what to change when one refuses a request. Pure: no I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from goalward.models.chat_requests import chat_body
from goalward.models.content import has_reasoning_of
from goalward.models.faults import Fault
from goalward.models.model import ModelRequest
from goalward.models.output_modes import Way, weaker
from goalward.models.responses_requests import responses_body

Api = Literal["chat", "responses"]
CHAT_CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_RESPONSES_CAP_FIELD = "max_output_tokens"
ALL_CAP_FIELDS = (*CHAT_CAP_FIELDS, _RESPONSES_CAP_FIELD)
_CAP_TOO_HIGH = re.compile(
    r"too large|at most|less than|maximum|exceed|must be (<=|between)|(valid|supported) range", re.I
)
_NAMES_CAP = re.compile(r"maxOutputTokens|maxTokens|maximum tokens you requested")
"""How Gemini and Bedrock name it."""
_NAMES_RESPONSES = re.compile(r"v1/responses|/responses\b|\bresponses api\b", re.I)


@dataclass(frozen=True)
class Dialect:
    """What an endpoint takes. A model remembers it from one request to the next."""

    api: Api
    chat_cap_field: str
    is_known_host: bool
    refused: frozenset[str] = frozenset()
    """The optional fields that it has refused."""


@dataclass(frozen=True)
class Wording:
    """One way to put a request. A refused request costs nothing, so a few are tried in turn."""

    dialect: Dialect
    way: Way
    is_streamed: bool
    extras_of: str | None
    """The model whose reasoning is sent back, if any."""
    sends_budget_cap: bool = True
    has_swapped_cap_field: bool = False

    @property
    def path(self) -> str:
        return "/responses" if self.dialect.api == "responses" else "/chat/completions"

    @property
    def cap_field(self) -> str:
        return _RESPONSES_CAP_FIELD if self.dialect.api == "responses" else self.dialect.chat_cap_field

    def body(self, model: str, request: ModelRequest, settings: Mapping[str, Any]) -> dict[str, Any]:
        fields, refused = dict(settings), self.dialect.refused
        caps = [fields.pop(name, None) for name in ALL_CAP_FIELDS]
        caps += [request.max_output_tokens] * self.sends_budget_cap
        if self.dialect.api == "responses":
            with_reasoning = self.extras_of is not None and "include" not in refused
            body = responses_body(request, fields, self.way, self.extras_of, with_reasoning, self.dialect.is_known_host)
        else:
            body = fields | chat_body(request, self.way, self.extras_of, refused)
            if self.is_streamed and "stream_options" not in refused:
                body["stream_options"] = {"include_usage": True}
        if "tools" not in body:  # OpenAI rejects these without tools, and one that enforces a schema has none.
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        if any(caps):
            body[self.cap_field] = min(cap for cap in caps if cap)
        return body | {"model": model} | ({"stream": True} if self.is_streamed else {})

    def after(self, fault: Fault, body: Mapping[str, Any], request: ModelRequest) -> "Wording | None":
        """Return the wording to try now that the endpoint has refused `body`, or None. No change is made twice."""
        dialect, field = self.dialect, self.cap_field
        if dialect.api == "chat" and fault.status in (400, 404, 422) and _NAMES_RESPONSES.search(fault.message):
            return replace(self, dialect=replace(dialect, api="responses"))
        if fault.is_about_reasoning and self.extras_of and has_reasoning_of(self.extras_of, request.messages):
            return replace(self, extras_of=None)
        for optional in _optional_fields(body, dialect) - dialect.refused:
            if fault.names(optional):
                return replace(self, dialect=replace(dialect, refused=dialect.refused | {optional}))
        if field in body and is_cap_too_high(fault, field, body[field]):
            # If it is the budget's cap, the model's own limit is lower, and the budget holds without ours.
            is_ours = self.sends_budget_cap and body[field] == request.max_output_tokens
            return replace(self, sends_budget_cap=False) if is_ours else None
        if field in body and field in CHAT_CAP_FIELDS and fault.names(field) and not self.has_swapped_cap_field:
            other = CHAT_CAP_FIELDS[field == CHAT_CAP_FIELDS[0]]
            return replace(self, dialect=replace(dialect, chat_cap_field=other), has_swapped_cap_field=True)
        way = weaker(self.way, fault)
        return way and replace(self, way=way)


def is_cap_too_high(fault: Fault, field: str, cap: int) -> bool:
    """Return whether the endpoint rejected the output cap for its size, rather than for its field's name."""
    is_named = fault.names(field) or fault.names(str(cap)) or (fault.status == 400 and _NAMES_CAP.search(fault.message))
    return bool(is_named and _CAP_TOO_HIGH.search(fault.message))


def _optional_fields(body: Mapping[str, Any], dialect: Dialect) -> set[str]:
    """Return the fields of this request that it can do without."""
    if dialect.api == "responses":
        return body.keys() & {"include"}
    sends_reasoning = any("reasoning" in message for message in body["messages"])
    return body.keys() & {"stream_options"} | ({"reasoning"} if sends_reasoning else set())
