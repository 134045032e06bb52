"""`replay`: chooses the recordings, plays them on a private engine, and judges each."""

import asyncio
import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from goalward.authoring.definition.agent_definition import AgentDefinition
from goalward.authoring.definition.hook_lists import BaseHooks
from goalward.authoring.definition.loading import by_name
from goalward.client.choosing import Choice
from goalward.client.client import Client
from goalward.client.connection import Connection, connect
from goalward.client.conversation import Conversation
from goalward.client.run import Run, split_id
from goalward.core.cancelling import run_copies
from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.core.secrets import scrub
from goalward.core.settings import Settings, export_dotenv
from goalward.core.text.display import choices, one_line
from goalward.observe.trace import Trace
from goalward.replay.chosen_runs import Chosen, checked_actions, choose_runs
from goalward.replay.comparing import first_difference
from goalward.replay.copied_facts import FactSource, ReplayedFacts
from goalward.replay.live_budget import LiveBudget
from goalward.replay.playback import Playback, ReplayOptions
from goalward.replay.private_engine import PrivateEngine, private_engine
from goalward.replay.reading import IsSubRun, read_recording
from goalward.replay.recording import Recording, files_in, load_recording, save_recording
from goalward.replay.replay_report import ReplayResult, RunOverview
from goalward.replay.scoring import score_by
from goalward.replay.texts import Texts
from goalward.store.run_entries import run_filter

Judge = Callable[[Trace, Trace], Any]
_AT_ONCE = 12


async def replay(
    agents: AgentDefinition | Iterable[AgentDefinition],
    *runs: Run | str | os.PathLike[str],
    client: Client | None = None,
    conversation: Conversation | str | None = None,
    agent: AgentDefinition | str | None = None,
    state: str | None = None,
    tags: Mapping[str, str] | None = None,
    since: datetime | None = None,
    before: datetime | None = None,
    tenant: str | None = None,
    limit: int | None = None,
    ignore: Iterable[str | re.Pattern[str]] | str = (),
    recorded: Iterable[str] | str = (),
    allow_io: Iterable[str] | str = (),
    live: bool = False,
    budget_usd: float | None = None,
    judge: Judge | None = None,
    save: str | os.PathLike[str] | None = None,
    deps: Any = ...,
    hooks: Iterable[BaseHooks] = (),
    on_result: Callable[[ReplayResult], object] | None = None,
) -> list[ReplayResult]:
    """Run today's code on recorded runs, and return for each that it is the same, or its first difference.

    Model replies, tool results, people's answers and the outputs of side effects come from the recording. No side
    effect and no undo ever runs, but the code of other actions does, unless it tries I/O of its own.
    All happens on a private server and store.

    Args:
        agents: Today's agents.
        *runs: Runs, their ids, or the `Path`s of saved runs or of folders of those. With none and no `conversation`,
            all the ended runs of `agents` that the filters match.
        client: Where the runs are read from. By default, the configured server and store.
        conversation: A conversation, or "AGENT/ID". Each turn is replayed by itself, after its recorded history.
        agent: Only the runs of this agent.
        state: Only those that ended in this state.
        tags: Only those that have all these tags.
        since: Only those that started at this time or later.
        before: Only those that started before this time.
        tenant: Only those of this tenant.
        limit: Only this many of the matches, the newest.
        ignore: Regular expressions for text that may differ, such as dates and ids.
        recorded: Actions that are not to run. Their recorded outputs take their place.
        allow_io: Actions that may do I/O of their own. Any other that tries is stopped, and taken as recorded.
        live: Send changed prompts to the real model and carry on. A tool with no side effect may then run too.
        budget_usd: The most that a live replay's requests may cost in all.
        judge: For a live replay, a function from the old trace and the new one to a number. It may be async.
        save: A folder in which to write each run as a file, unencrypted.
        deps: What actions get as `ctx.deps`, in place of what `Agent(deps=...)` would open.
        hooks: Those that you give to `serve`. The agents' own run anyway.
        on_result: Called with each verdict as soon as it is known.

    Raises:
        GoalwardError: An argument is wrong, or no run was found. A run that cannot be read gets the verdict "error".
    """
    export_dotenv()
    settings, named = Settings.load(), by_name([agents] if isinstance(agents, AgentDefinition | str) else agents)
    options = ReplayOptions(
        Texts([ignore] if isinstance(ignore, str | re.Pattern) else ignore),
        checked_actions([recorded] if isinstance(recorded, str) else list(recorded), named, "take as recorded"),
        _budget(live, budget_usd, judge),
        settings.model,
        checked_actions([allow_io] if isinstance(allow_io, str) else list(allow_io), named, "allow I/O for"),
        has_own_deps=deps is not ...,
    )
    files = [file for one in runs if isinstance(one, os.PathLike) for file in files_in(Path(one))]
    ids = [one for one in runs if not isinstance(one, os.PathLike)]
    whose = client._chosen_tenant(tenant) if client else tenant
    choice = Choice.of(ids, conversation, run_filter(agent, state, tags, since, before, whose))
    if (files and choice.has_filter) or (limit is not None and (files or choice.has_names or limit < 1)):
        raise GoalwardError("Filters and a limit choose among the server's runs. Leave them out where you name runs.")
    async with contextlib.AsyncExitStack() as stack:
        source = client.connection if client else None
        if source is None and (choice.has_names or not files):
            source = await connect(offline_ok=True)
            stack.callback(source.store.close)
        chosen = await choose_runs(source, choice, named, limit) if source and (choice.has_names or not files) else []
        engine = await stack.enter_async_context(private_engine(list(named.values()), settings, deps, tuple(hooks)))
        job = _Job(engine, source, named, options, judge, Path(save) if save else None)
        results = await job.replay_all([*chosen, *files], on_result)
    if not results:
        raise GoalwardError("Only sub-runs match, and each of those is replayed with the run that started it.")
    return results


@dataclasses.dataclass(frozen=True)
class _Job:
    engine: PrivateEngine
    source: Connection | None
    agents: Mapping[str, AgentDefinition]
    options: ReplayOptions
    judge: Judge | None
    folder: Path | None

    async def replay_all(
        self, all_runs: Sequence[Chosen | Path], on_result: Callable[[ReplayResult], object] | None
    ) -> list[ReplayResult]:
        todo, results = iter(enumerate(all_runs)), {}

        async def work() -> None:
            for position, run in todo:
                if result := await self._replay_or_say_why_not(run):
                    results[position] = result
                    if on_result:
                        on_result(result)

        await run_copies(work, _AT_ONCE)
        return [results[position] for position in sorted(results)]

    async def _replay_or_say_why_not(self, run: Chosen | Path) -> ReplayResult | None:
        try:
            return await self._replay(run)
        except GoalwardError as error:
            if isinstance(error, IsSubRun) and isinstance(run, Chosen) and not run.is_named:
                return None
            return ReplayResult(str(run) if isinstance(run, Path) else run.id, "error", difference=str(error))

    async def _replay(self, run: Chosen | Path) -> ReplayResult:
        if isinstance(run, Path):
            recording = await asyncio.to_thread(load_recording, run)
            id = recording.trace.run
        else:
            assert self.source is not None
            id, recording = run.id, await read_recording(self.source, *split_id(run.id))
        old = recording.trace
        if old.agent not in self.agents:
            raise GoalwardError(
                f'Its agent, "{old.agent}", is not among those given. {choices(old.agent, self.agents, "agents")}'
            )
        source = recording.facts if isinstance(run, Path) or self.source is None else self.source
        playback, new, not_run = await self._play(recording, source)
        if self.folder:
            await asyncio.to_thread(
                save_recording,
                with_fields(recording, facts=playback.facts.read, untrusted_facts=playback.facts.untrusted),
                self.folder,
            )
        result = dataclasses.replace(_verdict(id, playback, new), not_run=not_run)
        return await _judged(result, self.judge, old, new) if self.judge else result

    async def _play(self, recording: Recording, source: FactSource) -> tuple[Playback, Trace, dict[str, str]]:
        """Play until no action tries I/O of its own. Each that has is then taken as recorded, and is returned too."""
        private, not_run, paid = self.engine.connection, dict[str, str](), 0.0
        while True:
            options = dataclasses.replace(self.options, recorded=(*self.options.recorded, *not_run))
            playback = Playback(recording, options, private.values, ReplayedFacts(private.store, source, recording))
            playback.paid_usd = paid
            new = await self.engine.play(playback)
            if not playback.found_io:
                return playback, new, not_run
            not_run, paid = not_run | playback.found_io, playback.paid_usd


def _verdict(id: str, playback: Playback, new: Trace) -> ReplayResult:
    old, difference = playback.recording.trace, first_difference(playback, new)
    steps = ((trace.run, step) for trace in old.with_sub_runs for step in trace.steps_and_items)
    skipped = [step.usage for run, step in steps if (run, step.number, step.item) in playback.stood_in]
    figures = dataclasses.replace(RunOverview._of(new), cost_usd=sum(skipped, new.usage).cost_usd)
    if new.is_open:
        figures = dataclasses.replace(
            figures, status="stopped", reason=playback.progress.stopped_by or "its recording ends here"
        )
    result = ReplayResult(id, "same", old=RunOverview._of(old), new=figures, paid_usd=round(playback.paid_usd, 12))
    if difference is None:
        return result
    text = difference.text
    if newer := playback.facts.newer:
        text += (
            f"\nIt reads facts that have been saved since it began, and so went without: {one_line(', '.join(newer))}."
        )
    return dataclasses.replace(result, verdict="different", step=difference.step, difference=scrub(text))


async def _judged(result: ReplayResult, judge: Judge, old: Trace, new: Trace) -> ReplayResult:
    try:
        if (score := await score_by(judge, "the judge", old, new)) is None:
            raise GoalwardError("the judge failed: it must return a number, not None")
    except GoalwardError as error:
        difference = "\n".join(filter(None, [str(error), result.difference]))
        return dataclasses.replace(result, verdict="error", difference=difference)
    return dataclasses.replace(result, score=score)


def _budget(live: bool, usd: float | None, judge: Judge | None) -> LiveBudget | None:
    if not live and (usd is not None or judge):
        raise GoalwardError("A budget and a judge are for a live replay. Add --live, or live=True.")
    if judge is not None and not callable(judge):
        raise GoalwardError(f"A judge is a function of the old trace and the new one, unlike {judge!r:.80}.")
    if live and (isinstance(usd, bool) or not isinstance(usd, int | float) or not 0 < usd < math.inf):
        raise GoalwardError("A live replay pays for requests, so it needs an amount above 0: --budget, or budget_usd=.")
    return LiveBudget(usd) if usd else None
