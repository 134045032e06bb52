"""Times one planner, under the Python of its own environment: `contestant.py NAME LIMIT FILE...`.

Prints a line of JSON for each problem. Each gets a fork of this process, so imports are paid once and
peak memory is the problem's own. Reading and converting a problem is not timed, for any planner.
"""

import importlib
import json
import os
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

Answer = tuple[str, list[str] | None]
"""What the planner claims, and its plan."""
Search = Callable[[], Answer]


def goalward(library: Any, problem: dict[str, Any]) -> Search:
    parsed = library.Problem.from_json(json.dumps(problem))

    def search() -> Answer:
        found = library.solve(parsed)
        return found.status, None if found.cost is None else found.steps

    return search


def langgoap(library: Any, problem: dict[str, Any]) -> Search:
    start, goal, actions = _as_variables(problem)
    specs = [library.ActionSpec(name=n, preconditions=pre, effects=post, cost=c) for n, pre, post, c in actions]
    aim = library.GoalSpec(conditions=goal)

    def search() -> Answer:
        found = library.plan(start, aim, specs)
        return ("unsolvable", None) if found is None else ("plan", list(found.action_names))

    return search


def goapauto(library: Any, problem: dict[str, Any]) -> Search:
    start, goal, actions = _as_variables(problem)
    actions = [(name, pre, post, cost or 1e-6) for name, pre, post, cost in actions]  # It refuses a cost of 0.
    # By default it gives up after 1,000 states. Only the time limit should stop it.
    planner = library.Planner(actions_list=actions, max_iterations=10**9, verbose=False)
    state, aim = library.WorldState(**start), library.Goal(target_state=goal)

    def search() -> Answer:
        steps = planner.generate_plan(state, aim).plan
        return ("unsolvable", None) if steps is None else ("plan", list(steps))

    return search


PLANNERS = {
    "goalward": ("goalward.planning", goalward),
    "langgoap": ("langgoap", langgoap),
    "goapauto": ("goapauto", goapauto),
}


def _as_variables(problem: dict[str, Any]) -> tuple[dict[str, bool], dict[str, bool], list[Any]]:
    """Facts as boolean variables. Those that can be deleted start false, so "unset" is no third state."""

    def valued(facts: list[str], value: bool) -> dict[str, bool]:
        return dict.fromkeys(facts, value)

    deleted = [fact for action in problem["actions"] for fact in action["del"]]
    actions = [
        (a["name"], valued(a["pre"], True), valued(a["del"], False) | valued(a["add"], True), float(a["cost"]))
        for a in problem["actions"]
    ]
    return valued(deleted, False) | valued(problem["init"], True), valued(problem["goal"], True), actions


def _timed(prepare: Callable[[], Search], limit: float) -> dict[str, Any]:
    """The median of up to five tries, as many as fit in about a second."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        search = prepare()
        signal.setitimer(signal.ITIMER_PROF, limit)  # Counts CPU time, and ends the process.
        began = time.thread_time()
        status, steps = search()
        times.append(time.thread_time() - began)
        signal.setitimer(signal.ITIMER_PROF, 0)
    return {"status": status, "steps": steps, "seconds": statistics.median(times)}


def measure(name: str, path: Path, limit: float) -> dict[str, Any]:
    module, adapter = PLANNERS[name]
    library = importlib.import_module(module)
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            problem = json.loads(path.read_text())
            with open(writing, "w") as pipe:
                json.dump(_timed(lambda: adapter(library, problem), limit), pipe)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    _, ending, usage = os.wait4(child, 0)
    timed_out = os.WIFSIGNALED(ending) and os.WTERMSIG(ending) == signal.SIGPROF
    result = json.loads(text) if text else {"status": "timeout" if timed_out else "error", "steps": None}
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return {"seconds": limit, **result, "megabytes": megabytes}


if __name__ == "__main__":
    for file in sys.argv[3:]:
        print(json.dumps(measure(sys.argv[1], Path(file), float(sys.argv[2]))), flush=True)
