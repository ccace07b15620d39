import warnings

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from longtalk.util.errors import UsageError
from longtalk.util.history import (
    FileSystemChatMessageHistory,
    InMemoryChatMessageHistory,
    create_history,
    open_history,
    trim_history,
)
from tests.support.messages import call, result, texts


def test_the_factory_gives_the_class_for_each_storage(tmp_path):
    assert type(open_history("memory")) is InMemoryChatMessageHistory
    history = open_history("file", session_id="dinner", location=tmp_path)
    history.add_user_message("Hi")
    assert type(history) is FileSystemChatMessageHistory
    assert (
        FileSystemChatMessageHistory(file_path=str(tmp_path), session_id="dinner").messages
        == history.messages
    )
    with pytest.raises(UsageError, match="'memory', 'file' or 'sql'"):
        open_history("disk")


@pytest.mark.parametrize("storage", ["file", "sql"])
def test_a_location_that_no_system_takes_is_named(storage, tmp_path):
    with pytest.raises(UsageError, match="NUL"):
        open_history(storage, location=tmp_path / "cha\0ts")


def test_only_a_history_can_be_trimmed():
    with pytest.raises(UsageError, match="NoneType is no history"):
        trim_history(None)


def test_no_session_id_means_a_new_session(place):
    storage, location = place
    first, second = (create_history([("human", "Hi")], storage, location=location) for _ in range(2))
    assert first.session_id != second.session_id


def test_seeds_may_be_messages_pairs_or_dicts():
    history = create_history(
        [
            SystemMessage("rules"),
            ("user", "a"),
            {"type": "ai", "content": "b"},
            {"role": "User", "content": "c", "name": "Ann", "time": "2020-01-02T03:04:05Z"},
            {"type": "ai", "data": {"content": "d"}},
        ]
    )
    assert history.messages == [
        SystemMessage("rules"),
        HumanMessage("a"),
        AIMessage("b"),
        HumanMessage("c", name="Ann"),
        AIMessage("d"),
    ]


@pytest.mark.parametrize(
    "seed",
    [{"content": "x"}, {"role": "wizard", "content": "x"}, {"role": "ai", "content": "", "time": "noon"}, 7],
)
def test_a_bad_seed_is_named_and_nothing_is_stored(seed):
    with pytest.raises(UsageError, match="Message 2"):
        create_history([("human", "fine"), seed], "file", "s")
    assert open_history("file", "s").messages == []


def test_a_session_with_messages_is_not_seeded_again():
    create_history([("human", "Hi")], "file", "s")
    with pytest.raises(UsageError, match="open_history"):
        create_history([("human", "Hi")], "file", "s")


def holder(kind, messages):
    if kind == "list":
        return messages, lambda: messages
    if kind == "ours":
        return create_history(messages, "file", "s"), lambda: open_history("file", "s").messages
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from langchain_community.chat_message_histories import FileChatMessageHistory
        from langchain_core.chat_history import InMemoryChatMessageHistory as Stock

        history = Stock() if kind == "stock" else FileChatMessageHistory("stock.json")
    history.add_messages(messages)
    held = history.messages
    return history, lambda: held if kind == "stock" else history.messages


@pytest.mark.parametrize("kind", ["list", "ours", "stock", "stock file"])
@pytest.mark.parametrize(
    ("most", "kept"),
    [(99, "s 1 . r 2 3 4 5 6"), (9, "s 1 . r 2 3 4 5 6"), (8, "s 3 4 5 6"), (4, "s 5 6"), (1, "s 5 6")],
)
def test_trimming_is_in_place_and_spares_the_system_message_tool_pairs_and_the_turn(kind, most, kept):
    rest = [(HumanMessage if n % 2 else AIMessage)(str(n)) for n in range(2, 7)]
    history, read = holder(kind, [SystemMessage("s"), HumanMessage("1"), call(), result("r"), *rest])
    trim_history(history, max_messages=most)
    assert " ".join(text or "." for text in texts(read())) == kept


def test_a_memory_history_can_be_opened_again_by_the_id_that_it_was_given():
    history = create_history([("human", "Hi")])
    assert open_history("memory", history.session_id).messages == history.messages


def test_users_of_one_folder_do_not_share_a_session(tmp_path):
    FileSystemChatMessageHistory(tmp_path, "chat", user_id="ann").add_user_message("mine")
    seen = [
        FileSystemChatMessageHistory(tmp_path, "chat", user_id=user).messages for user in ("ann", "bob", "")
    ]
    assert list(map(texts, seen)) == [["mine"], [], []]


def test_a_named_memory_history_is_not_seeded_again_by_its_class():
    first = InMemoryChatMessageHistory([("human", "Hi")])
    with pytest.raises(UsageError, match="already"):
        InMemoryChatMessageHistory([("human", "Hi")], session_id=first.session_id)
    assert texts(first.messages) == ["Hi"]


def test_a_location_that_memory_storage_ignores_is_pointed_out_once(caplog):
    for _ in range(2):
        create_history([("human", "Hi")], location="postgresql://ann:hunter2@db/unused")
    assert caplog.text.count("nothing is saved in postgresql://ann:***@db/unused") == 1
