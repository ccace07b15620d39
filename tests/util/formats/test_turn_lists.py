"""Lists of turns: other programs' exports, and the files that people make themselves."""

import json
from datetime import UTC, datetime

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage

from longtalk.util.errors import FormatError
from longtalk.util.formats import jsonstream, sources
from tests.support.stores import on_stores
from tests.util.formats.exports import MAY_2024, messages_of, openai, texts_of

pytestmark = on_stores("memory")

ASKED, ANSWERED = "Is the oven on?", "是的。"
TURNS = openai(ASKED, ANSWERED)
ROOT = "00000000-0000-0000-0000-000000000000"


def deepseek_node(parent, minute, **fragments):
    parts = [{"type": kind, "content": text} for kind, text in fragments.items()]
    message = {"files": [], "inserted_at": f"2025-02-01T10:0{minute}:00+08:00", "fragments": parts}
    return {"parent": parent, "message": message}


def webui_node(parent, role, content):
    return {"parentId": parent, "childrenIds": [], "role": role, "content": content, "timestamp": MAY_2024}


def librechat_node(key, parent, text, **more):
    fields = {"messageId": key, "parentMessageId": parent, "sender": "Kitchen", "conversationId": "c"}
    return fields | {"isCreatedByUser": parent == ROOT, "text": text, **more}


LIBRECHAT_REPLY = [{"type": "think", "think": "hm"}, {"type": "text", "text": {"value": ANSWERED}}]
LIBRECHAT_REPLIES = [librechat_node("b", "a", "Old"), librechat_node("c", "a", "", content=LIBRECHAT_REPLY)]
WEBUI_TREE = {
    "a": webui_node(None, "user", ASKED),
    "b": webui_node("a", "assistant", f'<details type="reasoning" done="true">hm</details>\n{ANSWERED}'),
    "c": webui_node("a", "assistant", "Abandoned"),
}
DEEPSEEK_TREE = {
    "root": {"parent": None, "message": None},
    "1": deepseek_node("root", 0, REQUEST="Abandoned"),
    "2": deepseek_node("root", 1, REQUEST=ASKED),
    "3": deepseek_node("2", 2, THINK="hm", RESPONSE=ANSWERED),
}
GROK_TURNS = [
    {"response": {"_id": "a", "sender": "human", "message": ASKED}},
    {"response": {"_id": "b", "sender": "ASSISTANT", "message": ANSWERED}},
]
STUDIO_TURNS = [
    {"role": "user", "text": ASKED},
    {"role": "model", "text": "hm", "isThought": True},
    {"role": "model", "text": ANSWERED},
]

# Each is the same conversation: its file, how its session's id begins, and its title.
SHAPES = {
    "deepseek": ([{"id": "d", "title": "Oven", "mapping": DEEPSEEK_TREE}], "deepseek-", "Oven"),
    "open webui": (
        [
            {
                "id": "w",
                "title": "Oven",
                "chat": {"id": "", "history": {"currentId": "b", "messages": WEBUI_TREE}, "messages": TURNS},
            }
        ],
        "openwebui-",
        "Oven",
    ),
    "librechat": (
        {
            "conversationId": "c",
            "title": "Oven",
            "messages": [librechat_node("a", ROOT, ASKED), *LIBRECHAT_REPLIES],
        },
        "librechat-",
        "Oven",
    ),
    "librechat, nested": (
        {"title": "Oven", "messagesTree": [librechat_node("a", ROOT, ASKED, children=LIBRECHAT_REPLIES)]},
        "librechat-",
        "Oven",
    ),
    "sharegpt": (
        [{"conversations": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": ANSWERED}]}],
        "chat",
        ASKED,
    ),
    "grok": (
        {"conversations": [{"conversation": {"id": "g", "title": "Oven"}, "responses": GROK_TURNS}]},
        "chat-",
        "Oven",
    ),
    "ai studio": ({"chunkedPrompt": {"chunks": STUDIO_TURNS, "pendingInputs": []}}, "chat", ASKED),
    "parts": (
        [{"role": "user", "parts": [{"text": ASKED}]}, {"role": "model", "parts": [ANSWERED]}],
        "chat",
        ASKED,
    ),
    "type": ([{"type": "user", "content": ASKED}, {"type": "gemini", "content": ANSWERED}], "chat", ASKED),
    "pairs": ({"标题": "Oven", "记录": [{"Question": ASKED, "Answer": ANSWERED}]}, "chat", "Oven"),
    "typed by hand": (
        [{"Role": "ＵＳＥＲ：", "Text": ASKED}, {"Role": "AI.", "Text": ANSWERED}],
        "chat",
        ASKED,
    ),
    "pair with a name": ([{"user": "Ann", "message": ASKED, "response": ANSWERED}], "chat", ASKED),
    "tuples": ([["human", ASKED], ["ai", ANSWERED]], "chat", ASKED),
    "dumpd": (dumpd([HumanMessage(ASKED), AIMessage(ANSWERED)]), "chat", ASKED),
    "flag": ([{"is_user": True, "mes": ASKED}, {"is_user": False, "mes": ANSWERED}], "chat", ASKED),
    "deep": ({"v": 2, "a": {"b": [{"c": {"name": "Oven", "d": TURNS}}]}}, "chat", "Oven"),
    "by key": ({"x": {"-k1": TURNS[0], "-k2": TURNS[1]}}, "chat", ASKED),
    "newest first": ([TURNS[1] | {"ts": MAY_2024 + 1}, TURNS[0] | {"ts": MAY_2024}], "chat", ASKED),
}


@pytest.fixture(params=["whole", "streamed"])
def any_length(request, monkeypatch):
    """A long file is read in another way than a short one, and must give the same."""
    if request.param == "streamed":
        monkeypatch.setattr(sources, "PIECE_BYTES", 10)
        monkeypatch.setattr(jsonstream, "SHORT_CHARS", 1)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_conversation_once(bring, store, caplog, any_length, shape):
    content, beginning, title = SHAPES[shape]
    [session] = bring(content).imported
    assert [(each.type, each.text) for each in messages_of(store, session.id)] == [
        ("human", ASKED),
        ("ai", ANSWERED),
    ]
    assert (session.id[: len(beginning)], session.title, caplog.messages) == (beginning, title, [])
    assert bring(content).unchanged == [session.id]


def test_lists_under_their_own_names_are_sessions_of_those_names(bring, any_length):
    chats = {"title": "All", "monday": openai("a", "b"), "tuesday": openai("c"), "friday": openai("d")}
    assert bring(chats).imported == [("monday", "a", 2), ("tuesday", "c", 1), ("friday", "d", 1)]


def test_a_conversation_with_an_id_grows_wherever_it_stands_in_whichever_file(bring, any_length):
    first, second = bring([{"id": 1, "log": openai("a")}, {"id": 2, "log": openai("b")}]).imported
    report = bring([{"id": 2, "log": openai("b", "c")}, {"id": 1, "log": openai("a")}], "later.json")
    assert (report.imported, report.unchanged) == ([(second.id, "b", 2)], [first.id])


def test_what_release_1_imported_by_the_name_of_its_file_does_not_come_again(bring):
    ids = [each.id for each in bring([{"messages": openai(text)} for text in "ab"]).imported]
    assert bring([{"id": text, "messages": openai(text)} for text in "ab"]).unchanged == ids


def test_llm_logs_are_told_apart_by_conversation_and_their_times_are_utc(bring, store):
    def row(key, prompt, minute):
        fields = {
            "conversation_id": key,
            "conversation_name": key.title(),
            "model": "mini",
            "system": "Be brief",
        }
        return fields | {"prompt": prompt, "response": "ok", "datetime_utc": f"2025-03-01T09:0{minute}:00"}

    oven, tea = bring([row("oven", "a", 0), row("tea", "b", 1), row("oven", "c", 2)]).imported
    assert (oven.id[:4], oven.title, tea.title) == ("llm-", "Oven", "Tea")
    assert texts_of(store, oven.id) == ["Be brief", "a", "ok", "c", "ok"]
    *_, last = store.log(oven.id).forwards()
    assert datetime.fromisoformat(last.time) == datetime(2025, 3, 1, 9, 2, tzinfo=UTC)
    assert last.message.response_metadata == {"model_name": "mini"}


def test_a_lost_parent_does_not_cut_off_what_came_before(bring, store):
    links = [("a", None), ("b", "a"), ("c", "lost"), ("d", "c")]
    bring(
        [
            turn | {"id": key, "parentId": parent}
            for turn, (key, parent) in zip(openai(*"abcd"), links, strict=True)
        ]
    )
    assert texts_of(store, "chat") == list("abcd")


CALL = {"name": "look", "args": {"q": 1}}


@pytest.mark.parametrize(
    "turns",
    [
        [
            {"prompt": "", "response": "", "tool_calls": [CALL | {"id": 1}]},
            {"prompt": "", "response": "", "tool_results": [{"name": "look", "output": "seen"}]},
        ],
        [{"from": "function_call", "value": json.dumps(CALL)}, {"from": "observation", "value": "seen"}],
        [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": "seen"}],
        [
            {"type": "ai", "data": {"content": "", "tool_calls": [CALL]}},
            {"type": "tool", "data": {"content": "seen"}},
        ],
        [
            {"role": "model", "parts": [{"functionCall": CALL}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": "seen"}}]},
        ],
        [
            {
                "isCreatedByUser": False,
                "content": [{"type": "tool_call", "tool_call": CALL | {"output": "seen"}}],
            }
        ],
    ],
)
def test_a_result_without_an_id_is_tied_to_its_call(bring, store, turns):
    bring(turns)
    asked, answered = messages_of(store, "chat")
    [call] = asked.tool_calls
    assert call["id"]
    assert (call["args"], answered.tool_call_id, answered.text) == ({"q": 1}, call["id"], "seen")


def test_a_result_without_any_call_is_kept(bring, store):
    bring([*openai("a"), {"role": "tool", "content": [{"celsius": 20}]}])
    assert texts_of(store, "chat") == ["a", '[{"celsius": 20}]']


def test_roles_are_asked_for_and_never_guessed(bring, store):
    script = [{"speaker": "Ann", "text": "Hi"}, {"speaker": "小助", "text": "你好"}]
    with pytest.raises(FormatError, match=r"speakers are 'Ann', '小助'.*--speaker NAME=user"):
        bring(script)
    bring(script, speakers={"ann": "user", "小助": "assistant"})
    assert [each.type for each in messages_of(store, "chat")] == ["human", "ai"]


def test_a_stranger_among_known_speakers_keeps_the_name_with_a_notice(bring, store, caplog):
    bring([{"from": "human", "value": "Hi"}, {"from": "Critic", "value": "Too short"}])
    assert messages_of(store, "chat")[1].role == "critic"
    assert "'Critic' is not known" in caplog.text


def activity(title, time, html=None):
    entry = {"header": "Gemini Apps", "title": title, "time": f"2025-03-01T{time}:00.000Z"}
    return entry | ({"safeHtmlItem": [{"html": html}]} if html else {})


def test_gemini_is_parted_at_pauses_and_its_html_becomes_markdown(bring, store, any_length):
    html = (
        "<p><b>2*3</b> &lt; 7</p><ul><li>a_b</li></ul><pre><code>if x:\n  y</code></pre><script>no</script>"
    )
    entries = [
        activity("Prompted Evening", "20:00"),
        activity("Used an Assistant feature", "09:30"),
        activity("Prompted And then?", "09:20", "<p>Done</p>"),
        activity("Prompted Sums", "09:00", html),
    ]
    report = bring(entries)
    assert [texts_of(store, each.id) for each in report.imported] == [
        ["Sums", "**2*3** < 7\n\n- a_b\n\n```\nif x:\n  y\n```", "And then?", "Done"],
        ["Evening"],
    ]
    assert report.skipped == {"activity that is not a question": 1}
    assert len(bring([activity("Prompted More", "20:10", "Yes"), *entries]).unchanged) == 1


def test_geminis_label_in_another_language_is_taken_off_with_a_notice(bring, store, caplog):
    [session] = bring([activity(f"提示：怎么{word}", "09:00", "好") for word in "煮炒蒸"]).imported
    assert texts_of(store, session.id)[::2] == ["怎么蒸", "怎么炒", "怎么煮"]
    assert "'提示：'" in caplog.text


def test_a_long_nested_librechat_conversation_is_not_too_deep(bring):
    replies = []
    for number in range(150, 0, -1):
        replies = [librechat_node(str(number), str(number - 1), "Hi", children=replies)]
    assert bring({"messages": replies}).imported[0].messages == 150


def test_conversations_beside_an_objects_own_messages_are_not_lost(bring, any_length):
    chat = {"title": "Oven", "messages": openai("a"), "archived": [{"messages": openai("b")}]}
    assert sorted(each.title for each in bring(chat).imported) == ["Oven", "b"]
