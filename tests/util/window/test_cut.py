"""Counting, clipping, and where the window starts."""

import base64
import json
import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from longtalk.util.history import create_history, open_history
from longtalk.util.memory import Memory
from tests.support.messages import call, result, small_talk, texts

LOG = "".join(f"line {number}: all is well\n" for number in range(90_000))
READ_OUTPUT = Memory([]).history_tools()[:1]


def tokens_of(text):
    return Memory([HumanMessage(text)]).preview().parts["recent"]


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        ("The quick brown fox jumps over the lazy dog near the river. " * 20, 0.18, 0.3),
        ("红烧肉要小火慢炖，最后大火收汁。" * 20, 0.7, 1.3),
        (json.dumps([{"id": number, "ok": True} for number in range(60)]), 0.35, 0.65),
        (base64.b64encode(random.Random(1).randbytes(900)).decode(), 0.6, 0.85),
        ("😀🎉🚀" * 100, 1.8, 3),
    ],
    ids=["prose", "chinese", "json", "base64", "emoji"],
)
def test_the_estimate_knows_kinds_of_text_apart(text, least, most):
    assert least <= tokens_of(text) / len(text) <= most


@pytest.mark.parametrize(("reported", "expected"), [(2, 2), (0.7, 0.7), (0.1, 1)])
def test_reported_usage_corrects_the_estimate_unless_the_server_truncated(reported, expected):
    memory = Memory(create_history(small_talk(20), "file", "s"))
    memory.add(HumanMessage("Hi"))
    estimate = memory.window().tokens
    usage = {"input_tokens": int(estimate * reported), "output_tokens": 1, "total_tokens": 0}
    memory.add(AIMessage("OK", usage_metadata=usage))
    assert Memory(open_history("file", "s")).preview().tokens == pytest.approx(estimate * expected, rel=0.04)


def test_a_full_window_jumps_to_about_sixty_percent_and_then_stays():
    memory, sizes = Memory(create_history(), budget=3000), []
    for message in small_talk(90, words=20):
        memory.add(message)
        if message.type == "human":
            sizes.append(memory.window().tokens)
    drops = [after for before, after in zip(sizes, sizes[1:], strict=False) if after < before]  # noqa: RUF007
    assert 1 <= len(drops) <= 3
    assert all(1500 < size <= 1850 for size in drops)


def test_max_messages_counts_the_system_message_and_leaves_a_small_window_its_memory():
    memory = Memory(create_history(), max_messages=4)
    for number in range(6):
        memory.add(HumanMessage(f"q{number}"))
        request = memory.window().messages
        memory.add(AIMessage(f"a{number}"))
    assert texts(request[1:]) == ["q4", "a4", "q5"]


def test_a_larger_budget_brings_older_messages_back():
    history = create_history([*small_talk(20), HumanMessage("Hi")])
    assert Memory(history, budget=500).window().left_out
    assert Memory(history, budget=8000).window().history == history.messages


def test_the_turn_before_stays_if_it_fits_at_all():
    history = [*small_talk(5), HumanMessage("Write"), AIMessage("poem " * 300), HumanMessage("mild " * 350)]
    assert texts(Memory(history, budget=1000).window().history)[0] == "Write"


def test_a_message_that_fits_is_sent_whole_however_large():
    text = "word " * 20_000
    assert Memory(create_history([("human", text)]), budget=30_000).window().history[0].text == text


def test_a_long_result_keeps_head_and_tail_at_line_ends_and_says_how_to_get_the_rest():
    history = create_history([HumanMessage("Read"), call(), result(LOG)])
    clipped = Memory(history, tools=READ_OUTPUT).window().history[-1].text
    *lines, last = clipped.splitlines()
    markers = [line for line in lines if not line.endswith(": all is well")]
    assert 9_000 < len(clipped) <= 10_000
    assert (lines[0], last) == ("line 0: all is well", "line 89999: all is well")
    assert len(markers) == 1
    assert f"{len(LOG):,} characters" in markers[0]
    assert "read_output(id=3" in markers[0]
    assert "read_output" not in Memory(history).window().history[-1].text
    assert len(Memory(history, clip_chars=500).window().history[-1].text) <= 500
    assert history.messages[-1].text == LOG


def test_old_results_shrink_before_any_dialogue_is_dropped():
    turns = [[HumanMessage(f"q{n}"), call(), result("data " * 500), AIMessage(f"a{n}")] for n in range(6)]
    history = [*(message for turn in turns for message in turn), HumanMessage("last")]
    window = Memory(history, budget=2000).window()
    assert window.left_out == 0
    assert all(len(message.text) <= 320 for message in window.history)


def test_a_huge_question_is_clipped_with_a_warning_and_is_not_read_again(caplog, home):
    memory = Memory(open_history("file", "s"), budget=4000)
    memory.add(HumanMessage(f"What failed?\n{LOG}"))
    first = memory.window().history[0].text
    assert first.startswith("What failed?")
    assert first.endswith("line 89999: all is well\n")
    assert "clipped" in caplog.text

    for stored in home.glob("sessions/s.d/*"):
        stored.unlink()
    caplog.clear()
    later = Memory(open_history("file", "s"), budget=4000)
    later.add(AIMessage("Nothing."), HumanMessage("Sure?"))
    assert texts(later.window().history) == [first, "Nothing.", "Sure?"]
    assert not caplog.text


def test_tool_schemas_count_against_the_budget():
    schema = {"type": "function", "function": {"name": "big", "description": "word " * 3000}}
    window = Memory([*small_talk(20), HumanMessage("Hi")], tools=[schema], budget=4000).window()
    assert window.parts["tools"] > 3000
    assert window.tokens <= 4000
    assert window.history[-1].text == "Hi"


def test_a_notebook_gets_the_picture_and_none_of_the_text():
    html = Memory([HumanMessage("<script>")], system="<b>").window()._repr_html_()
    assert all(part in html for part in ("system", "pins", "summary", "recalled", "recent", "tools", "free"))
    assert "<script>" not in html


@pytest.mark.parametrize("budget", range(100, 400, 30))
def test_in_a_tiny_room_the_marker_does_not_crowd_out_the_question(budget):
    window = Memory([HumanMessage("Which word? " + "😀" * 400)], budget=budget).window()
    assert window.history[0].text.startswith("Which word?")
