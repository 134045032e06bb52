"""Finds what a schedule's calendar would do otherwise than its maker means."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from temporalio.client import ScheduleCalendarSpec, ScheduleRange

_DAYS_AHEAD = 11 * 366
"""Long enough for a date to fall on each day of the week."""


def has_one_kind_of_day(calendar: ScheduleCalendarSpec) -> bool:
    """Return whether it leaves the day of the month free, or the day of the week."""
    is_any_date = all(_has(calendar.day_of_month, day) for day in range(1, 32))
    return is_any_date or all(_has(calendar.day_of_week, day) for day in range(7))


def clock_change_problem(calendars: Sequence[ScheduleCalendarSpec], zone: ZoneInfo, today: date) -> str | None:
    """Return the first firing that a change of the clocks would repeat or skip, in words, or None.

    Temporal matches a calendar against the local time as it stands. That is right only if it fires in every hour.
    """
    fixed = [one for one in calendars if not all(_has(one.hour, hour) for hour in range(24))]
    for moment in _unclear_minutes(zone, today):
        if any(_fires_at(calendar, moment) for calendar in fixed):
            exists = moment.astimezone(UTC).astimezone(zone).time() == moment.time()
            what = "comes twice, so it would run twice" if exists else "is skipped, so it would not run"
            return f"on {moment:%Y-%m-%d} the clocks change in {zone.key}, and {moment:%H:%M} {what}"
    return None


def _unclear_minutes(zone: ZoneInfo, today: date) -> Iterator[datetime]:
    """Yield the local times that a change of the clocks repeats or skips."""
    for days in range(_DAYS_AHEAD):
        noon = datetime.combine(today + timedelta(days), time(12), zone)
        if noon.utcoffset() != (noon + timedelta(1)).utcoffset():
            minutes = (noon + timedelta(minutes=number) for number in range(24 * 60))
            yield from (one for one in minutes if one.utcoffset() != one.replace(fold=1).utcoffset())


def _fires_at(calendar: ScheduleCalendarSpec, moment: datetime) -> bool:
    return (
        _has(calendar.minute, moment.minute)
        and _has(calendar.hour, moment.hour)
        and _has(calendar.day_of_month, moment.day)
        and _has(calendar.month, moment.month)
        and _has(calendar.day_of_week, moment.isoweekday() % 7)
        and (not calendar.year or _has(calendar.year, moment.year))
    )


def _has(ranges: Sequence[ScheduleRange], value: int) -> bool:
    return any(value in range(one.start, max(one.start, one.end) + 1, one.step or 1) for one in ranges)
