"""Settles a replay's approvals, questions and waits as the recording says that they were."""

from goalward.client.client import Client
from goalward.core.copying import with_fields
from goalward.core.errors import AnswerRefused
from goalward.hosting.worker import Asker
from goalward.protocol.calls import TIME_OUT_SIGNAL, Verdict
from goalward.protocol.events import MessageReceived, Waiting
from goalward.protocol.record import pack, raw_json
from goalward.protocol.sent import ENDING
from goalward.protocol.status import Request
from goalward.replay.playback import Playback
from goalward.replay.recording import Place, RecordedAnswer
from goalward.replay.texts import diff


class People:
    """Stands in for the people and outside systems that answered a recorded run."""

    def __init__(self, client: Client, playback: Playback) -> None:
        self._client, self._playback = client, playback
        self._seen: set[tuple[str, str, int]] = set()
        self._waits: dict[tuple[str, str], Place] = {}
        """The latest wait for each run and class of message."""

    async def hear(self, event: Waiting | MessageReceived, agent: str) -> None:
        """Settle a request that the replay has opened, or stop the replay if it dropped a recorded message."""
        if isinstance(event, MessageReceived):
            place = self._waits.get((event.run, event.message))
            if place and event.dropped and event.dropped != ENDING:
                await self._stop(place, f"the recorded {event.message} no longer fits: {event.dropped}")
        elif (name := (event.run, event.request.id, event.step)) not in self._seen:  # A listener can hear it twice.
            self._seen.add(name)
            request = event.request
            action = "" if request.tool_call else request.name
            await self._settle(self._playback.place(Asker(event.run, agent), event.step, event.item, action), request)

    async def _settle(self, place: Place, request: Request) -> None:
        answers, masked = self._playback.answers, self._playback.texts.masked
        alike = [
            one
            for one in answers.of_action(place)
            if one.kind == request.kind and (one.request is None or one.request.name == request.name)
        ]
        equal = [one for one in alike if one.request is None or masked(one.request.text) == masked(request.text)]
        # An approval's id covers all that it is asked for, and its wording is Goalward's own.
        same = [one for one in alike if one.request and one.request.id == request.id and request.kind == "approval"]
        found = answers.take(place, "", same) or answers.take(place, "", equal)
        if found is None:
            old = answers.take(place, "", alike)
            if old is None or old.request is None:
                return await self._stop(place, f"it now waits: {request.text}", is_sure=False)
            text = f"it asks something else\n{diff(masked(old.request.text), masked(request.text))}"
            if request.kind == "approval":
                return await self._stop(place, text)
            if not await self._playback.progress.may_go_on(place, text, is_sure=True):
                return None
            found = old
        if not found.has_ended:
            await self._playback.progress.may_go_on(place, None, is_sure=False, stops_live="its recording ends here")
            return None
        try:
            return await self._answer(place, request, found)
        except AnswerRefused as error:
            trace = await self._client.get_run(place.run).trace()
            if any(asked.request.id == request.id and asked.answer is None for asked in trace.requests):
                await self._stop(place, f"the recorded answer is now refused: {error}")
        return None

    async def _answer(self, place: Place, request: Request, found: RecordedAnswer) -> None:
        connection, answer = self._client.connection, found.answer
        run, handle = self._client.get_run(place.run), connection.temporal.get_workflow_handle(place.run)
        if sent := found.sent:
            self._waits[place.run, sent.type or sent.name] = self._waits[place.run, sent.name] = place
            envelope = with_fields(sent.envelope, id=None)
            await handle.signal(sent.name, args=[raw_json(sent.text), pack(envelope)])
        elif answer is None or (answer.verdict == "answered" and request.kind == "message"):
            await self._playback.progress.may_go_on(place, None, is_sure=False, stops_live="its recording ends here")
        elif answer.verdict == "timed out" and request.deadline is None:
            await self._stop(place, "it timed out in the recording, and now has no time-out")
        elif answer.verdict == "timed out":
            await handle.signal(TIME_OUT_SIGNAL, pack(Verdict(request=request.id)))
        elif answer.verdict == "denied":
            await run.deny(request.id, by=answer.by, note=answer.note)
        elif answer.verdict == "approved":
            self._playback.approvals[place.run, request.id] = answer
            await run.approve(request.id, by=answer.by, note=answer.note, edit=answer.edit)
        else:
            await run.answer(await connection.values.get(found.value), request.id, by=answer.by)

    async def _stop(self, place: Place, text: str, is_sure: bool = True) -> None:
        await self._playback.progress.may_go_on(place, text, is_sure=is_sure, stops_live="nobody is there to answer")
