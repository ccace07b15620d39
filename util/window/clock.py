"""Telling the model when things were said. Only stored times are used, so a request's beginning holds."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from longtalk.util.log.records import Record

LONG_PAUSE = timedelta(hours=3)

CLOCK_SECTION = (
    "A note such as (Sent ...) tells when the user's message was sent. The latest one gives today's date. "
    "Don't write such notes."
)

# Not by strftime, which follows the locale.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def time_notes(records: Sequence[Record]) -> list[str]:
    """A note for the first question, and for each after a long pause or on a new day. The rest get ""."""
    notes: list[str] = []
    noted: datetime | None = None
    for index, record in enumerate(records):
        note = ""
        if record.role == "human":
            moment = _moment(record)
            pause = moment - _moment(records[index - 1]) if noted else timedelta()
            if not noted or moment.date() != noted.date() or pause >= LONG_PAUSE:
                noted, later = moment, f", {_duration(pause)} later" if pause >= LONG_PAUSE else ""
                note = f"(Sent {_WEEKDAYS[moment.weekday()]} {moment.isoformat(' ')[:16]}{later}.)"
        notes.append(note)
    return notes


def _moment(record: Record) -> datetime:
    moment = datetime.fromisoformat(record.time)
    return moment if moment.tzinfo else moment.astimezone()


def _duration(pause: timedelta) -> str:
    hours = round(pause / timedelta(hours=1))
    return f"{hours} hours" if hours < 48 else f"{round(hours / 24)} days"
