"""Histories that providers refuse, and the requests that are made of them."""

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from longtalk.util.memory import Memory
from tests.support.messages import call, result, texts
from tests.support.wire import faults_of

U, A = HumanMessage, AIMessage


def sent(*messages, **options):
    request = Memory(list(messages), **options).window().messages
    assert faults_of(request) == []
    return request[1:]


def test_room_for_two_messages_holds_the_last_question():
    assert texts(sent(U("1"), call(), result(), A("2"), U("3"), max_messages=3)) == ["3"]


def test_a_call_that_never_returned_is_answered_as_interrupted():
    assert "interrupted" in sent(U("1"), call(), U("go on"))[2].text


def test_an_empty_reply_goes_and_its_neighbours_merge():
    assert texts(sent(U("1"), A(""), U("2"))) == ["1\n\n2"]


def test_cut_arguments_are_replayed_as_valid_json():
    cut = A("", invalid_tool_calls=[{"id": "c", "name": "f", "args": '{"a": "x'}])
    assert sent(U("1"), cut, U("2"))[1].tool_calls[0]["args"] == {}


def test_a_result_moves_up_to_its_call_and_an_orphan_goes():
    request = sent(U("1"), result("orphan", "z"), call(), U("2"), result("mine"))
    assert texts(request) == ["1", "", "mine", "2"]


def test_ids_are_kept_where_every_provider_takes_them_and_mapped_where_not():
    ids = ["call_1", "call_1", "functions.read:0", "x" * 46, ""]
    steps = [each for index, one in enumerate(ids) for each in (call(call_id=one), result(str(index), one))]
    request = sent(U("1"), *steps)
    assert request[1].tool_calls[0]["id"] == "call_1"
    assert texts(request[2::2]) == list("01234")
    assert sent(U("1"), *steps, A("done"), U("2"))[: len(request)] == request


def test_a_message_stored_twice_is_sent_once():
    question, answer = U("1", id="q"), A("2", id="a")
    assert texts(sent(question, answer, question, answer, U("3"))) == ["1", "2", "3"]


def test_one_object_added_twice_is_sent_twice():
    assert texts(sent(*[U("1"), A("2")] * 2, U("3"))) == list("12123")


def test_replies_that_only_share_an_id_are_all_sent():
    assert texts(sent(U("1"), A("OK", id="a"), U("2"), A("OK", id="a"), U("3"))) == [
        "1",
        "OK",
        "2",
        "OK",
        "3",
    ]


def test_a_greeting_and_a_later_system_message_are_kept_in_a_form_that_templates_take():
    request = sent(A("Welcome"), SystemMessage("It is raining"), U("Hi"))
    assert texts(request[1:]) == ["Welcome", "[system] It is raining\n\nHi"]


def test_merged_speakers_keep_their_names():
    assert texts(sent(U("a", name="Ann"), U("b", name="小明"))) == ["Ann: a\n\n小明: b"]


def test_reasoning_and_signatures_survive_merging_and_mapping():
    signed = {"type": "thinking", "thinking": "hm", "signature": "sig"}
    first = A("Let me see.", additional_kwargs={"reasoning_content": "one"})
    second = call(call_id="bad id").model_copy(
        update={"additional_kwargs": {"reasoning_content": "two", "signature": "abc"}, "content": [signed]}
    )
    history = [U("1"), first, second, ToolMessage("r", tool_call_id="bad id")]
    merged = Memory(history).window().history[1]
    assert merged.additional_kwargs == {"reasoning_content": "one\n\ntwo", "signature": "abc"}
    assert signed in merged.content


def test_text_blocks_become_a_string_and_images_stay():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    text = {"type": "text", "text": "look"}
    request = sent(U([text, text]), A([text]), U([text, {"type": "text", "text": ""}, image]))
    assert [message.content for message in request] == ["look\nlook", "look", [text, image]]


def test_odd_characters_are_sent_and_a_lone_surrogate_is_replaced():
    assert texts(sent(U("<|endoftext|>\0\u2028\ud800"))) == ["<|endoftext|>\0\u2028\ufffd"]
