"""Answers a replay's requests for models, tools and side effects from the recording."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from goalward.authoring.definition.declared_loop import STEP
from goalward.core.text.display import preview
from goalward.hosting.worker import Asker, AskForReal, Prompt, StandIn
from goalward.observe.trace import Step
from goalward.protocol.events import Answered
from goalward.protocol.failure import Failure
from goalward.protocol.hook_records import CHECK
from goalward.protocol.manifest import Manifest, Message
from goalward.protocol.tool_work import ToolResult, ToolWork
from goalward.protocol.work import ActionResult, ActionWork, ModelResult, ModelWork, UndoWork
from goalward.replay.copied_facts import ReplayedFacts
from goalward.replay.counterparts import Counterparts
from goalward.replay.entry_finder import Entries
from goalward.replay.live_budget import LiveBudget
from goalward.replay.progress import Progress
from goalward.replay.recording import Entry, Place, RecordedBody, RecordedTool, Recording
from goalward.replay.reply_finder import Replies
from goalward.replay.texts import Texts, diff
from goalward.store.large_values import LargeValues

_OVER = Failure(kind="cancelled", message="its replay is over")
_NOT_REACHED = Failure(kind="invalid", message="the recorded list had failed before it came to this item")


@dataclass(frozen=True)
class ReplayOptions:
    texts: Texts
    recorded: Collection[str]
    """The actions that do not run, beside those with a side effect."""
    budget: LiveBudget | None
    """Set if the replay is live."""
    default_model: str | None
    allow_io: Collection[str] = ()
    """The actions that may do I/O of their own."""
    has_own_deps: bool = False


class Playback:
    """One run's replay, with its sub-runs. `activities/playback_interface.py` says what each public method is asked."""

    def __init__(self, recording: Recording, options: ReplayOptions, values: LargeValues, facts: ReplayedFacts) -> None:
        self.recording, self.texts, self.facts = recording, options.texts, facts
        self.progress = Progress(recording.trace, is_live=options.budget is not None)
        self.counterparts = counterparts = Counterparts(recording.trace)
        self.replies = Replies(recording, counterparts, options.texts, values, options.default_model)
        self.tools, self.bodies = Entries(recording.tools, counterparts), Entries(recording.bodies, counterparts)
        self.answers = Entries(recording.answers, counterparts)
        self.stood_in: set[tuple[str, int, int | None]] = set()
        """The recorded steps whose bodies did not run."""
        self.once_values: Mapping[str, Any] = recording.once
        self.approvals: dict[tuple[str, str], Answered] = {}
        self.has_own_deps = options.has_own_deps
        self.found_io: dict[str, str] = {}
        """For each action that has tried I/O of its own, what that was."""
        self.paid_usd = 0.0
        self.budget_usd: float | None = None
        """The run's own, as today's code sets it."""
        self.working, self.memory = self.progress.working, facts.memory
        self._options, self._values = options, values
        self._actions: dict[tuple[str, int], str] = {}
        self._manifests: dict[str, Manifest] = {}
        traces = recording.trace.with_sub_runs
        self._lists: defaultdict[tuple[str, str], list[Step]] = defaultdict(list)
        """The recorded steps that had items, by run and action."""
        for run, step in ((t.run, s) for t in traces for s in t.steps if s.items):
            self._lists[run, step.action].append(step)
        self._with_sub_runs = {(t.run, s.number, s.item) for t in traces for s in t.steps_and_items if s.sub_runs}

    def place(self, asker: Asker, step: int, item: int | None, action: str = "") -> Place:
        # Each step's body says what its action is, and only a declared agent's step has none.
        action = action or self._actions.get((asker.run, step), STEP if step else CHECK)
        return Place(run=asker.run, agent=asker.agent, action=action, step=step, item=item)

    def note_start(self, asker: Asker, manifest: Manifest) -> None:
        self._manifests[asker.run] = manifest
        if asker.run == self.recording.trace.run:  # A sub-run's is a share, which depends on timing.
            self.budget_usd = manifest.options.budget_usd

    def may_do_io(self, action: str) -> bool:
        return action in self._options.allow_io

    def note_io(self, action: str, what: str) -> None:
        self.found_io[action] = what
        self.progress.stopped_by = f"{action} does I/O of its own"

    def note_paid(self, usd: float) -> None:
        assert self._options.budget is not None
        self.paid_usd += usd
        self._options.budget.left -= usd

    async def reply(self, asker: Asker, work: ModelWork, prompt: Prompt, ask: AskForReal) -> ModelResult | Failure:
        place, progress, budget = self.place(asker, work.step, work.item), self.progress, self._options.budget
        found = await self.replies.take(place, work, prompt, progress.has_diverged)
        if found and (outcome := found.result or found.failure):
            return outcome
        text, old = (None, None) if found else await self.replies.explain(place, work, prompt)
        if not (await progress.may_go_on(place, text, is_sure=_replaces(place, old)) and budget):
            return _OVER
        reply = await budget.ask(ask)
        is_own_budget = work.allowance_usd is not None and work.allowance_usd <= budget.left
        if isinstance(reply, Failure) and reply.kind == "budget" and not is_own_budget:
            why = reply.message if "no known price" in reply.message else "the replay's budget is spent"
            await progress.may_go_on(place, text or why, is_sure=True, stops_live=why)
        return reply

    async def tool_result(
        self, asker: Asker, work: ToolWork, misfit: str | None, spend: Callable[[float, str], object]
    ) -> ToolResult | Failure | None:
        use, progress = work.use, self.progress
        place, arguments = self.place(asker, use.step, use.item), await self._values.get(use.arguments)
        equal = await self.tools.equal(place, self._describe_call, (use.tool, self.texts.of_value(arguments)))
        found = self.tools.take(place, use.ref, equal)
        was_misfit = bool(found and found.failure and found.failure.kind == "invalid")
        if misfit and not was_misfit:  # This fails the call before its tool runs.
            text = f"the arguments of {use.tool} no longer fit: {misfit}"
            return (
                Failure(kind="invalid", message=misfit)
                if await progress.may_go_on(place, text, is_sure=bool(found))
                else _OVER
            )
        if found and (outcome := found.result or found.failure):
            for usd, what in found.spent:
                spend(usd, what)
            return outcome
        namesakes = [one for one in self.tools.of_action(place) if one.tool == use.tool]
        old = None if found else self.tools.nearest(place, use.ref, namesakes)
        change = None if found else await self._explain_call(use.tool, arguments, old)
        # With `key=`, a call in other words is the very effect that was recorded.
        same_effect = self.tools.take(place, use.ref, [one for one in namesakes if one.key == work.key and one.result])
        stop = (
            f"{use.tool} has a side effect, and the recording has no such call"
            if work.side_effect and not same_effect
            else None
        )
        if self._options.budget and self._options.budget.left <= 0 and not same_effect:
            stop = stop or "the replay's budget is spent"
        if not await progress.may_go_on(place, change, is_sure=_replaces(place, old), stops_live=stop):
            return _OVER
        return same_effect.result if same_effect else None

    async def stand_in(self, asker: Asker, work: ActionWork | UndoWork) -> StandIn | Failure | None:
        self._actions[asker.run, work.step] = work.action
        place, progress = self.place(asker, work.step, work.item), self.progress
        is_undo = isinstance(work, UndoWork)
        if not is_undo and self._is_past_failed_list(place):
            return _NOT_REACHED
        is_effect = isinstance(work, UndoWork) or work.side_effect
        if not (is_effect or work.action in self._options.recorded):
            return None if work.round or await self._may_run(place) else _OVER
        inputs = await self._text_of(work.messages)
        found = self.bodies.take(place, "", await self.bodies.equal(place, self._describe_body, (is_undo, inputs)))
        if found is None and not is_undo:
            old = self.bodies.nearest(place, "", [one for one in self.bodies.of_action(place) if not one.is_undo])
            text = (
                f"its inputs have changed\n{diff(await self._text_of(old.messages), inputs)}"
                if old
                else "the recording has no such step"
            )
            why = "has a side effect" if is_effect else "is to be taken as recorded"
            stop = f"{work.action} {why}, and the recording has no output for these inputs"
            await progress.may_go_on(place, text, is_sure=_replaces(place, old), stops_live=stop)
            return _OVER

        async def outcome() -> ActionResult | Failure:
            if found and not found.has_ended and not is_undo:
                await progress.may_go_on(place, None, is_sure=False, stops_live="its recording ends here")
                return _OVER
            return (found and (found.result or found.failure)) or ActionResult()

        if found and not is_undo:
            self.stood_in.add((found.place.run, found.place.step, found.place.item))
        return StandIn(found.calls, outcome, found.spent) if found else StandIn((), outcome)

    def _is_past_failed_list(self, place: Place) -> bool:
        """Return whether this item never started in the recording, because its list had too many failures by then.

        How many more items start before a list fails is chance, so such an item is no difference. It must end, or the
        step would wait for it and never fail. A live replay may get further, and so lets it run.
        """
        steps, manifest = self._lists.get((place.run, place.action)), self._manifests.get(place.run)
        each = manifest.policies[place.action].each if manifest and steps else None
        if not (steps and each and place.item) or self._options.budget:
            return False
        must_fail = all(step.item_count and step.item_count.failed > each.tolerate for step in steps)
        return must_fail and all((item.item or 0) < place.item for step in steps for item in step.items)

    async def _may_run(self, place: Place) -> bool:
        """Return whether a body's own code is to run. One that was interrupted before any call waits for that again."""
        where = (place.run, place.step, place.item)
        unended = [one for one in self.bodies.of_step(*where) if not one.has_ended and one.place == place]
        has_calls = any(entries.of_step(*where) for entries in (self.replies.entries, self.tools, self.answers))
        if not unended or has_calls or where in self._with_sub_runs:
            return True
        return await self.progress.may_go_on(place, None, is_sure=False)

    async def _explain_call(self, tool: str, arguments: object, old: RecordedTool | None) -> str:
        if old is None:
            return f"it calls {tool} with {preview(arguments)}, which did not run in the recording"
        changes = diff(self.texts.of_value(await self._values.get(old.arguments)), self.texts.of_value(arguments))
        return f"it calls {tool} with other arguments\n{changes}"

    async def _describe_call(self, entry: RecordedTool) -> Hashable:
        return entry.tool, self.texts.of_value(await self._values.get(entry.arguments))

    async def _describe_body(self, entry: RecordedBody) -> Hashable:
        return entry.is_undo, await self._text_of(entry.messages)

    async def _text_of(self, messages: Iterable[Message]) -> str:
        whole = await self._values.leaving_attachments().get_messages(messages)
        return "\n".join(sorted(f"{message.type} {self.texts.of_value(message.data)}" for message in whole))


def _replaces(place: Place, old: Entry | None) -> bool:
    """Return whether a request stands where the recording has another, which no timing explains."""
    return old is not None and old.place.item == place.item and old.place.run == place.run
