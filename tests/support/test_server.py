"""Other tests trust the mock to reject what providers reject."""

import pytest

from tests.support.server import count_tokens, shape_faults

SYSTEM, USER, AI = ({"role": role, "content": "Text"} for role in ("system", "user", "assistant"))


def call(id="a", arguments="{}"):
    return {
        "role": "assistant",
        "tool_calls": [{"id": id, "function": {"name": "f", "arguments": arguments}}],
    }


def result(id="a"):
    return {"role": "tool", "content": "Text", "tool_call_id": id}


def test_the_common_shape_has_no_fault():
    assert shape_faults([SYSTEM, USER, call(), result(), AI, USER, call("b"), result("b")]) == []


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([SYSTEM, AI, USER], "begin with a user"),
        ([SYSTEM, USER, SYSTEM, USER], "at the beginning"),
        ([USER, USER], "in a row"),
        ([USER, AI], "last message"),
        ([{**USER, "content": " "}], "empty"),
        ([{**USER, "content": [{"type": "text", "text": "Text"}]}], "must be a string"),
        ([USER, result()], "without its call"),
        ([USER, call(), USER], "before the result"),
        ([USER, call(arguments="[]"), result()], "JSON object"),
        ([USER, call("f:0"), result("f:0")], "letters"),
        ([USER, call(), result(), call(), result()], "repeated"),
    ],
)
def test_each_departure_is_named(messages, fault):
    (found,) = shape_faults(messages)
    assert fault in found


def test_a_word_and_a_chinese_character_count_one_each():
    assert (count_tokens("three small words"), count_tokens("红烧肉")) == (3, 3)
