"""Makes cases of runs that have happened."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from goalward.authoring.definition.agent_definition import AgentDefinition, declared_agents
from goalward.evals.case import Case, inputs_by_class
from goalward.observe.trace import Asked, Trace
from goalward.protocol.events import ToolCalled
from goalward.protocol.stored_results import READER
from goalward.protocol.tenants import tenant_of
from goalward.replay.chosen_runs import checked_actions


def cases_from_runs(agent: AgentDefinition, traces: Iterable[Trace], *, recorded: Iterable[str] = ()) -> list[Case]:
    """Return a case for each run, and one for the turns of each conversation, with tools' results and answers.

    What an approver has edited becomes a call that is expected, and what one has denied a call that is never made.

    Args:
        agent: Today's agent, which says which actions have a side effect.
        traces: Those of runs that have ended.
        recorded: Further actions whose outputs are kept, such as those that do I/O of their own.
    """
    kept, groups = checked_actions(list(recorded), {agent.name: agent}, "record"), dict[str, list[Trace]]()
    for trace in sorted(traces, key=lambda trace: trace.started_at):
        groups.setdefault(trace.conversation or trace.run, []).append(trace)
    return [_case(id, turns, agent, kept) for id, turns in groups.items()]


def _case(id: str, turns: Sequence[Trace], agent: AgentDefinition, kept: Collection[str]) -> Case:
    first, outputs = turns[0], list[dict[str, Any]]()
    case: dict[str, Any] = {"calls": [], "never": [], "results": {}, "recorded": [], "answers": {}}
    for trace in (one for turn in turns for one in turn.with_sub_runs):
        own = agent if trace.agent == agent.name else declared_agents.find(trace.agent)
        effects = [name for name, action in own.actions.items() if action.side_effect] if own else []
        calls = {c.ref: c for step in trace.steps_and_items for c in step.calls if isinstance(c, ToolCalled)}
        for step in trace.steps_and_items:
            if step.action in (*effects, *kept) and step.status in ("completed", "undone") and not step.items:
                output = case["results"][step.action] = step.output and step.output.data
                outputs.append({"name": step.action, "arguments": inputs_by_class(step.inputs), "result": output})
        for call in calls.values():
            if (call.ran or not call.error) and not call.interrupted and call.tool != READER:
                outcome = {"error": call.error} if call.error else {"result": call.result}
                case["recorded"].append({"name": call.tool, "arguments": call.arguments, **outcome})
        for asked in trace.requests:
            _note_answer(case, asked, trace, calls.get(asked.request.tool_call or ""))
    times = Counter(one["name"] for one in outputs)
    case["recorded"] += [one for one in outputs if times[one["name"]] > 1]  # `results` has only the last of those.
    given = first.options if isinstance(first.options, dict) else {}
    case["options"] = {name: given[name] for name in ("goal", "tags") if given.get(name)}
    case["options"] |= {"tenant": tenant} if (tenant := tenant_of(first.run)) else {}
    start = {"messages": [turn.input for turn in turns]} if first.conversation else {"input": first.input}
    return Case.model_validate({"id": id, **start, **{name: value for name, value in case.items() if value}})


def _note_answer(case: dict[str, Any], asked: Asked, trace: Trace, call: ToolCalled | None) -> None:
    request, answer, name = asked.request, asked.answer, asked.request.name
    if answer is None:
        return
    if request.kind != "approval":
        step = next((one for one in trace.steps if one.number == request.step and not request.tool_call), None)
        if answer.verdict == "denied" or (step and step.output):
            case["answers"][name] = step.output.data if step and step.output else False
    elif answer.verdict == "denied":
        case["never"].append({"name": name, "arguments": call.arguments if call else {}})
        case["answers"].setdefault(name, bool(call))  # Other calls of the tool may be right. `never` stops this one.
    elif answer.verdict == "approved":
        case["answers"][name] = True
        if answer.edit and call:  # A model that errs again must get a score, and so a result.
            case["calls"].append({"name": name, "arguments": answer.edit})
            case["results"][name] = call.result
