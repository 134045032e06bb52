"""Schedules that start runs. Each is a Temporal Schedule."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from temporalio import client as temporal
from temporalio.common import Priority, RawValue
from temporalio.service import RPCError, RPCStatusCode

from goalward.client.calendars import clock_change_problem, has_one_kind_of_day
from goalward.client.connection import Connection
from goalward.core.errors import GoalwardError
from goalward.core.text.display import choices, one_line
from goalward.protocol.record import Record, pack, unpack
from goalward.protocol.status import STATUS_MEMO, Status
from goalward.protocol.tenants import tenant_of, without_tenant

Overlap = Literal["allow", "wait", "skip"]
_OVERLAPS = {
    "allow": temporal.ScheduleOverlapPolicy.ALLOW_ALL,
    "wait": temporal.ScheduleOverlapPolicy.BUFFER_ALL,
    "skip": temporal.ScheduleOverlapPolicy.SKIP,
}
_CATCH_UP = timedelta(hours=1)
"""Temporal's default is a year, so a server that was off for a week would start all of that week's runs at once."""
_MEMO = "goalward_schedule"
_ID = re.compile(r"\w[\w.:-]{0,99}")


class Timing(Record):
    """When a schedule fires, as its maker wrote it. Temporal keeps only its own reading of that."""

    cron: str
    timezone: str
    overlap: str


@dataclass(frozen=True)
class ScheduleSummary:
    """A schedule as it stands.

    Attributes:
        id: Its id. Each of its runs has the id `ID-TIME`.
        agent: The name of the agent that it starts.
        cron: When it fires.
        timezone: The time zone in which `cron` is read.
        is_paused: Whether it is paused.
        next_at: When it next fires, or None while it is paused.
        last_at: When it has last started a run.
        last_run: The id of the last run that it has started.
        missed: How many firings started no run, by `overlap="skip"` or since Temporal was down.
    """

    id: str
    agent: str
    cron: str
    timezone: str
    is_paused: bool
    next_at: datetime | None
    last_at: datetime | None
    last_run: str | None
    missed: int


class Schedule:
    """A handle on a schedule. Its methods raise GoalwardError if there is none with its id."""

    def __init__(self, connection: Connection, id: str) -> None:
        """Use `Client.schedule` or `Client.get_schedule` instead.

        Args:
            connection: The Temporal client and the store.
            id: The schedule's id.
        """
        self.id = id
        self._handle = connection.temporal.get_schedule_handle(id)

    async def describe(self) -> ScheduleSummary:
        """Return what it starts, and its next and last firings."""
        found, timing, agent = await self._read()
        info, is_paused = found.info, found.schedule.state.paused
        last = info.recent_actions[-1].action if info.recent_actions else None
        return ScheduleSummary(
            id=self.id,
            agent=agent,
            cron=timing.cron,
            timezone=timing.timezone,
            is_paused=is_paused,
            next_at=None if is_paused else next(iter(info.next_action_times), None),
            last_at=info.recent_actions[-1].started_at if info.recent_actions else None,
            last_run=last.workflow_id if isinstance(last, temporal.ScheduleActionExecutionStartWorkflow) else None,
            missed=info.num_actions_missed_catchup_window + info.num_actions_skipped_overlap,
        )

    async def pause(self) -> None:
        """Start no runs until `resume`. The firings in between are not made up for."""
        await self._read()
        with self._if_it_exists():
            await self._handle.pause()

    async def resume(self) -> None:
        """Start runs again, from the next firing on. Its times are checked first, as when it was made."""
        found, timing, _ = await self._read()
        if problem := _problem_with_times(found, ZoneInfo(timing.timezone)):
            raise _refusal(timing.cron, problem)
        with self._if_it_exists():
            await self._handle.unpause()

    async def remove(self) -> None:
        """Delete the schedule. The runs that it has started go on."""
        await self._read()
        with self._if_it_exists():
            await self._handle.delete()

    async def _read(self) -> tuple[temporal.ScheduleDescription, Timing, str]:
        """Return Temporal's description, the timing and the agent's name. Another program's schedule is refused."""
        with self._if_it_exists():
            found = await self._handle.describe()
        raw, action = await found.memo_value(_MEMO, None, type_hint=RawValue), found.schedule.action
        if raw is None or not isinstance(action, temporal.ScheduleActionStartWorkflow):
            raise _NoSuchSchedule(f'The schedule "{self.id}" was not made by Goalward. Use `temporal schedule` for it.')
        return found, unpack(Timing, raw), action.workflow

    @contextlib.contextmanager
    def _if_it_exists(self) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            raise _NoSuchSchedule(f'There is no schedule "{one_line(self.id)}".') from None


class _NoSuchSchedule(GoalwardError):
    pass


async def list_schedules(connection: Connection, tenant: str | None) -> list[ScheduleSummary]:
    """Return the schedules that Goalward has made, by id: the tenant's, or with None all."""
    found = []
    async for listed in await connection.temporal.list_schedules():
        if _MEMO in listed.raw_entry.memo.fields and tenant in (None, tenant_of(listed.id)):
            with contextlib.suppress(_NoSuchSchedule):  # Temporal's index lags.
                found.append(await Schedule(connection, listed.id).describe())
    return sorted(found, key=lambda one: one.id)


async def create_schedule(
    connection: Connection,
    id: str,
    timing: Timing,
    task_queue: str,
    status: Status,
    args: Sequence[RawValue],
    priority: Priority,
) -> Schedule:
    """Create a schedule whose runs begin with this status and these arguments, or raise GoalwardError.

    Only the server can say how it reads the cron line. So the schedule begins paused, and goes again if that is wrong.
    """
    _check_timing(id, timing)
    action = temporal.ScheduleActionStartWorkflow(
        status.agent, args=args, id=id, task_queue=task_queue, memo={STATUS_MEMO: pack(status)}, priority=priority
    )
    schedule = temporal.Schedule(
        action=action,
        spec=temporal.ScheduleSpec(cron_expressions=[timing.cron], time_zone_name=timing.timezone),
        policy=temporal.SchedulePolicy(overlap=_OVERLAPS[timing.overlap], catchup_window=_CATCH_UP),
        state=temporal.ScheduleState(paused=True, note="Goalward is checking its times"),
    )
    try:
        handle = await connection.temporal.create_schedule(id, schedule, memo={_MEMO: pack(timing)})
    except temporal.ScheduleAlreadyRunningError:
        raise GoalwardError(f'A schedule with the id "{id}" exists already. Remove it, or choose another id.') from None
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        raise _refusal(
            timing.cron, f'{one_line(error.message)}. A line such as "30 6 * * MON" has five fields'
        ) from None
    made = Schedule(connection, id)
    try:
        await made.resume()
    except BaseException:
        await handle.delete()
        raise
    return made


def _check_timing(id: str, timing: Timing) -> None:
    """Raise GoalwardError for what is wrong at first sight."""
    if not isinstance(id, str) or not _ID.fullmatch(without_tenant(id)):
        raise GoalwardError(f'A schedule\'s id is up to 100 letters, digits and "-_.:", unlike {id!r:.80}.')
    if timing.overlap not in _OVERLAPS:
        raise GoalwardError(f'overlap is "allow", "wait" or "skip", not {timing.overlap!r:.80}.')
    if timing.timezone not in (zones := available_timezones() - {"localtime"}):
        hint = choices(timing.timezone, sorted(zones), "time zones")
        raise GoalwardError(f'There is no time zone "{one_line(timing.timezone)}". {hint}')
    if "TZ=" in timing.cron:
        raise _refusal(timing.cron, "give the time zone by itself, and not in that line")


def _problem_with_times(found: temporal.ScheduleDescription, zone: ZoneInfo) -> str | None:
    calendars = found.schedule.spec.calendars
    if not found.info.next_action_times:
        return "that time never comes"
    if not all(has_one_kind_of_day(calendar) for calendar in calendars):
        return "with a day of the month and a day of the week, Temporal wants both, and cron either. Give only one"
    if problem := clock_change_problem(calendars, zone, datetime.now(UTC).date() - timedelta(2)):
        return f'{problem}. Choose another hour, or the time zone "UTC"'
    return None


def _refusal(cron: str, problem: str) -> GoalwardError:
    return GoalwardError(f'Nothing was scheduled for "{one_line(cron)}": {problem}.')
