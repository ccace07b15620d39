"""Times as files spell them: ISO, a count since 1970, or the way people write dates."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from longtalk.util._base.logging import logger

LONGEST_TIME = 80

_CHINESE = str.maketrans("年月日号时時点分秒", "--  :::: ")
_HALF_DAY = re.compile(r"(上午|下午|晚上)\s*([\d:]+)")
# JavaScript writes GMT+0800 (China Standard Time), a sign that dateutil would read the other way round.
_ZONE_WORDS = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\([^()]*\)$")
_ZONE_HOURS = {"EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9, "KST": 9}
_ZONES = {name: hours * 3600 for name, hours in _ZONE_HOURS.items()}
# With dots, the day comes first everywhere.
_DAY_AND_MONTH = re.compile(r"(?<![\d/.:-])(\d\d?)([/.-])(\d\d?)\2\d{2,4}(?!\d)")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def read_time(value: Any, day_first: bool | None = None) -> str | None:
    """Local time as ISO text. None for no time, and for one like 01/02/2026 unless `day_first` is given."""
    try:
        time = _moment(value, day_first)
        return time.astimezone().isoformat(timespec="milliseconds") if 1970 < time.year < 3000 else None
    except (ValueError, TypeError, ArithmeticError, OSError):
        return None


def read_moment(value: Any) -> float:
    """Seconds since 1970, for putting times in order. Zero for a time that isn't certain."""
    time = read_time(value)
    return datetime.fromisoformat(time).timestamp() if time else 0


class Calendar:
    """Reads the times of one file, learning from its dates whether the day or the month comes first."""

    def __init__(self, name: str, day_first: bool | None) -> None:
        self._name = name
        self._day_first = day_first
        self._warned: set[str] = set()

    def read(self, values: Sequence[Any]) -> list[str | None]:
        for value in values if self._day_first is None else ():
            if (order := _shows_day_first(value)) is not None:
                self._day_first = order
        return [self._read(value) if value else None for value in values]

    def _read(self, value: Any) -> str | None:
        if time := read_time(value, self._day_first):
            return time
        if time := read_time(value, day_first=False):
            self._warn(
                "%s: the date %r is ambiguous. It and any like it were read with the month first. "
                "If that is wrong, delete these sessions and import again with --day-first.",
                value,
            )
        else:
            self._warn(
                "%s: %r can't be read as a date. Such a message gets the time of the one before it, "
                "or of the file.",
                value,
            )
        return time

    def _warn(self, text: str, value: Any) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning(text, self._name, str(value)[:LONGEST_TIME])


def _moment(value: Any, day_first: bool | None) -> datetime:
    if isinstance(value, dict):  # as MongoDB and Firestore write a time
        names = ("$date", "$numberLong", "seconds", "_seconds")
        return _moment(next((value[name] for name in names if name in value), None), day_first)
    try:
        number = float(value)
    except ValueError:
        text = value.strip()
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        return _written(text, day_first)
    digits = f"{number:.0f}"
    if len(digits) in (8, 14) and digits.startswith("20"):
        return _written(digits, day_first=False)
    if 30_000 < number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    while 1e11 < number < 1e20:  # milliseconds, microseconds or nanoseconds
        number /= 1000
    return datetime.fromtimestamp(number, UTC)


def _written(text: str, day_first: bool | None) -> datetime:
    from dateutil import parser

    if len(text) > LONGEST_TIME:
        raise ValueError("too long for a time")
    text = _HALF_DAY.sub(_am_or_pm, _ZONE_WORDS.sub("", text).translate(_CHINESE)).rstrip(": ")
    if not (date := _DAY_AND_MONTH.search(text)):
        day_first = False  # or dateutil would swap the two in 2026/03/01 as well
    elif date[2] == "." or int(date[1]) == int(date[3]):
        day_first = True
    elif (shown := _shows_day_first(text)) is not None:
        day_first = shown
    elif day_first is None:
        raise ValueError("ambiguous")
    with warnings.catch_warnings(action="ignore"):  # a zone's name that isn't known is taken for local time
        times: list[datetime] = [
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_ZONES)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 1))
        ]
    if times[0] != times[1]:
        raise ValueError("the year or the month is missing")
    return times[0]


def _am_or_pm(match: re.Match[str]) -> str:
    return f" {match[2].rstrip(':')} {'AM' if match[1] == '上午' else 'PM'}"


def _shows_day_first(value: Any) -> bool | None:
    """True for 13/02/2026, False for 02/13/2026, and None for a date that doesn't tell."""
    date = _DAY_AND_MONTH.search(value[:LONGEST_TIME]) if isinstance(value, str) else None
    if not date or max(int(date[1]), int(date[3])) <= 12:
        return None
    return int(date[1]) > 12
