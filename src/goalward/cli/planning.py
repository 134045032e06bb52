"""The commands that read a definition and run nothing: plan and check."""

import contextlib
import re
import sys
from dataclasses import asdict

from goalward import analysis
from goalward.authoring.definition.loading import find_agent, load_agents
from goalward.cli import EXIT_CODES
from goalward.cli.common import begin, err, out, print_json, styled
from goalward.core.text.display import count, printable
from goalward.planning import Domain

_STYLES = {"error": "bold red", "warning": "yellow", "info": "dim"}


def plan(agent: str, app: str | None, goal: str | None, without: list[str], why_not: str | None, format: str) -> int:
    """Print an agent's plan, and why it leaves out the action `why_not`. Returns the exit code: 3 for no plan."""
    begin()
    with contextlib.redirect_stdout(sys.stderr):  # What a module prints as it loads must not get into the output.
        found = find_agent(agent, app)
    answer = None if why_not is None else analysis.why_not(found, why_not, goal, without=without)
    outlook = answer.outlook if answer else analysis.plan_for(found, goal, without=without)
    domain = found.blueprint().domain
    if format == "json":
        why = answer and {key: value for key, value in asdict(answer).items() if key != "outlook"}
        print_json(asdict(outlook) | {"why_not": why})
    else:
        if format == "mermaid":
            print(_mermaid(domain, outlook))
        else:
            _show(domain, outlook)
        console = out if format == "text" else err
        for note in outlook.notes:
            console.print(styled(note, "yellow"))
        if answer:
            console.print(styled(answer.text, "bold"))
    return 0 if outlook.route else EXIT_CODES["stuck"]


def check(target: str | None, as_json: bool, strict: bool) -> int:
    """Check each agent of a file or module, and print the findings. Returns the exit code: 1 if any agent fails."""
    begin()
    with contextlib.redirect_stdout(sys.stderr):
        agents = load_agents(target)
    if target is None:
        err.print(styled("No FILE was named, so these are the bundled agents and not yours.", "yellow"))
    reports = [analysis.check(agent) for agent in agents]
    passed = all(report.passes(strict=strict) for report in reports)
    if as_json:
        print_json({"passed": passed, "agents": [asdict(r) | {"passed": r.passes(strict=strict)} for r in reports]})
    else:
        for report in reports:
            _show_report(report, strict)
        levels = [finding.level for report in reports for finding in report.findings]
        totals = ", ".join(count(levels.count(level), level) for level in ("error", "warning"))
        out.print(styled(f"{count(len(reports), 'agent')}: {totals}", "bold"))
    return 0 if passed else 1


def _headline(outlook: analysis.Outlook) -> str:
    aim = f'"{outlook.goal}"' + (f" without {', '.join(outlook.without)}" if outlook.without else "")
    if outlook.route is None:
        return f"No plan {'was found for' if outlook.status == 'exhausted' else 'reaches'} {aim}: {outlook.reason}"
    quality = "the cheapest" if outlook.status == "optimal" else "the best found within the work budget"
    return f"Plan for {aim}: cost {outlook.route.cost:.12g}, {quality}"


def _show(domain: Domain, outlook: analysis.Outlook) -> None:
    """Print a plan's headline, steps and assumptions."""
    route = outlook.route
    out.print(styled(_headline(outlook), "bold" if route else "bold red"))
    if outlook.goal_description:
        out.print(styled(f"Goal: {outlook.goal_description}"))
    if route is None:
        return
    out.print(styled(f"Input: {', '.join(route.given) or 'none'}"))
    width = max(map(len, route.steps), default=0)
    for number, (step, output) in enumerate(zip(route.steps, route.outputs, strict=True), 1):
        made = f"  → {output}" if output else ""
        after = ", ".join(map(str, outlook.after[number - 1]))
        when = (f"  (after {after})" if after else "  (at once)") if outlook.can_overlap else ""
        out.print(styled(f"{number:>3}. {step:<{width}}  cost {domain.action[step].cost:.12g}{made}{when}"))
    if outlook.can_overlap and outlook.max_parallel > 1:
        out.print(styled(f"Steps overlap as shown, up to {outlook.max_parallel} at a time."))
    elif outlook.can_overlap:
        out.print(styled("Steps would overlap as shown if max_parallel were above 1."))
    if not route.steps:
        out.print(styled("The goal holds from the start."))
    for assumption in route.assumptions:
        out.print(styled(f"Assumes: {assumption}"))


def _show_report(report: analysis.Report, strict: bool) -> None:
    """Print one agent's findings, with its single points of failure on one line for each goal."""
    passed = report.passes(strict=strict)
    out.print(styled(f"{report.agent}: {'ok' if passed else 'FAILED'}", "bold green" if passed else "bold red"))
    needed: dict[str | None, list[str]] = {}
    for finding in report.findings:
        if finding.kind == "single_point_of_failure":
            needed.setdefault(finding.goal, []).append(finding.subject)
        else:
            out.print(styled(f"  {finding.level}: {finding.text}", _STYLES[finding.level]))
    for goal, steps in needed.items():
        out.print(styled(f'  info: single points of failure for "{goal}": {", ".join(steps)}', _STYLES["info"]))
    for note in report.notes:
        out.print(styled(f"  note: {note}", "yellow"))


def _mermaid(domain: Domain, outlook: analysis.Outlook) -> str:
    """Return the plan as a Mermaid flowchart. Each arrow is labelled with the output of the step before it."""
    route, lines = outlook.route, ["flowchart LR"]
    if route is None:
        return f"{lines[0]}\n    none[{_label(_headline(outlook))}]"
    lines.append(f"    s0([{_label(', '.join(route.given) or 'no input')}])")
    nodes = [f"[{_label(f'{step} ({domain.action[step].cost:.12g})')}]" for step in route.steps]
    goal = ": ".join(filter(None, (outlook.goal, outlook.goal_description)))
    nodes.append(f"([{_label(goal)}])")
    for number, (node, output) in enumerate(zip(nodes, (None, *route.outputs), strict=True)):
        lines.append(f"    s{number} -->{f'|{_label(output)}|' if output else ''} s{number + 1}{node}")
    lines += [f"    a{number}>{_label(f'assumes {hope}')}]" for number, hope in enumerate(route.assumptions)]
    return "\n".join(lines)


def _label(text: str) -> str:
    """Return the text as a quoted Mermaid label, with special characters written as entity codes.

    Otherwise Mermaid would interpret any quotes, HTML, Markdown or directives in it.
    """
    return '"' + re.sub(r"[^\w ,.()-]|\b_|_\b", lambda match: f"#{ord(match[0])};", printable(text)) + '"'
