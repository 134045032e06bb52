"""The routes for evaluations: their reports and traces, and a run as a case."""

import itertools
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.core.errors import GoalwardError
from goalward.evals.archived_cases import cases_from_runs
from goalward.evals.kept_reports import KeptReports
from goalward.serving.cockpit.permissions import Viewer
from goalward.serving.cockpit.routes.route_support import Id, as_json, reach


def _kept(visitor: Viewer) -> KeptReports:
    if visitor.tenants is not None:
        raise HTTPException(403, "Cases may come from any tenant, so evaluations need access to all.")
    return KeptReports(visitor.connection.settings.home, visitor.connection.codec)


Kept = Annotated[KeptReports, Depends(_kept)]


def add_routes(router: APIRouter, agents: list[AgentDefinition]) -> None:
    served = {agent.name: agent for agent in agents}

    @router.get("/evaluations")
    async def evaluations(kept: Kept) -> Response:
        return as_json(await kept.summaries())

    @router.get("/evaluation")
    async def evaluation(kept: Kept, name: Id) -> Response:
        return as_json({"summary": await kept.summary(name), "report": await kept.report(name)})

    @router.get("/evaluation/run")
    async def evaluated_run(kept: Kept, name: Id, id: Id) -> Response:
        return as_json({"trace": await kept.trace(name, id)})

    @router.get("/run/case")
    async def run_as_case(visitor: Viewer, id: Id) -> Response:
        """Send the run as a case. A turn comes with the turns before it, without which it would be another task."""
        await reach(visitor)
        trace = await visitor.run(id).trace()
        if trace.is_open or trace.parent:
            raise GoalwardError("Only a run that has ended can be a case, and no sub-run.")
        if trace.agent not in served:
            raise GoalwardError(f'This cockpit was not given "{trace.agent}". Use `goalward cases RUN --app FILE`.')
        rows = await visitor.connection.turns(trace.conversation).rows() if trace.conversation else []
        before = itertools.takewhile(lambda row: row.run != trace.run, rows)
        traces = [*[await visitor.run(row.run).trace() for row in before], trace]
        (case,) = cases_from_runs(served[trace.agent], traces)
        return as_json(case.model_dump(mode="json", exclude_unset=True) | {"id": trace.run})
