"""Telling the model when things were said. Only stored times are used, so a request's beginning holds."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from longtalk.util.log.records import Record

LONG_PAUSE = timedelta(hours=3)

# Not by strftime, which follows the locale.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def clock_section(first: Record | None) -> str:
    """The first date goes in the system message, since small models repeat a note that opens the chat."""
    moment = _moment(first) if first else datetime.now()
    return (
        f"The messages below begin on {_day(moment)}. That is today, unless a later one notes another date."
    )


def time_notes(records: Sequence[Record]) -> list[str]:
    """A note for each question that follows a long pause or begins a new day. The rest get ""."""
    notes = [""] * len(records)
    day = _moment(records[0]).date() if records else None
    for index, record in enumerate(records):
        if index and record.role == "human":
            moment = _moment(record)
            pause = moment - _moment(records[index - 1])
            if moment.date() != day or pause >= LONG_PAUSE:
                day, later = moment.date(), f", {_duration(pause)} later" if pause >= LONG_PAUSE else ""
                notes[index] = f"(Sent {_day(moment)} {moment:%H:%M}{later}.)"
    return notes


def day_of(record: Record) -> str:
    return _day(_moment(record))


def _day(moment: datetime) -> str:
    return f"{_WEEKDAYS[moment.weekday()]} {moment.date().isoformat()}"


def _moment(record: Record) -> datetime:
    moment = datetime.fromisoformat(record.time)
    return moment if moment.tzinfo else moment.astimezone()


def _duration(pause: timedelta) -> str:
    hours = round(pause / timedelta(hours=1))
    return f"{hours} hours" if hours < 48 else f"{round(hours / 24)} days"
