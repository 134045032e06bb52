"""Follows untrusted text through an agent's definition, as a run follows it through its data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from goalward.analysis.flows import Flow, FlowReport, Guard
from goalward.analysis.tools import sources_named_by
from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.authoring.definition.as_tool import AgentAsTool
from goalward.authoring.definition.callables import open_parameters
from goalward.authoring.tools.handoffs import Handoff
from goalward.authoring.tools.mcp import McpServer, guards_of, may_be_untrusted
from goalward.authoring.tools.rules import Rule
from goalward.authoring.tools.tool_interface import Tool, ToolSource, as_tool
from goalward.planning import Action, Slot
from goalward.protocol.untrusted import action_source, input_source, tool_source

Ways = dict[str, tuple[str, ...]]
"""By source, the actions and agents that its text has come through."""

_DECIDES = "nothing guards it: the text decides whether it runs, and is not among its inputs. Add approval=True"
_ACTS_ITSELF = "nothing guards it: it reads the text and acts in its own code. Read in one step, and act in another"
_ALWAYS_SAFE = "nothing guards it: its safe_if looks at no argument"


def untrusted_flows(agent: AgentDefinition) -> FlowReport:
    """List each way from untrusted text to a side effect or an outbound call, and what guards it.

    It covers planned steps and declared agents, with their hand-offs and the agents that they have as tools. It takes
    every branch to be possible, connects to no MCP server, and does not judge what a rule in `safe_if` lets through.

    Args:
        agent: The agent to analyse.
    """
    search = _Search()
    search.follow(agent, {}, is_refusing=False)
    return FlowReport(tuple(search.sources), tuple(search.flows.values()), tuple(search.unknown))


def _via(ways: Ways, name: str) -> Ways:
    return {source: through if name in through else (*through, name) for source, through in ways.items()}


def _merged(*all_ways: Ways) -> Ways:
    """Return one way from each source: the first that is given."""
    return {source: way for ways in reversed(all_ways) for source, way in ways.items()}


def _own_source(tool: Tool | McpServer) -> Ways:
    if isinstance(tool, McpServer):
        return {f"the MCP server {tool.name}": ()} if may_be_untrusted(tool) else {}
    return {tool_source(tool.policy.name): ()} if tool.policy.untrusted else {}


def _named_in(function: object) -> Ways:
    """Return the sources that a function's code refers to."""
    return _merged(*map(_own_source, sources_named_by(function)))


def _read_inside(tool: Tool | McpServer) -> Ways:
    return {} if isinstance(tool, McpServer) else _named_in(tool.function)


class _Search:
    def __init__(self) -> None:
        self.sources: dict[str, None] = {}
        self.flows: dict[tuple[str, str, Guard], Flow] = {}
        self.unknown: dict[str, None] = {}
        self._under_way: list[AgentDefinition] = []

    def follow(self, agent: AgentDefinition, given: Ways, *, is_refusing: bool) -> Ways:
        """Note the flows in a run that a caller with these ways starts, and return the ways into what it gives back."""
        if self._under_way.count(agent) > 1:  # A circle of sub-agents. One round of it has shown all that it adds.
            return {}
        self._under_way.append(agent)
        is_refusing |= agent.options.on_untrusted == "refuse"
        input: Ways = {input_source(agent.name): ()} if agent.untrusted_input else {}
        if agent.loop:
            ways = self._follow_loop(agent, _merged(given, input), is_refusing)
        else:
            ways = _Steps(self, agent, given, input, is_refusing).follow()
        self._under_way.pop()
        self.sources |= dict.fromkeys(ways)
        return ways

    def note(self, ways: Ways, effect: str, guard: Guard, detail: str) -> None:
        for source, through in ways.items():
            self.flows.setdefault((source, effect, guard), Flow(source, through, effect, guard, detail))

    def note_asking(self, ways: Ways, effect: str, safe_if: Sequence[str], is_refusing: bool) -> None:
        """Note the flows into an effect that the run asks about or refuses, unless the rules in `safe_if` hold."""
        what = "it is refused" if is_refusing else "a person must approve it"
        guard: Guard = "safe_if" if safe_if else "refusal" if is_refusing else "approval"
        self.note(ways, effect, guard, f"{what}, unless {' and '.join(safe_if)} holds" if safe_if else what)

    def _follow_loop(self, agent: AgentDefinition, given: Ways, is_refusing: bool) -> Ways:
        """A model may call its tools in any order, so each source reaches each of them."""
        agents = _handed_to(agent)
        offered = [tool for one in agents for tool in _tools_of(one)]
        inputs: Ways = {input_source(one.name): () for one in agents if one.untrusted_input}
        prompts = [_named_in(one.loop.system) for one in agents if one.loop]
        tools = [one for one in offered if not isinstance(one, AgentAsTool)]
        inner = [
            (one, found)
            for one in offered
            if isinstance(one, AgentAsTool) and (found := declared_agents.find(one.agent))
        ]
        returned = (self.follow(found, {}, is_refusing=is_refusing or _refuses(one)) for one, found in inner)
        ways = _via(
            _merged(given, inputs, *prompts, *map(_own_source, tools), *map(_read_inside, tools), *returned), agent.name
        )
        for one, found in inner if ways else ():
            self.follow(found, ways, is_refusing=is_refusing or _refuses(one))
        for tool in tools:
            if isinstance(tool, McpServer):
                for name, (has_approval, safe_if) in guards_of(tool).items():
                    self._note_tool(ways, f"{name} of {tool.name}", has_approval, safe_if, is_refusing)
                self.note_asking(ways, f"any other tool of {tool.name} that may write", (), is_refusing)
                continue
            if tool.policy.can_do_harm:
                self._note_tool(ways, tool.policy.name, tool.approval is True, tool.safe_if, is_refusing)
            if tool.policy.side_effect:
                self.note(_read_inside(tool), tool.policy.name, "nothing", _ACTS_ITSELF)
            if tool.offer().takes_context:
                self.unknown[tool.policy.name] = None
        return ways

    def _note_tool(self, ways: Ways, name: str, has_approval: bool, safe_if: Sequence[Rule], is_refusing: bool) -> None:
        rules = () if has_approval else safe_if
        if rules and not any(open_parameters(rule.function) for rule in rules):
            self.note(ways, name, "nothing", _ALWAYS_SAFE)
        else:
            self.note_asking(ways, name, [rule.name for rule in rules], is_refusing)


def _refuses(tool: AgentAsTool) -> bool:
    return tool.options.get("on_untrusted") == "refuse"


def _handed_to(agent: AgentDefinition) -> list[AgentDefinition]:
    """Return a declared agent, and all that can be handed its loop."""
    agents = [agent]
    for one in agents:  # It grows meanwhile.
        targets = (value.target() for value in (one.loop.tools if one.loop else ()) if isinstance(value, Handoff))
        agents += [target for target in dict.fromkeys(targets) if target not in agents]
    return agents


def _tools_of(agent: AgentDefinition) -> Iterator[Tool | McpServer | AgentAsTool]:
    for value in agent.loop.tools if agent.loop else ():
        if isinstance(value, McpServer | AgentAsTool):
            yield value
        elif not isinstance(value, ToolSource):
            yield as_tool(value)


class _Steps:
    """Follows the text through the messages of a planned agent, and through what decides which steps run."""

    def __init__(self, search: _Search, agent: AgentDefinition, caller: Ways, input: Ways, is_refusing: bool) -> None:
        self._search, self._agent, self._caller, self._is_refusing = search, agent, caller, is_refusing
        self._blueprint = blueprint = agent.blueprint()
        self._domain = blueprint.domain
        given = (*blueprint.inputs, *blueprint.optional_inputs)
        self._marked: defaultdict[str, Ways] = defaultdict(dict, {cls.__name__: input for cls in given})
        """By a message's class, the text that it may hold."""
        self._decided: defaultdict[str, Ways] = defaultdict(dict)
        """By a message's class or a flag, the text that may decide whether a run has it."""

    def follow(self) -> Ways:
        """Note the flows, and return the ways into anything that the run makes."""
        for _ in self._domain.actions:  # No way needs more steps than there are actions.
            if not sum(map(self._spread, self._domain.actions)):
                break
        for action in self._domain.actions:
            self._note_flows(action)
        return _merged(
            self._caller, *self._marked.values(), *self._decided.values(), *map(self._read_by, self._domain.actions)
        )

    def _spread(self, action: Action) -> bool:
        """Pass what reaches an action on to what it makes, and return whether any of that is new."""
        declared = self._agent.actions[action.name]
        if declared.is_question and not declared.is_wait:  # Its output is a person's.
            return False
        given, read = self._given_to(action), self._read_by(action)
        marks = _merged(read, {} if declared.is_wait else _via(given, action.name))
        deciding = {} if declared.approval is True else _via(_merged(self._deciding(action), given), action.name)
        changes = [(self._marked, name, marks) for name in filter(None, action.outputs)]
        changes += [(self._decided, name, deciding) for name in filter(None, action.outputs)]
        changes += [(self._decided, flag, _merged(marks, deciding)) for flag in (*action.establishes, *action.revokes)]
        news = [(known, name, ways) for known, name, ways in changes if ways.keys() - known[name].keys()]
        for known, name, ways in news:
            known[name] = _merged(known[name], ways)
        return bool(news)

    def _note_flows(self, action: Action) -> None:
        search, declared, given = self._search, self._agent.actions[action.name], self._given_to(action)
        if declared.signature.context:
            search.unknown[action.name] = None
        if not (action.side_effect or declared.outbound):
            return
        safe_if = () if declared.approval is True else self._blueprint.policies[action.name].safe_if or ()
        search.note_asking(given, action.name, [f'"{one.name}"' for one in safe_if], self._is_refusing)
        deciding = {} if given else self._deciding(action)
        if declared.approval is True:
            search.note_asking(deciding, action.name, (), is_refusing=False)
        else:
            search.note(deciding, action.name, "nothing", _DECIDES)
        if action.side_effect:
            search.note(dict.fromkeys(self._read_by(action), ()), action.name, "nothing", _ACTS_ITSELF)

    def _read_by(self, action: Action) -> Ways:
        """Return the sources that the action is itself, or that its code names."""
        declared = self._agent.actions[action.name]
        named = _via(_named_in(declared.function), action.name)
        return _merged({action_source(action.name): ()} if declared.untrusted else {}, named)

    def _given_to(self, action: Action) -> Ways:
        return _merged(self._caller, *self._in_slots(self._marked, action.inputs))

    def _deciding(self, action: Action) -> Ways:
        """Return the text that can decide whether the action runs: by a flag, a condition, or an earlier such step."""
        conditions = [self._domain.condition[name] for name in action.requires if name in self._domain.condition]
        judged = [slot for condition in conditions for slot in condition.inputs]
        derived = self._marked.values() if self._agent.beliefs and action.requires else ()
        return _merged(
            *(self._decided[name] for name in action.requires),
            *self._in_slots(self._marked, judged),
            *self._in_slots(self._decided, (*judged, *action.inputs)),
            *derived,
        )

    def _in_slots(self, known: dict[str, Ways], slots: Iterable[Slot]) -> list[Ways]:
        return [ways for slot in slots for name, ways in known.items() if self._domain.fits(name, slot)]
