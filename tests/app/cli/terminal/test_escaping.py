import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtalk.app.cli.terminal.escaping import escape_controls

any_text = st.text(st.characters(max_codepoint=0xFF) | st.characters(exclude_categories=()))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J", "␛[2J"),
        ("\x9b31m", "<U+009B>31m"),
        ("a\u202eb", "a<U+202E>b"),
        ("\ud83d", "<U+D83D>"),
        ("one\r\ntwo", "one\ntwo"),
    ],
)
def test_what_could_command_a_terminal_becomes_visible(text, shown):
    assert escape_controls(text) == shown


def test_writing_and_emoji_are_left_alone():
    text = "你好\tשלום\n👩‍👩‍👧 ❤️ 🇩🇪 می‌خواهم"
    assert escape_controls(text) == text


@given(any_text, any_text)
def test_no_control_survives_wherever_the_text_is_cut(first, second):
    shown = escape_controls(first) + escape_controls(second)
    assert shown == escape_controls(first + second) == escape_controls(shown)
    assert {c for c in shown if unicodedata.category(c) in {"Cc", "Cs"}} <= {"\n", "\t"}
