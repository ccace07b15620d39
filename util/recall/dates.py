"""The days that a question names, in English or Chinese: "8 May 2023", "last Tuesday", "上个月"."""

import re
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from itertools import islice
from typing import NamedTuple

Period = tuple[date, date]  # the first and the last day
_Reader = Callable[..., Iterable[Period]]

MOST_MATCHES = 6  # of one form
MOST_YEARS = 10  # a date without a year stands for that date in each of the last so many

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_ENGLISH_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_VAGUE_NUMBERS = {"a": 1, "an": 1, "couple": 2, "few": 4, "several": 4, "几": 4, "两": 2, "半": 0.5}
_DIGITS = str.maketrans("〇零一二三四五六七八九", "00123456789")
_SEASONS = {
    "spring": 3,
    "summer": 6,
    "autumn": 9,
    "fall": 9,
    "winter": 12,
    "春": 3,
    "夏": 6,
    "秋": 9,
    "冬": 12,
}
_UNITS = {"day": 1, "week": 7, "fortnight": 14, "month": 30, "year": 365}
_UNITS |= {"天": 1, "日": 1, "周": 7, "星期": 7, "礼拜": 7, "月": 30, "年": 365}
_YEARS_BACK = {"this year": 0, "last year": 1, "今年": 0, "去年": 1, "前年": 2}
_DAYS_BACK = {  # from, and to
    "day before yesterday|(?<![大之以提目])前天|前晚|一昨日": (2, 2),
    "大前天": (3, 3),
    "yesterday|last night|昨[天日晚夜]": (1, 1),
    "the other day|前[几两些]天": (7, 1),
}
_DAYS_TO_NOW = {
    "today|tonight|this (?:morning|afternoon|evening)|hours? ago|今[天日早晚]|刚才|小时前": (0, 0),
    "recently|lately|最近|这[几两]天": (14, 0),
}

_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + "|sept"
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?:19|20)\d\d|this year|last year"
_COUNT = "|".join([r"\d{1,3}", *_ENGLISH_NUMBERS, "an?", "couple", "few", "several"])
_UNIT = "day|week|fortnight|month|year"
_ZH_COUNT = r"\d{1,3}|[一二三四五六七八九十]{1,3}|[两几半]"
_ZH_YEAR = r"(?:\d{4}|[〇零一二三四五六七八九]{4}|[今去前])年"
_ZH_WEEK = "[周週]|星期|礼拜"
_LAST_TIME = re.compile(
    r"(?<!the )\blast time\b|\b(?:last|previous) (?:chat|conversation|session|time we)\b"
    r"|\b(?:left|leave) off\b|\bwhere were we\b|上一?[次回]|前回"
)


class Times(NamedTuple):
    periods: list[Period]
    last_time: bool  # the conversation before this one
    rest: str  # the question without the words for these


def named_times(question: str, today: date, looks_back: bool = True) -> Times:
    """The times that a question names.

    "Today" or "on Friday" may as well be about a plan, so they count only if the question `looks_back`.
    """
    rest, last_times = _LAST_TIME.subn(" ", question.lower())
    periods: list[Period] = []
    for pattern, read, is_past in _RULES:
        for match in islice(pattern.finditer(rest), MOST_MATCHES) if is_past or looks_back else ():
            try:
                periods += read(today, *match.groups())
            except (ValueError, OverflowError):  # it only looks like a date
                continue
            # The rules go from long forms to short, and the "May" of "8 May" must not be read again.
            rest = rest[: match.start()] + " " * len(match[0]) + rest[match.end() :]
    return Times(list(dict.fromkeys(periods)), bool(last_times), rest)


def _number(text: str) -> float:
    if text in _ENGLISH_NUMBERS:
        return _ENGLISH_NUMBERS.index(text) + 1
    tens, ten, ones = text.translate(_DIGITS).partition("十")
    return _VAGUE_NUMBERS.get(text) or (int(tens or 1) * 10 + int(ones or 0) if ten else int(tens))


def _years(today: date, year: str | None) -> Iterable[int]:
    if not year:
        return range(today.year - MOST_YEARS, today.year + 1)
    return [today.year - _YEARS_BACK[year] if year in _YEARS_BACK else int(_number(year.rstrip("年")))]


def _months(year: int, month: int, count: int = 1) -> Period:
    """`month` may lie outside 1 to 12, and then counts on into the years around."""
    first, after = (date(year + (each - 1) // 12, (each - 1) % 12 + 1, 1) for each in (month, month + count))
    return first, after - timedelta(1)


def _calendar(today: date, year: str | None, month: str, day: str | None) -> Iterable[Period]:
    number = int(_number(month))
    for each in _years(today, year) if 1 <= number <= 12 else ():
        first, last = _months(each, number)
        if not day:
            yield first, last
        elif 1 <= _number(day) <= last.day:
            yield (first.replace(day=int(_number(day))),) * 2


def _month_in_words(
    today: date, cue: str | None, day_before: str | None, month: str, day: str | None, year: str | None
) -> Iterable[Period]:
    if not (cue or day_before or day or year):
        raise ValueError("alone, 'may' and 'march' are verbs")
    number = next(number for number, name in enumerate(_MONTHS, 1) if name.startswith(month))
    if cue == "last" and not year:
        year = str(today.year - (number >= today.month))
    return _calendar(today, year, str(number), day_before or day)


def _either_order(today: date, first: str, second: str, year: str) -> Iterable[Period]:
    return [*_calendar(today, year, first, second), *_calendar(today, year, second, first)]


def _season(today: date, year: str | None, season: str) -> Iterable[Period]:
    if year in ("last", "this"):
        periods = [_months(today.year - back, _SEASONS[season], 3) for back in range(3)]
        return [next(each for each in periods if each[year == "last"] < today)]
    return [_months(each, _SEASONS[season], 3) for each in _years(today, year)]


def _ago(today: date, count: str, unit: str) -> Iterable[Period]:
    """People round: three weeks ago is give or take some days, and a few days ago is vaguer still."""
    days = _number(count) * _UNITS[unit]
    slack = (
        days * 0.6 if _VAGUE_NUMBERS.get(count, 0) > 2 or count == "couple" else min(_UNITS[unit], days) * 0.6
    )
    return [(today - timedelta(int(days) + int(slack)), today - timedelta(int(days) - int(slack)))]


def _within(today: date, count: str | None, unit: str) -> Iterable[Period]:
    return [(today - timedelta(int(_number(count or "1") * _UNITS[unit])), today)]


def _steps_back(word: str | None) -> int:
    word = word or ""
    return 2 if "before" in word else word.count("上") or int(word.strip() in ("last", "previous", "先"))


def _week(today: date, which: str | None, part: str | None = None) -> Iterable[Period]:
    monday = today - timedelta(today.weekday() + 7 * _steps_back(which))
    if not part:
        return [(monday, monday + timedelta(6))]
    if part in ("末", "end"):
        first, length = monday + timedelta(5), 1
    else:
        first, length = monday + timedelta(6 if part in "日天" else _number(part) - 1), 0
    first -= timedelta(7 * (first > today))
    return [(first, first + timedelta(length))]


def _weekday(today: date, which: str | None, name: str) -> Iterable[Period]:
    """On a Friday, "last Tuesday" is three days ago to some and ten to others, so it is both."""
    number = _WEEKDAYS.index(name)
    latest = today - timedelta((today.weekday() - number - 1) % 7 + 1)
    last_week = list(_week(today, "last", str(number + 1))) if which else []
    return last_week if which and "week" in which else [(latest, latest), *last_week]


def _month(today: date, which: str, day: str | None = None) -> Iterable[Period]:
    first, _ = _months(today.year, today.month - _steps_back(which))
    return _calendar(today, str(first.year), str(first.month), day)


def _day_of_month(today: date, day: str) -> Iterable[Period]:
    return _month(today, "last" if _number(day) > today.day else "this", day)


def _year(today: date, year: str) -> Iterable[Period]:
    return [_months(each, 1, 12) for each in _years(today, year)]


def _days_back(most: int, least: int) -> _Reader:
    return lambda today: [(today - timedelta(most), today - timedelta(least))]


# A pattern, what reads its groups, and whether it names the past whatever the rest of the question says.
_RULES: list[tuple[re.Pattern[str], _Reader, bool]] = [
    (re.compile(pattern), read, is_past)
    for pattern, read, is_past in list[tuple[str, _Reader, bool]](
        [
            (r"(?<!\d)(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?!\d)", _calendar, True),
            (r"(?<![\d.])(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?!\d)", _either_order, True),
            (
                rf"\b(?:(in|of|during|since|last|this|early|late|mid)[ -])?(?:{_DAY} (?:of )?)?"
                rf"({_MONTH})\b\.?(?: (?:the )?{_DAY})?(?:,? ?(?:of )?({_YEAR})\b)?",
                _month_in_words,
                True,
            ),
            (
                rf"({_ZH_YEAR})?的?(\d\d?|十[一二]?|[一二三四五六七八九])月(?:({_ZH_COUNT})[日号號])?",
                _calendar,
                True,
            ),
            (
                r"\b(spring|summer|autumn|fall|winter) (?:of )?(\d{4})\b",
                lambda t, s, y: _season(t, y, s),
                True,
            ),
            (r"\b(last) (spring|summer|autumn|fall|winter)\b", _season, True),
            (r"\b(this) (spring|summer|autumn|fall|winter)\b", _season, False),
            (rf"({_ZH_YEAR})的?([春夏秋冬])", _season, True),
            (rf"\b({_COUNT})(?: of)? ({_UNIT})s? (?:ago|back)\b", _ago, True),
            (rf"({_ZH_COUNT})[个個]?(天|日|周|星期|礼拜|月|年)[之以]?前", _ago, True),
            (
                rf"\b(?:past|the last|last(?= \w+ \w+s\b)) (?:({_COUNT}) (?:of )?)?({_UNIT})s?\b"
                "(?! of)",
                _within,
                True,
            ),
            (rf"(?:过去|最近|近)的?({_ZH_COUNT})[个個]?(天|周|星期|月|年)", _within, True),
            (rf"\b({'|'.join(_WEEKDAYS)}) (?:of )?(last week)", lambda t, d, w: _weekday(t, w, d), True),
            (rf"\b(last(?: week)?) (?:on )?({'|'.join(_WEEKDAYS)})\b", _weekday, True),
            (rf"(?<!next )\b()({'|'.join(_WEEKDAYS)})\b", _weekday, False),
            (r"\b(week before last)\b", _week, True),
            (r"\b(month before last)\b", _month, True),
            (r"\b(last|previous) week(end)?\b(?! of)", _week, True),
            (r"\b(this|the(?= weekend)) week(end)?\b", _week, False),
            (rf"(?<![早晚马])(上上?|先)个?(?:{_ZH_WEEK})([一二三四五六日天末])?", _week, True),
            (rf"([这本今])个?(?:{_ZH_WEEK})([一二三四五六日天末])?", _week, False),
            (rf"(?<![下每个])()(?:{_ZH_WEEK})([一二三四五六日天末])", _week, False),
            (r"\b(last|previous) month\b", _month, True),
            (r"\b(this) month\b", _month, False),
            (rf"(上上?|先)[个個]?月(?:({_ZH_COUNT})[日号])?", _month, True),
            (rf"([这本今])[个個]?月(?:({_ZH_COUNT})[日号])?", _month, False),
            (r"\bon the (\d\d?)(?:st|nd|rd|th)\b(?! [a-z])", _day_of_month, False),
            (r"(last year|去年|(?<![之以目])前年)", _year, True),
            (rf"((?<=in )(?:19|20)\d\d\b|this year|{_ZH_YEAR})", _year, False),
            *((words, _days_back(*days), True) for words, days in _DAYS_BACK.items()),
            *((words, _days_back(*days), False) for words, days in _DAYS_TO_NOW.items()),
        ]
    )
]
