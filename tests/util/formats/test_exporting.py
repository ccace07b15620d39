import json
import subprocess
import sys
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, messages_from_dict
from markdown_it import MarkdownIt

from longtalk.util.backends import open_backend
from longtalk.util.errors import FormatError, StorageError, UsageError
from longtalk.util.formats.exporting import export_session
from longtalk.util.formats.importing import import_sessions
from longtalk.util.history.history import History
from longtalk.util.log.copying import copy_log
from longtalk.util.log.state import Summary
from tests.support.messages import call, result
from tests.support.stores import on_stores
from tests.util.formats.exports import messages_of, snapshot, texts_of

LARGE = "红烧肉\0 " * 30_000


def exported(log, format):
    return b"".join(export_session(log, format))


@pytest.fixture
def log(tmp_path):
    """A session with everything in it: a /clear, an undo, a summary, pins, tools and large content."""
    session = History(open_backend("file", tmp_path / "source").log("dinner"))
    session.append([SystemMessage("Be brief"), HumanMessage("cleared")])
    session.hide_all()
    session.append([HumanMessage("Look \ud83d"), call(q="肉"), result(LARGE), AIMessage("Done")])
    session.append([HumanMessage("undone")])
    session.undo()
    session.amend("checkpoint", lambda head: replace(head, summary=Summary("They cooked", 5, 1)))
    session.set_state(title="Dinner", pins=("no nuts",))
    return session.log


def test_a_backup_of_several_sessions_restores_whole_into_any_store(log, bring, store):
    fork = log.backend.log("dinner-2")
    copy_log(log, fork)
    backup = exported(fork, "lossless") + exported(log, "lossless")
    assert bring(backup).imported == [("dinner-2", "Dinner", 5), ("dinner", "Dinner", 5)]
    assert snapshot(store) == snapshot(log.backend)
    assert texts_of(store, "dinner")[3] == LARGE
    assert exported(store.log("dinner"), "lossless") == exported(log, "lossless")
    History(store.log("dinner")).append([HumanMessage("More")])
    assert bring(backup).unchanged == ["dinner-2", "dinner"]


def test_a_newer_backup_extends_its_session_and_never_overwrites_another(log, bring, store):
    History(store.log("dinner")).append([HumanMessage("Mine")])
    [(session_id, _, _)] = bring(exported(log, "lossless")).imported
    History(log).append([HumanMessage("More")])
    assert bring(exported(log, "lossless")).imported == [(session_id, "Dinner", 6)]
    assert texts_of(store, "dinner") == ["Mine"]


@on_stores("memory")
def test_a_raw_log_imports_with_the_content_beside_it_and_without_a_torn_line(log, store):
    with log.path.open("ab") as file:
        file.write(b'{"id":99,"time":"20')
    assert import_sessions(log.place, store).skipped == {"unfinished last line of a log": 1}
    assert messages_of(store, "dinner") == messages_of(log.backend, "dinner")


def test_a_folder_of_raw_logs_moves_into_any_store(log, store):
    copy_log(log, log.backend.log("晚饭"))
    import_sessions(str(log.backend.folder), store)
    assert snapshot(store) == snapshot(log.backend)
    assert texts_of(store, "晚饭")[3] == LARGE


@on_stores("memory")
def test_a_raw_log_without_its_content_says_what_is_missing(log, bring):
    assert bring(log.path.read_bytes()).skipped == {"middle of a large message, missing from the source": 1}


@on_stores("memory")
@pytest.mark.parametrize(
    ("damage", "error_text"),
    [
        (lambda lines: lines[:-1], "lacks some lines"),
        (lambda lines: lines[:2] + lines[3:], "lacks some lines"),
        (lambda lines: lines[:2] + lines[1:], "line 3.*out of order"),
        (lambda lines: [line.replace(b'"ref":"', b'"ref":"../') for line in lines], "damaged"),
        (lambda lines: [lines[0].replace(b'"version":1', b'"version":3'), *lines[1:]], "Upgrade"),
    ],
)
def test_a_damaged_backup_restores_nothing_of_its_session(log, bring, store, damage, error_text):
    with pytest.raises((FormatError, StorageError), match=error_text):
        bring(b"\n".join(damage(exported(log, "lossless").splitlines())))
    assert not list(store.logs())


def test_langchain_reads_the_langchain_export(log):
    assert messages_from_dict(json.loads(exported(log, "langchain"))) == messages_of(log.backend, "dinner")


def test_the_openai_export_is_one_line_of_what_is_visible_under_the_stored_prompt(log):
    broken = {"id": "b", "name": "lookup", "args": '{"q', "error": None}
    History(log).append([AIMessage("", invalid_tool_calls=[broken])])
    History(log).set_state(system="Be kind")
    [line] = exported(log, "openai").splitlines()
    system, _, asked, answered, _, last = json.loads(line)["messages"]
    assert system == {"role": "system", "content": "Be kind"}
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"q": "肉"}
    assert (answered["tool_call_id"], answered["content"]) == ("c", LARGE)
    assert last["tool_calls"][0]["function"]["arguments"] == '{"q'


@on_stores("memory")
@pytest.mark.parametrize("format", ["openai", "langchain"])
def test_an_export_imports_again(log, bring, store, format):
    bring(exported(log, format))
    assert texts_of(store, "chat") == texts_of(log.backend, "dinner")
    assert messages_of(store, "chat")[2].tool_calls == call(q="肉").tool_calls


def test_markdown_shows_what_is_visible_and_keeps_its_formatting(log):
    reply = "## Steps\n\n**Boil** if `a<b`, see [this](https://example.com).\n\n```html\n<p>\n```"
    History(log).append([AIMessage(reply)])
    page = exported(log, "markdown").decode()
    assert page.startswith("# Dinner\n\n## Pinned\n\n- no nuts\n\n## System · ")
    assert page.endswith(f"\n\n{reply}\n")
    assert '{"q":"肉"}' in page
    assert not any(hidden in page for hidden in ("undone", "cleared", "\0"))


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "a <img src=x> b",
        "![x](https://example.com/leak)",
        "[x](javascript:alert(1))",
        "[x]: javascript:alert(1)",
        "```\nnever closed",
        "<!-- never closed",
        "## Assistant · 2020-01-01 00:00",
        "User\n---",
        "````\n````\n<b>",
        "\x1b[2J<b>",
    ],
)
def test_markdown_keeps_text_as_text(tmp_path, text):
    session = History(open_backend("file", tmp_path).log("page"))
    session.append([HumanMessage(text, name=text), AIMessage("After")])
    page = exported(session.log, "markdown").decode()
    blocks = MarkdownIt().parse(page)
    assert [block.tag for block in blocks if block.nesting >= 0 and block.tag] == [
        "h1",
        "h2",
        "code",
        "h2",
        "p",
    ]
    assert {token.type for block in blocks for token in block.children or ()} == {"text"}
    assert text.replace("\x1b", "\\x1b") in page


def test_an_unknown_format_names_the_known_ones(log):
    with pytest.raises(UsageError, match="markdown, openai, langchain, lossless"):
        exported(log, "pdf")


def test_listing_the_formats_does_not_wait_for_heavy_imports():
    script = (
        "import sys, util.formats.exporting; print(*{'langchain_core', 'markdown_it'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
