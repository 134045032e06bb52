"""Runs one variant's tries on a worker of its own. A try's ids follow from its case, so a second start finds them."""

import asyncio
import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from temporalio.service import RPCError

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.client.client import Client
from goalward.client.connection import Connection
from goalward.client.raw_history import latest_execution
from goalward.client.run import Run
from goalward.core.cancelling import run_copies
from goalward.core.errors import GoalwardError, RunExists
from goalward.evals.case import Case
from goalward.evals.case_files import inputs_of
from goalward.evals.case_player import BUDGET_IS_SPENT, CasePlayer
from goalward.evals.eval_folder import EvalFolder
from goalward.evals.eval_report import Trial
from goalward.evals.scorers import Scorer, judge, own_scores, problem_with_calls, to_judge
from goalward.hosting.worker import ReadyDeps, Worker, WorkerOptions
from goalward.observe.trace import Trace
from goalward.protocol.events import Event, Waiting
from goalward.protocol.record import digest
from goalward.protocol.status import Request
from goalward.protocol.usage import Usage
from goalward.replay.scoring import score_by

_TRY_ID = re.compile(r"eval-[0-9a-f]{16}-\d+")


@dataclass(frozen=True)
class TrialSettings:
    """What holds for all variants. `evaluate` describes each."""

    scorers: Mapping[str, Scorer]
    judge_model: str | None
    allow_io: Collection[str]
    deps: Any
    hooks: Sequence[BaseHooks]
    at_once: int
    timeout: float
    on_trial: Callable[[Trial], object] | None


def options_for(case: Case, variant: Mapping[str, Any]) -> dict[str, Any]:
    tags = {**case.options.get("tags", {}), **variant.get("tags", {})}
    return {**case.options, **variant, **({"tags": tags} if tags else {})}


class VariantTrials:
    """`number` is the variant's position, which names its task queue."""

    def __init__(
        self,
        connection: Connection,
        folder: EvalFolder,
        number: int,
        agent: AgentDefinition,
        options: Mapping[str, Any],
        settings: TrialSettings,
    ) -> None:
        self._client = Client(connection, f"eval-{number}", is_attended=True)
        self._folder, self._agent, self._options, self._settings = folder, agent, options, settings
        self._players: dict[str, CasePlayer] = {}
        self._loop = asyncio.get_running_loop()

    async def run_all(self, cases: Sequence[Case], repeat: int) -> list[list[Trial]]:
        """Return the tries at each case."""
        settings, client, trials = self._settings, self._client, dict[str, Trial]()
        players = [[self._players_for(case, number) for number in range(repeat)] for case in cases]
        self._folder.renew_budget()
        todo = itertools.chain(*players)

        async def work() -> None:
            for player, judging in todo:
                trials[player.id] = await self._try(player, judging)
                if settings.on_trial:
                    settings.on_trial(trials[player.id])

        deps = None if settings.deps is ... else ReadyDeps(settings.deps, self._loop, [self._agent])
        options = WorkerOptions.for_playback(self._find, deps, settings.hooks)
        agents, queue = [self._agent, judge], client.task_queue
        async with Worker(client.connection, agents, queue, [self._listen], skips_time=True, options=options):
            await run_copies(work, settings.at_once)
        return [[trials[player.id] for player, _ in tries] for tries in players]

    def _players_for(self, case: Case, number: int) -> tuple[CasePlayer, CasePlayer]:
        """Return that of a try, and that of its judge, which can so fail and start again by itself."""
        queue, text = self._client.task_queue, case.model_dump_json()
        return (
            self._new_player(digest(queue, self._agent.name, text, number), self._agent, case),
            self._new_player(digest(queue, judge.name, text, number), judge, Case(input=None)),
        )

    def _new_player(self, name: str, agent: AgentDefinition, case: Case) -> CasePlayer:
        """Return a player whose id is the first that was not given up in order to be made again."""
        settings, given_up = self._settings, self._folder.given_up
        ids = (f"eval-{name[:16]}-{attempt}" for attempt in itertools.count(1))
        id = next(id for id in ids if id not in given_up or given_up[id])
        player = CasePlayer(id, case, agent, self._client, self._folder, settings.allow_io, settings.deps is not ...)
        self._players[id], player.is_over = player, id in given_up
        return player

    async def _find(self, run: str) -> CasePlayer | None:
        found = _TRY_ID.search(run)
        if not found and (known := await latest_execution(self._client.connection, run)):
            found = _TRY_ID.search(known.root_execution.workflow_id)
        player = self._players.get(found[0]) if found else None
        return None if player is None or player.is_over else player

    def _listen(self, event: Event) -> None:
        async def settle(event: Waiting) -> None:
            if player := await self._find(event.run):
                await self._settle(player, event.run, event.request)

        if isinstance(event, Waiting):
            asyncio.run_coroutine_threadsafe(settle(event), self._loop)

    async def _settle(self, player: CasePlayer, run: str, request: Request) -> None:
        try:
            await player.settle(self._client.get_run(run), request)
        except (GoalwardError, RPCError) as error:
            player.give_up(f"its answer to {request.name} was refused: {error}")

    async def _try(self, player: CasePlayer, judging: CasePlayer) -> Trial:
        case, settings = player.case, self._settings
        traces, problem = await self._play(player, inputs_of(case, self._agent), options_for(case, self._options))
        if problem:
            return _trial(traces, error=problem)
        scores = own_scores(case, traces, has_others=bool(settings.scorers))
        remark = next((trace.reason for trace in traces if trace.status != "completed"), None)
        remark = remark or problem_with_calls(case, traces)
        if case.rubric:
            model = {"model": settings.judge_model} if settings.judge_model else {}
            judged, problem = await self._play(judging, [to_judge(case.rubric, traces)], model)
            if problem or judged[0].status != "completed":
                return _trial(traces, error=f"the judge has failed: {problem or judged[0].reason}")
            scores["rubric"], remark = float(judged[0].result["meets_rubric"]), remark or judged[0].result["reason"]
        for name, scorer in settings.scorers.items():
            try:
                score = await score_by(scorer, f"the scorer {name}", case, traces if case.messages else traces[0])
            except GoalwardError as error:
                return _trial(traces, error=str(error))
            scores |= {} if score is None else {name: score}
        return _trial(traces, scores=scores, remark=remark)

    async def _play(
        self, player: CasePlayer, inputs: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[list[Trace], str | None]:
        """Return the trace of each input's run, and why the try was given up if it was."""
        if earlier := self._folder.given_up.get(player.id):
            return [], earlier
        runs, traces, seconds = list[Run](), list[Trace](), self._settings.timeout

        async def play() -> None:
            for number, input in enumerate(inputs, 1):
                if player.case.messages:
                    chat = self._client.conversation(player.agent, player.id)
                    runs.append(await chat.send(input, id=str(number), **options))
                else:
                    runs.append(await self._start(player.agent, input, player.id, options))
                traces.append(await self._trace_at_end(player, runs[-1]))

        playing: asyncio.Future[Any] = asyncio.create_task(play())
        try:
            await asyncio.wait([playing, player.problem], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if not player.problem.done():
                if playing.done() and not isinstance(playing.exception(), GoalwardError):
                    playing.result()
                    return traces, None
                why = str(playing.exception()) if playing.done() else f"it has not ended in {seconds:g} s"
                player.give_up(why, may_pass=True)
        finally:
            playing.cancel()
        problem = await player.problem
        self._folder.is_kept |= problem == BUDGET_IS_SPENT
        for run in runs[-1:]:
            with contextlib.suppress(RPCError):
                await self._client.connection.temporal.get_workflow_handle(run.id).terminate(reason=problem)
        player.is_over = True
        read = await asyncio.gather(*(run.trace() for run in runs), return_exceptions=True)
        return [trace for trace in read if isinstance(trace, Trace)], problem

    async def _start(self, agent: AgentDefinition, input: Any, id: str, options: Mapping[str, Any]) -> Run:
        client = self._client.for_tenant(options["tenant"]) if "tenant" in options else self._client
        try:
            return await client.start(agent, input, id=id, **options)
        except RunExists:
            return client.get_run(id)

    async def _trace_at_end(self, player: CasePlayer, run: Run) -> Trace:
        if self._folder.is_resumed:  # No listener hears of a request that was opened before.
            with contextlib.suppress(GoalwardError):
                for trace in (await run.trace()).with_sub_runs:
                    for asked in (one for one in trace.requests if trace.is_open and one.answer is None):
                        await self._settle(player, trace.run, asked.request)
        await run.result()
        if (trace := await run.trace()).status != "completed" and player.unanswered:
            raise GoalwardError(player.unanswered.popitem()[1])
        return trace


def _trial(traces: list[Trace], **outcome: Any) -> Trial:
    cost, seconds = (
        sum((one.usage for one in traces), Usage()).cost_usd,
        sum(one.duration_seconds or 0 for one in traces),
    )
    return Trial(**outcome, cost_usd=cost, seconds=seconds, runs=[one.run for one in traces], traces=traces)
