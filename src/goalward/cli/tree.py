"""Renders a trace as a tree for the terminal."""

from datetime import datetime

from rich.text import Text
from rich.tree import Tree

from goalward.cli.common import styled
from goalward.cli.live import answer_command
from goalward.core.text.display import count, preview, step_name
from goalward.observe.describe import describe
from goalward.observe.trace import Step, Trace
from goalward.protocol.events import MessageReceived, ModelCalled, Steered, ToolCalled
from goalward.protocol.keys import enclosing_call
from goalward.protocol.request_wording import awaited

STATE_STYLES = {
    "completed": "green",
    "failed": "red",
    "stuck": "red",
    **dict.fromkeys(("waiting", "cancelled", "stopped", "blocked", "interrupted", "undone"), "yellow"),
}
_MOST_ITEMS = 20


def trace_tree(trace: Trace) -> Tree:
    """Return a run's tree: its plans, requests and steps in time order, then its result, cost and checks."""
    goal = f" → {trace.goal.name}" if trace.goal else ""
    header = styled(f"{trace.run}  {trace.agent}{goal}  ", "bold") + _state(trace.status)
    if trace.duration_seconds is not None:
        header.append_text(styled(f"  {trace.duration_seconds:.2f} s", "not bold dim"))
    tree = Tree(header, guide_style="dim")
    about = {"goal": trace.goal and trace.goal.description, "planner": trace.planner, "beliefs": trace.beliefs}
    tree.children += [Tree(styled(f"{label}: {text}", "dim")) for label, text in about.items() if text]
    if trace.retry_of:
        tree.add(styled(f"retry of {trace.retry_of}", "dim"))
    parts: list[tuple[datetime, int, Tree]] = [(s.started_at or trace.started_at, 2, _step(s)) for s in trace.steps]
    parts += [
        (one.at, -1, Tree(styled(describe(one), "yellow" * (one.type == "input_checked")))) for one in trace.input_check
    ]
    for plan in trace.plans:
        node = Tree(styled(describe(plan), "cyan" if plan.type == "planned" else "yellow"))
        if plan.assumptions:
            node.add(styled(f"hopes that {'; '.join(plan.assumptions)}", "dim"))
        parts.append((plan.at, 0, node))
    for asked in trace.requests:
        request = asked.request
        tense = "waits" if trace.is_open and not asked.answer else "waited"
        verb = f"{tense} for {awaited(request)}" if request.kind == "message" else "asked"
        node = Tree(styled(f"{verb}: {request.text}", "yellow"))
        if asked.answer:
            node.add(styled(f"{describe(asked.answer)} at {asked.answer.at.astimezone():%Y-%m-%d %H:%M:%S}"))
        elif trace.is_open:
            node.add(styled(answer_command(trace.run, asked.request)))
        parts.append((asked.at, 1, node))
    parts += [(delay.at, 1, Tree(styled(delay.reason, "yellow"))) for delay in trace.delays]
    sent: list[MessageReceived | Steered] = [*trace.messages, *trace.steering]
    parts += [(one.at, 1, Tree(styled(describe(one), "red" if one.dropped else "cyan"))) for one in sent]
    tree.children += [node for *_, node in sorted(parts, key=lambda part: part[:2])]
    if trace.status == "completed":
        tree.add(styled(f"result: {preview(trace.result, 500)}"))
        if trace.left_standing:
            tree.add(styled(f"done, not needed and not undone: {', '.join(trace.left_standing)}", "yellow"))
    elif trace.delay:
        tree.add(styled(f"now {trace.delay}", "yellow"))
    elif trace.reason:
        tree.add(styled(trace.reason, "red"))
    tree.add(styled(f"cost: {trace.cost_summary}"))
    broken = [check.name for check in trace.checks if not check.passed]
    verdict = f"failed {', '.join(broken)}" if broken else f"all {len(trace.checks)} passed"
    tree.add(styled(f"checks: {verdict}. {trace.checks_note}", "red" if broken else "dim"))
    return tree


def _add_calls(node: Tree, step: Step) -> None:
    """Add the step's calls and compactions in order, with what a tool has called and spent under its call."""
    happened = sorted((*step.compactions, *step.calls), key=lambda one: one.at) if step.compactions else step.calls
    branches = [Tree(styled(describe(one), "red" if getattr(one, "error", None) else "")) for one in happened]
    tools = {one.ref: branch for one, branch in zip(happened, branches, strict=True) if isinstance(one, ToolCalled)}
    for one, branch in zip(happened, branches, strict=True):
        tools.get(enclosing_call(one.ref, tools) or "", node).children.append(branch)
        if isinstance(one, ModelCalled) and one.text:
            branch.add(styled(preview(one.text), "italic"))
    for spent in step.spent:
        tools.get(spent.tool_call or "", node).add(styled(describe(spent)))


def _step(step: Step) -> Tree:
    """Return a step's subtree: its inputs, calls, sub-runs, and output or error."""
    notes = ["kept from the earlier attempt"] if step.kept else []
    notes += [f"{step.duration_seconds:.2f} s"] if step.duration_seconds is not None else []
    notes += [count(step.attempts, "attempt")] if step.attempts > 1 else []
    notes += [str(step.item_count)] if step.item_count else []
    node = Tree(
        styled(f"{step_name(step.number, step.item)}. {step.action}  ", "bold")
        + _state(step.status)
        + styled(f"  {', '.join(notes)}", "not bold dim")
    )
    for message in step.inputs:
        node.add(styled(f"in: {message.type} {preview(message.data)}", "dim"))
    _add_calls(node, step)
    for sub_run in step.sub_runs:
        node.children.append(trace_tree(sub_run.trace) if sub_run.trace else Tree(styled(sub_run.run)))
    # Those that need a look come first, since a long list is cut short.
    shown = sorted(step.items, key=lambda item: item.status == "completed")[:_MOST_ITEMS]
    node.children += [_step(item) for item in sorted(shown, key=lambda item: item.item or 0)]
    if more := len(step.items) - len(shown):
        node.add(styled(f"and {count(more, 'more item')}, which --json shows", "dim"))
    if step.discarded:
        node.add(styled(f"discarded: {step.discarded}", "yellow"))
    if step.output:
        node.add(styled(f"out: {step.output.type} {preview(step.output.data)}"))
    if step.error:
        node.add(styled(step.error + (f" ({step.where})" if step.where else ""), "red"))
    if step.escalation:
        node.add(styled(describe(step.escalation), "yellow"))
    if step.undo_error:
        node.add(styled(f"could not be undone: {step.undo_error}", "red"))
    return node


def _state(state: str) -> Text:
    return styled(state, STATE_STYLES.get(state, ""))
