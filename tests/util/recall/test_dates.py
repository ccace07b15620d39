from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtalk.util.recall.dates import named_times

FRIDAY = date(2026, 6, 12)


def read(words, **options):
    """The periods of this year and the last, as "05-01" or "05-01 05-31", with the year if it is the last."""
    periods = [each for each in named_times(words, FRIDAY, **options).periods if each[1].year >= 2025]
    days = (" ".join(dict.fromkeys(str(day).removeprefix("2026-") for day in each)) for each in periods)
    return ", ".join(days)


@pytest.mark.parametrize(
    ("expressions", "days"),
    [
        ("today|this morning|two hours ago|今天|刚才", "06-12"),
        ("yesterday|last night|昨天|昨晚", "06-11"),
        ("the day before yesterday|2 days ago|前天|两天前", "06-10"),
        ("3 days ago|three days back|on Tuesday|on the 9th?|大前天|三天前|周二|这周二|星期二", "06-09"),
        ("last Tuesday", "06-09, 06-02"),
        ("Tuesday last week|last week on Tuesday|上周二|上个星期二", "06-02"),
        ("a few days ago|几天前", "06-06 06-10"),
        ("the other day|前几天", "06-05 06-11"),
        ("last week|上周|上个礼拜|先週", "06-01 06-07"),
        ("the week before last|上上周", "05-25 05-31"),
        ("this week|本周", "06-08 06-14"),
        ("last weekend|over the weekend|上周末|周末", "06-06 06-07"),
        ("two weeks ago|a fortnight ago|两周前", None),
        ("in the past 3 days|the last three days|最近三天", "06-09 06-12"),
        ("last month|last May|May 2026|2026-05|上个月|今年五月|2026年5月|二〇二六年五月", "05-01 05-31"),
        ("this month|这个月", "06-01 06-30"),
        ("in May|五月|5月份", "2025-05-01 2025-05-31, 05-01 05-31"),
        ("on 15 May|May 15th|the 15th of May|5月15日|五月十五号", "2025-05-15, 05-15"),
        ("15 May, 2026|2026/5/15|15.05.2026|5/15/2026|上个月15号", "05-15"),
        ("last July|July last year|去年七月", "2025-07-01 2025-07-31"),
        ("last summer|summer of 2025|去年夏天", "2025-06-01 2025-08-31"),
        ("last year|in 2025|去年|2025年", "2025-01-01 2025-12-31"),
        ("May I march|31 February|0000-00-00|next Tuesday|下周二|每周二|13月|version 3.11.2", ""),
    ],
)
def test_everyday_expressions_of_time(expressions, days):
    for words in expressions.split("|"):
        if days is None:
            [(first, last)] = named_times(words, FRIDAY).periods
            assert first < date(2026, 5, 29) < last < FRIDAY
        else:
            assert read(words) == days, words


@pytest.mark.parametrize("plan", ["What shall I cook today?", "Book it for Tuesday", "这周去哪里玩？"])
def test_the_present_counts_only_in_a_question_about_the_past(plan):
    assert read(plan, looks_back=False) == "" != read(plan)


def test_last_time_is_the_conversation_before():
    for question in ("What did we discuss last time?", "Where did we leave off?", "上次聊了啥"):
        assert named_times(question, FRIDAY).last_time
    assert not named_times("When was the last time I ran?", FRIDAY).last_time


PIECES = "last 0 99 9999 十 十十 半 几 年 月 号 天 前 上 周 may of days ago the - / summer 〇〇〇〇 ٣"


@given(st.lists(st.sampled_from([*PIECES.split(), " "])).map("".join))
def test_any_text_gives_periods_that_run_forwards(text):
    assert all(first <= last for first, last in named_times(text, FRIDAY).periods)
