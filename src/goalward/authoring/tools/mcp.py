"""An MCP server's tools, used like any others."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from goalward.authoring.definition.declarations import listed
from goalward.authoring.definition.signature import BaseContext, caller_scope
from goalward.authoring.tools.mcp_connection import McpConnection, NotSent
from goalward.authoring.tools.mcp_content import for_code, offered_names, result_value
from goalward.authoring.tools.mcp_http import Headers, McpHttp
from goalward.authoring.tools.rules import Rule, Rules, read_rules, with_rules
from goalward.authoring.tools.tool_interface import Tool, ToolSource
from goalward.core import retry_loop
from goalward.core.copying import with_fields
from goalward.core.errors import DefinitionError, GoalwardError, NotApplied, ToolError
from goalward.core.secrets import keep_secret
from goalward.core.text.display import choices
from goalward.identity.registry import Registry
from goalward.protocol.calls import ToolPolicy
from goalward.protocol.chat import ToolSchema
from goalward.protocol.mcp_tasks import Unfinished
from goalward.protocol.references import as_text
from goalward.protocol.supervision import Retry

SOURCE_PREFIX = "mcp:"
_SECRET_VARIABLE = re.compile(r"key|token|secret|password", re.IGNORECASE)
_SECONDS_TO_GET_THROUGH = 5
"""How long a call that the server certainly did not get is tried again, as while it restarts."""
_FRESH_SECONDS = 1
"""How long a list of tools is reused, so that a call is run by the list that it was just offered from."""

declared_servers: Registry["McpServer"] = Registry(
    lambda server: f'Two MCP servers are named "{server.name}". Give each its own name.',
    lambda server: server._made_from,
)
"""Every `McpServer` of this process, by name. A worker finds a call's server here."""


class McpServer(ToolSource):
    """An MCP server whose tools a model or an action can call.

    Declare it at module level and pass it in `tools=`. Each worker connects on first use. It needs the `mcp` extra.

    A server's program ends with its worker, even a killed one.

    - A call that met a refused connection, a 401 or a lost session was not applied. It is tried again for up to 5 s.
    - A form becomes a question, and denying that declines it. This needs a server of the version 2026-07-28 or later,
      since older ones hold a connection for the answer.
    - If the server makes a call a task, the run follows it across crashes of either side, and `timeout` limits each
      request and not the task. A cancel of the run cancels the task, which leaves a side effect's outcome unknown.
    - A name that endpoints would refuse, such as `a.b`, is offered as `a_b`, with a short hash if that is taken.
    - A result is its text, followed by a line of JSON if its structured content says more. Images and PDFs reach a
      model as attachments, and `ctx.call` returns them as the text's `.attachments`. Other files leave a note.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Headers | None = None,
        auth: Any = None,
        only: Sequence[str] | None = None,
        side_effects: Sequence[str] = (),
        reads: Sequence[str] = (),
        approvals: Sequence[str] = (),
        requires: Mapping[str, Rules] | None = None,
        trusted: bool = False,
        outbound: Sequence[str] = (),
        safe_if: Mapping[str, Rules] | None = None,
        timeout: float = 60,
        retry: Retry | None = None,
        prefix: str = "",
        errors_mean_not_applied: bool | Sequence[str] = False,
    ) -> None:
        """Declare the server, without connecting to it. Give either `command` or `url`.

        The options that list tools use the server's own names for them.

        Args:
            name: The name by which workers find the server, and errors refer to it. Each server needs its own.
            command: The program to start and its arguments, for a server that speaks over standard input and output.
            env: Environment variables for that program. A value is hidden in error messages if its variable's name has
                "key", "token", "secret" or "password" in it.
            url: The address of a server that speaks streamable HTTP.
            headers: HTTP headers for each request to `url`, or a function that is asked for them before each one, as
                for a token that is renewed. It may be async. Their values are hidden in error messages.
            auth: An `httpx2.Auth`, such as the MCP SDK's `OAuthClientProvider`.
            only: The tools to offer. By default, all of them.
            side_effects: The tools that must not run twice. Each call is sent at most once, even across a crash,
                because MCP has no idempotency key.
            reads: The tools that are safe to send again after a crash or a time-out, beside those that the server
                marks as read-only or idempotent. The caller of any other is told that its outcome is unknown.
            approvals: The tools that wait for a person's approval before each call.
            requires: For some tools, the rules that must hold before each call, as for `@tool`. A rule gets JSON data,
                and needs a default for an argument that the model may leave out.
            trusted: True if nobody outside can put text into its results. Otherwise they are untrusted, but for those
                of tools that the server marks with `openWorldHint: false`.
            outbound: The tools that only read, but send their arguments where others can see them, as a fetch does.
                After untrusted text they need an approval, as all do that are not known to only read.
            safe_if: For some tools, the rules under which untrusted text calls for no approval, as for `@tool`.
            timeout: Seconds for connecting and listing the tools, and for one attempt at a call.
            retry: How often to try a call that is not a side effect before the caller is told of an error. By default,
                once.
            prefix: Put before each tool's name, for servers whose names clash. Both "crm" and "crm_" give `crm_search`.
            errors_mean_not_applied: The side effects, or True for all, that certainly did not happen when the server
                answers with an error result. Otherwise such an error leaves the outcome unknown, and ends the run.

        Raises:
            DefinitionError: Both or neither of `command` and `url` are given, `command` is a string, or `prefix` or
                `errors_mean_not_applied` cannot work.
        """
        if bool(command) == bool(url) or isinstance(command, str):
            raise DefinitionError(f'MCP server "{name}": pass either command=["program", "argument"] or url=.')
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
            raise DefinitionError(f'MCP server "{name}": prefix= takes up to 32 ASCII letters, digits, _ and -.')
        if not (isinstance(headers, Mapping | None) or callable(headers)) or (auth and not url):
            raise DefinitionError(f'MCP server "{name}": headers= takes a mapping or a function, and auth= needs url=.')
        self.name: str = name
        self._reads = listed(reads)
        if both := [one for one in self._reads if one in listed(side_effects)]:
            raise DefinitionError(f'MCP server "{name}": "{both[0]}" is in reads= and in side_effects=. Keep one.')
        command, headers = (
            command and [os.fspath(part) for part in command],
            headers if callable(headers) else dict(headers or {}),
        )
        self._only = None if only is None else listed(only)
        self._side_effects, self._approvals = listed(side_effects), listed(approvals)
        self._declining = (
            self._side_effects if errors_mean_not_applied is True else listed(errors_mean_not_applied or ())
        )
        if others := [one for one in self._declining if one not in self._side_effects]:
            raise DefinitionError(
                f'MCP server "{name}": errors_mean_not_applied= has "{others[0]}"; side_effects= must too.'
            )
        self._prefix = prefix + "_" if prefix[-1:].isalnum() else prefix
        self._timeout, self._retry = timeout, retry
        self._is_trusted, self._outbound = trusted is True, listed(outbound)
        options = repr((vars(self), command, env, url, None if callable(headers) else headers))
        label, scope = f'MCP server "{name}"', caller_scope()
        if not (isinstance(requires, Mapping | None) and isinstance(safe_if, Mapping | None)):
            raise DefinitionError(
                f'{label}: requires= and safe_if= map its tools to rules, as in {{"refund": [rule]}}.'
            )
        self._rules = {tool: read_rules(rules, label, scope) for tool, rules in (requires or {}).items()}
        self._safe_if = {tool: read_rules(rules, label, scope, "safe_if") for tool, rules in (safe_if or {}).items()}
        checks = [
            (option, tool, rule.function)
            for option, by_tool in (("requires", self._rules), ("safe_if", self._safe_if))
            for tool, rules in by_tool.items()
            for rule in rules
        ]
        self._made_from: object = (options, *checks, *filter(None, [callable(headers) and headers, auth]))
        self._connection = McpConnection(
            name, command, env, McpHttp(url, headers, auth, timeout) if url else None, timeout
        )
        self._tools: dict[str, Tool] | None = None
        """By the server's own names."""
        self._listed_at = 0.0
        for variable, value in (env or {}).items():
            if _SECRET_VARIABLE.search(variable):
                keep_secret(value)
        declared_servers.add(name, self)

    async def tools(self) -> list[Tool]:
        """Return the server's tools as it lists them now, limited to `only`.

        Raises:
            ToolError: The server cannot be reached, and has never been.
            GoalwardError: An option names a tool that the server lacks, or a rule an argument that its tool lacks.
        """
        return list((await self._list()).values())

    async def tool(self, name: str) -> Tool:
        """Return one of the server's tools, to pass to `ctx.call`.

        Args:
            name: The server's name for the tool, or the name under which it is offered.

        Raises:
            GoalwardError: The server cannot be reached, or has no such tool among those that `only` allows.
        """
        tools = await self._list()
        offered = {tool.policy.name: tool for tool in tools.values()}
        if found := tools.get(name) or offered.get(name):
            return found
        raise GoalwardError(f'MCP server "{self.name}" has no tool "{name}". {choices(name, tools, "tools")}')

    async def _find(self, name: str) -> Tool:
        """As `tool`, for a worker that is about to run a call."""
        is_fresh = time.monotonic() - self._listed_at < _FRESH_SECONDS
        return self._tools[name] if is_fresh and self._tools and name in self._tools else await self.tool(name)

    async def _list(self) -> dict[str, Tool]:
        """Ask the server for its tools. While it is down the last list holds, so that only calls of them fail."""
        try:
            entries = {found.name: found for found in await self._connection.use(_list_tools, self._timeout)}
        except ToolError:
            if self._tools is None:
                raise
            self._listed_at = time.monotonic()
            return self._tools
        guarded = (*self._side_effects, *self._approvals, *self._rules, *self._outbound, *self._safe_if)
        for name in (*(self._only or ()), *self._reads, *guarded):
            if name not in entries:
                raise GoalwardError(f'MCP server "{self.name}" has no tool "{name}". {choices(name, entries, "tools")}')
        names = offered_names((name for name in entries if self._only is None or name in self._only), self._prefix)
        self._tools = tools = {name: self._wrap(entries[name], offered) for name, offered in names.items()}
        self._listed_at = time.monotonic()
        return tools

    def _wrap(self, entry: Any, name: str) -> Tool:
        """Return a `Tool`, called `name`, for one entry in the server's list of tools."""
        hints = entry.annotations
        only_reads = entry.name in self._reads or bool(hints and hints.read_only_hint)
        policy = ToolPolicy(
            name=name,
            source=SOURCE_PREFIX + self.name,
            side_effect=entry.name in self._side_effects,
            approval=entry.name in self._approvals,
            timeout=self._timeout,
            idempotent=False if entry.name in self._side_effects else None,  # The protocol has no idempotency key.
            retry=Retry(1) if entry.name in self._side_effects else self._retry,
            untrusted=not (self._is_trusted or (hints and hints.open_world_hint is False)),
            outbound=entry.name not in self._side_effects and (entry.name in self._outbound or not only_reads),
        )
        schema = ToolSchema(name=name, description=entry.description or "", parameters=entry.input_schema)
        rules, safe_if = self._rules.get(entry.name, ()), self._safe_if.get(entry.name, ())
        for rule in (*rules, *safe_if) if "properties" in schema.parameters else ():
            rule.check_names(schema.parameters["properties"], f'Tool "{name}" of the MCP server "{self.name}"')
        tool = _McpTool(with_rules(policy, rules, safe_if), schema, self, entry.name)
        tool.may_write = not (policy.side_effect or only_reads or (hints and hints.idempotent_hint))
        tool.is_harmless = bool(only_reads)
        return tool

    async def _call(self, name: str, arguments: dict[str, Any], before: Unfinished | None = None) -> Any:
        """Call a tool, and return an `Unfinished` or what `result_value` makes of it. Raise ToolError or NotApplied."""
        from goalward.authoring.tools.mcp_rounds import call_round

        give_up_at, is_task = time.monotonic() + min(self._timeout / 2, _SECONDS_TO_GET_THROUGH), before and before.task
        if before and before.is_abandoned and not is_task:
            raise NotApplied("not sent: the server's question was not answered")
        try:
            result = await retry_loop.retry(
                lambda: self._connection.use(
                    lambda client: call_round(client, name, arguments, before), self._timeout * 0.8 if is_task else None
                ),
                lambda error: isinstance(error, NotSent) and not is_task and time.monotonic() < give_up_at,
                longest_pause=min(1, self._timeout / 4),
            )
        except ToolError as error:
            if before and is_task and not before.is_abandoned:  # The task outlives the server's outage.
                return with_fields(before, questions=())
            is_unsent = isinstance(error, NotSent) and not is_task and name in self._side_effects
            raise NotApplied(f"not sent: {error}") if is_unsent else error from None
        if isinstance(result, Unfinished):
            return result
        if isinstance(result, Exception):
            raise result
        parts = [part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in result.content]
        value = result_value(parts, result.structured_content)
        if result.is_error:
            message = "the server gave no reason" if value is None else as_text(for_code(value))
            raise NotApplied(message) if name in self._declining else ToolError(message)
        return value


def tools_with_approval() -> list[str]:
    """Return the names of the tools that need approval on any declared server, without connecting to one."""
    return [
        name
        for server in declared_servers.values()
        for name in offered_names(server._approvals, server._prefix).values()
    ]


def unguarded_side_effects(server: McpServer) -> list[str]:
    """Return the server's side effects that have neither a rule nor an approval, without connecting to it."""
    offered = [name for name in server._side_effects if server._only is None or name in server._only]
    return [name for name in offered if name not in server._approvals and not server._rules.get(name)]


def may_be_untrusted(server: McpServer) -> bool:
    return not server._is_trusted


def guards_of(server: McpServer) -> dict[str, tuple[bool, tuple[Rule, ...]]]:
    """Return the tools that the server's options say can do harm, each with its approval and its `safe_if`."""
    names = dict.fromkeys((*server._side_effects, *server._outbound, *server._safe_if))
    offered = (name for name in names if server._only is None or name in server._only)
    return {name: (name in server._approvals, server._safe_if.get(name, ())) for name in offered}


def listed_tools() -> list[Tool] | None:
    """Return the tools of all declared servers, or None if this process has not asked each of them yet."""
    lists = [server._tools for server in declared_servers.values()]
    return None if None in lists else [tool for tools in lists for tool in (tools or {}).values()]


async def find_mcp_tool(server: McpServer, name: str) -> Tool:
    """Return the tool that a call names."""
    return await server._find(name)


class _McpTool(Tool):
    """One tool of an MCP server, which calls it `own_name`."""

    def __init__(self, policy: ToolPolicy, schema: ToolSchema, server: McpServer, own_name: str) -> None:
        self.policy, self.schema, self.approval = policy, schema, policy.approval
        self._server, self._own_name, self.rules = server, own_name, server._rules.get(own_name, ())
        self.safe_if = server._safe_if.get(own_name, ())

    def offer(self) -> ToolPolicy:
        identity = declared_servers.identify(self._server.name, self._server)
        return with_fields(self.policy, identity=with_fields(identity, member=self._own_name))

    def is_same_as(self, other: Tool) -> bool:
        is_namesake = isinstance(other, _McpTool) and self._own_name == other._own_name
        return is_namesake and declared_servers.are_alike(self._server, other._server)  # type: ignore[attr-defined]

    def read_result(self, value: Any) -> Any:
        return for_code(value)

    def bind(self, arguments: dict[str, Any], context: BaseContext) -> Callable[[], Any]:
        return lambda: self._server._call(self._own_name, arguments)

    def bind_to_go_on(self, arguments: dict[str, Any], before: Unfinished) -> Callable[[], Any]:
        return lambda: self._server._call(self._own_name, arguments, before)


async def _list_tools(client: Any) -> list[Any]:
    """Return the server's tools from all pages of its list. Paging stops at 10,000 tools, in case it never ends."""
    page = await client.list_tools(cache_mode="refresh")
    tools = list(page.tools)
    while page.next_cursor and len(tools) < 10_000:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools
