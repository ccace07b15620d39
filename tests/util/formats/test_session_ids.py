"""Importing again: nothing is lost, and nothing comes twice."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage

from longtalk.util.errors import FormatError
from longtalk.util.formats.importing import import_sessions
from longtalk.util.history.history import History
from longtalk.util.log.erasing import delete_log
from tests.support.stores import on_stores
from tests.util.formats.exports import chatgpt, langchain_js, openai, snapshot, texts_of


def test_a_second_run_changes_nothing_whatever_the_user_did_meanwhile(bring, store):
    export = [chatgpt("Hi", "x" * 100_000)]
    [(session_id, _, _)] = bring(export).imported
    session = History(store.log(session_id))
    session.undo()
    session.append([HumanMessage("More")])
    session.set_state(title="Renamed", origin="elsewhere")
    session.hide_all()
    before = snapshot(store)
    report = bring(export)
    assert (report.imported, report.unchanged, snapshot(store)) == ([], [session_id], before)


def test_a_conversation_that_grew_gets_its_new_messages(bring, store):
    [(session_id, _, _)] = bring([chatgpt("a", "b")]).imported
    History(store.log(session_id)).set_state(title="Mine")
    assert bring([chatgpt("a", "b", "c", "d")]).imported == [(session_id, "Mine", 4)]
    assert bring([chatgpt("a", "b")]).unchanged == [session_id]
    assert texts_of(store, session_id) == ["a", "b", "c", "d"]


def test_a_conversation_that_grew_on_both_sides_is_kept_twice_with_a_notice(bring, store, caplog):
    bring(langchain_js("a", "b"))
    History(store.log("s1")).append([HumanMessage("here")])
    [(other, _, _)] = bring(langchain_js("a", "b", "there")).imported
    assert (texts_of(store, "s1")[-1], texts_of(store, other)) == ("here", ["a", "b", "there"])
    assert other in caplog.text


def test_conversations_with_one_id_stay_apart_even_after_the_first_is_deleted(bring, store):
    History(store.log("s1")).append([HumanMessage("a")])
    ids = [bring(langchain_js(*lines)).imported[0].id for lines in ("ab", "ac")]
    assert [texts_of(store, each) for each in ("s1", *ids)] == [["a"], ["a", "b"], ["a", "c"]]
    delete_log(store.log("s1"))
    assert bring(langchain_js(*"ac")).unchanged == ids[1:]


@on_stores("memory")
def test_a_line_added_to_a_file_brings_only_that_line(bring):
    first, second = (json.dumps({"messages": openai(text)}).encode() + b"\n" for text in "ab")
    bring(first)
    report = bring(first + second)
    assert (report.unchanged, [each.title for each in report.imported]) == (["chat"], ["b"])


@on_stores("file")
@pytest.mark.parametrize("share", [0, 0.02, 0.2, 0.5, 0.99])
def test_an_import_killed_at_any_byte_is_finished_by_the_next(bring, store, share):
    bring(langchain_js(*"abcdef"))
    path = store.log("s1").path
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert bring(langchain_js(*"abcdef")).imported == [("s1", "a", 6)]
    assert texts_of(store, "s1") == list("abcdef")


@on_stores("file")
def test_what_came_before_a_break_is_kept_and_not_repeated(bring):
    whole = json.dumps([chatgpt("a", key="1"), chatgpt("b", key="2")]).encode()
    with pytest.raises(FormatError, match=r"cut short.*are kept \(1\)"):
        bring(whole[:-20])
    report = bring(whole)
    assert (len(report.unchanged), len(report.imported)) == (1, 1)


def test_two_imports_at_once_write_each_message_once(store, tmp_path):
    path = tmp_path / "conversations.json"
    path.write_text(json.dumps([chatgpt("a", "b", key=f"k{number}") for number in range(8)]))
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(import_sessions, [str(path)] * 2, [store] * 2))
    assert sum(len(report.imported) for report in reports) == 8
    assert [info.messages for info in store.sessions()] == [2] * 8


@on_stores("file")
def test_a_session_id_is_never_a_path(bring, store, tmp_path):
    bring(langchain_js("a", session="../../outside"))
    assert texts_of(store, "../../outside") == ["a"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chat.json", "chats"]
