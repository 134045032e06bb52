"""Checks each answer with code that no planner shares, and holds the results against the targets."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any


@dataclass(frozen=True)
class Result:
    problem: str
    actions: int
    status: str
    """The planner's claim, `timeout` or `error`; `WRONG` if the claim or the plan does not stand."""
    seconds: float
    megabytes: float
    ratio: float | None
    """The plan's cost over the known optimum."""

    @property
    def proved(self) -> bool:
        return self.status in ("optimal", "unsolvable")

    @property
    def answered(self) -> bool:
        return self.proved or self.status in ("feasible", "plan")


def judge(path: Path, answer: dict[str, Any]) -> Result:
    problem = json.loads(path.read_text())
    status, optimum, ratio = answer["status"], problem["optimal_cost"], None
    if answer["steps"] is not None:
        cost = _cost(problem, answer["steps"])
        if cost is None or optimum is None or (status == "optimal" and abs(cost - optimum) > 1e-9):
            status = "WRONG"
        else:
            ratio = cost / optimum if optimum else float("inf") if cost else 1.0
    elif status == "unsolvable" and optimum is not None:
        status = "WRONG"
    return Result(path.stem, len(problem["actions"]), status, answer["seconds"], answer["megabytes"], ratio)


def _cost(problem: dict[str, Any], steps: list[str]) -> float | None:
    """None if the plan is invalid."""
    actions = {action["name"]: action for action in problem["actions"]}
    state, cost = set(problem["init"]), 0.0
    for step in steps:
        if step not in actions or not state.issuperset(actions[step]["pre"]):
            return None
        state = state.difference(actions[step]["del"]).union(actions[step]["add"])
        cost += actions[step]["cost"]
    return cost if state.issuperset(problem["goal"]) else None


def verdicts(results: dict[str, list[Result]]) -> list[tuple[bool, str]]:
    """Each target that these problems bear on: whether it is met, and the figures."""
    ours = results["goalward"]
    agents = [r for r in ours if r.problem.startswith("agent-")]
    wrong = sum(r.status == "WRONG" for r in ours)
    found = [(not wrong, f"no invalid plan or wrong claim: {wrong} in {len(ours)} problems")]
    if small := [r for r in agents if r.actions <= 100]:
        found.append(_share("up to 100 actions, all proved", [r.proved for r in small], 1, 1))
        found += _slowest("up to 30 actions", [r for r in small if r.actions <= 30], 0.005)
        found += _slowest("up to 100 actions", small, 0.05)
    if large := [r for r in agents if r.actions > 100]:
        ratio, memory = max(r.ratio or 1 for r in large), max(r.megabytes for r in large)
        found += [
            _share("over 100 actions, all answered", [r.answered for r in large], 1, 1),
            _share("over 100 actions, at least 7 in 9 proved", [r.proved for r in large], 7, 9),
            (ratio <= 1.15, f"over 100 actions, within 1.15× of the optimum: at worst {ratio:.3f}×"),
            *_slowest("over 100 actions", large, 0.5),
            (memory < 200, f"over 100 actions, under 200 MB: at most {memory:.0f} MB"),
        ]
    if contests := [r for r in ours if r.problem.startswith("ipc-")]:
        found.append(_share("competition problems, all answered", [r.answered for r in contests], 1, 1))
        found.append(_share("competition problems, at least 17 in 24 proved", [r.proved for r in contests], 17, 24))
    return found + [_speed_up(peer, ours, theirs) for peer, theirs in results.items() if peer != "goalward"]


def _share(target: str, passed: list[bool], least: int, among: int) -> tuple[bool, str]:
    return sum(passed) * among >= least * len(passed), f"{target}: {sum(passed)} of {len(passed)}"


def _slowest(group: str, results: list[Result], limit: float) -> list[tuple[bool, str]]:
    if not results:
        return []
    worst = max(results, key=lambda result: result.seconds)
    figures = f"at most {worst.seconds * 1000:.1f} ms ({worst.problem})"
    return [(worst.seconds <= limit, f"{group}, each in {limit * 1000:g} ms: {figures}")]


def _speed_up(peer: str, ours: list[Result], theirs: list[Result]) -> tuple[bool, str]:
    gains = [them.seconds / us.seconds for us, them in zip(ours, theirs, strict=True) if them.answered]
    target = f"at least 20× faster than {peer}"
    if not gains:
        return False, f"{target}: it solved nothing, so there is no figure"
    mean = geometric_mean(gains)
    figures = f"{mean:.1f}× (geometric mean; {min(gains):.1f}× to {max(gains):.0f}×)"
    return mean >= 20, f"{target}: {figures} over the {len(gains)} of {len(theirs)} problems that it solves"
