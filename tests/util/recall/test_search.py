import subprocess
import sys

import pytest

from longtalk.util.recall.search import search_backend
from longtalk.util.recall.terms import is_follow_up


def marked(chat, query):
    hits = search_backend(chat.log.backend, query, 20)
    return [[hit.text[start:end] for start, end in hit.spans] for hit in hits]


def test_all_sessions_are_searched_the_latest_first(anywhere):
    for session_id, time in (("new", "2024-05-01T10:00:00+00:00"), ("old", "2024-01-01T10:00:00")):
        chat = anywhere(session_id)
        chat.say(*[{"type": role, "content": "A kiln.", "time": time} for role in ("human", "ai")])
    hits = search_backend(chat.log.backend, "kiln", 3)
    assert [(hit.session_id, hit.message_id, hit.role, hit.time[:7]) for hit in hits] == [
        ("new", 2, "ai", "2024-05"),
        ("new", 1, "human", "2024-05"),
        ("old", 2, "ai", "2024-01"),
    ]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("红烧肉", [["红烧肉"]]),
        ("肉", [["肉"], ["肉"]]),
        ("烧肉 Python", [["Python", "烧肉"]]),
        ("COOKING", [["cooked"]]),
        ("creme", [["crème"]]),
        ("the cooked", [["cooked"]]),
        ("we", [["We"]]),
        ("cooked unicorn", [["cooked"]]),
        ("unicorn", []),
    ],
)
def test_hits_mark_the_words_that_they_hold(chat, query, expected):
    chat.say("我用Python记下了红烧肉的做法", "红色的肉", "We cooked a crème brûlée.")
    assert marked(chat, query) == expected


@pytest.mark.parametrize(
    "query", ['"a" OR (b*', "NEAR(b c)", "b'; DROP TABLE sessions; --", "b:\0 ^b", "b \ud800", "%b_"]
)
def test_a_query_is_text_and_not_syntax(chat, query):
    chat.say("an unrelated line", f"I typed {query} once")
    assert [hit.message_id for hit in search_backend(chat.log.backend, query, 9)] == [2]


@pytest.mark.parametrize("query", ["", "  ", "***"])
def test_a_query_without_words_finds_nothing(chat, query):
    assert marked(chat.say("done ***"), query) == []


def test_the_excerpt_of_a_long_message_is_the_place_of_the_match(chat):
    padding = "Nothing of note happened. " * 200
    chat.say(f"A valve. {padding}The valve code is 7731. {padding}")
    [excerpt] = chat.found("valve code")
    assert "The valve code is 7731." in excerpt
    assert excerpt[0] == excerpt[-1] == "…"
    assert len(excerpt) <= 302


def test_words_far_apart_in_one_message_match(chat):
    chat.say(f"alpha {'filler ' * 1000} omega")
    assert marked(chat, "alpha omega") == [["alpha"]]


def test_a_search_of_one_session_goes_on_to_partial_matches_the_rarest_first(chat):
    chat.say("locker number 417", "a locker", "number one", "number two", "neither")
    assert chat.found("my locker number") == ["locker number 417", "a locker", "number two", "number one"]


def test_searching_imports_nothing_heavy(on_disk, tmp_path):
    on_disk().say("kiln")
    script = (
        "import sys; from longtalk.util.backends import open_backend;"
        "from longtalk.util.recall.search import search_backend;"
        "assert search_backend(open_backend('file', sys.argv[1]), 'kiln', 1);"
        "print([name for name in ('langchain_core', 'sqlalchemy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "chats"], text=True) == "[]\n"


@pytest.mark.parametrize(
    "question", ["Why?", "And in winter?", "How much did it cost?", "go on", "那个多少钱？"]
)
def test_a_short_question_that_points_back_is_a_follow_up(question):
    assert is_follow_up(question)


@pytest.mark.parametrize(
    "question",
    ["What is my locker number?", "Is it true that kilns need three-phase power?", "红烧肉怎么做？"],
)
def test_a_question_with_a_subject_of_its_own_is_not(question):
    assert not is_follow_up(question)
