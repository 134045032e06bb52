"""An assertion that untrusted text reaches no effect unguarded."""

from collections.abc import Iterable

from goalward.analysis import untrusted_flows
from goalward.analysis.flows import run_can_tell
from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.declarations import listed


def assert_guarded(agent: AgentDefinition, *, at_run_time: Iterable[str] = ()) -> None:
    """Fail unless it is proved that no way leads from untrusted text to an effect that nothing guards.

    Args:
        agent: The agent to analyse, as `goalward.analysis.untrusted_flows` does.
        at_run_time: The actions and tools that take `ctx`, which the proof cannot cover. Name them to accept that only
            the run guards their calls.
    """
    __tracebackhide__ = True
    report, accepted = untrusted_flows(agent), listed(at_run_time)
    problems = [
        *map(str, report.unguarded),
        *(run_can_tell(one) for one in report.only_at_run_time if one not in accepted),
    ]
    if problems:
        raise AssertionError("\n".join([f"{agent.name} is not proved to be guarded:", *problems]))
