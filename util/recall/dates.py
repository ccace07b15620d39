"""The periods that a question names: "8 May 2023", "in June", "2024-03-15", "3月15日", "yesterday"."""

import re
from datetime import date, timedelta

Period = tuple[date, date]  # the first and the last day

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS)
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?\b"
_IN_WORDS = re.compile(
    rf"\b(?:(in|of|during|since|last|early|late|mid)[ -])?(?:{_DAY} (?:of )?)?({_MONTH})\b\.?"
    rf"(?: {_DAY})?(?:,? ?(\d{{4}})\b)?"
)
_IN_DIGITS = re.compile(r"(?<!\d)(\d{4})[-/](\d\d?)[-/](\d\d?)|(?:(\d{4})年)?(\d\d?)月(?:(\d\d?)[日号])?")
_DAYS_AGO = {
    re.compile("yesterday|昨天|昨日"): (1, 1),
    re.compile("last week|上周|先週"): (13, 1),
}


def named_periods(question: str, first: date, today: date) -> list[Period]:
    """A date without a year stands for that date in each year from `first` to `today`."""
    question = question.lower()
    named = [
        (year, _month_number(month), day_before or day_after)
        for cue, day_before, month, day_after, year in _IN_WORDS.findall(question)
        if cue or day_before or day_after or year  # alone, "may" and "march" are verbs
    ]
    for parts in _IN_DIGITS.findall(question):
        year, month, day = parts[:3] if parts[0] else parts[3:]
        named.append((year, int(month), day))
    periods = [
        _period(each_year, month, int(day or 0))
        for year, month, day in dict.fromkeys(named)
        for each_year in ([int(year)] if year else range(max(first.year, today.year - 10), today.year + 1))
    ]
    periods += [
        (today - timedelta(most), today - timedelta(least))
        for words, (most, least) in _DAYS_AGO.items()
        if words.search(question)
    ]
    return [period for period in periods if period]


def _month_number(name: str) -> int:
    return next(number for number, month in enumerate(_MONTHS, 1) if month.startswith(name))


def _period(year: int, month: int, day: int) -> Period | None:
    try:
        start = date(year, month, day or 1)
        return start, start if day else (start + timedelta(31)).replace(day=1) - timedelta(1)
    except (ValueError, OverflowError):
        return None
