"""What a release stored opens whole in every later one.

version-1.zip holds one session, as a log and as a SQLite database. Never make it again: add version-2.zip.
"""

import zipfile
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from longtalk.util.backends import open_backend
from longtalk.util.history import open_history
from longtalk.util.log.state import State, Summary, Usage
from tests.support.messages import texts

USAGE = {"input_tokens": 160, "output_tokens": 9, "total_tokens": 169}
MESSAGES = [
    SystemMessage("Be brief."),
    HumanMessage("红烧肉怎么做?", name="guest"),
    AIMessage(
        "",
        tool_calls=[{"id": "c", "name": "read", "args": {"path": "pork.txt"}}],
        usage_metadata=USAGE | {"input_token_details": {"cache_read": 32}},
    ),
    ToolMessage("braise\n" * 10_000, tool_call_id="c", artifact={"lines": 10_000}),
    AIMessage("Braise it."),
    HumanMessage("refused"),
    HumanMessage("And then?"),
    AIMessage("Serve with rice."),
]
STATE = State(
    system="You are a cook.",
    title="Dinner",
    pins=("No peanuts",),
    origin="a test",
    floor=5,
    lead=1,
    counts={"system": 1, "human": 3, "ai": 3, "tool": 1},
    opening="红烧肉怎么做?",
    withheld=((10, 11),),
    start=17,
    shrunk=17,
    limits="4000/-/0",
    summary=Summary(text="They braise pork.", end=17, count=3, backlog=((9, 10),)),
    usage=Usage(input=160, output=9, cached=32, summary_input=50, summary_output=5, scale=1.25),
)


@pytest.fixture(params=[("file", "logs"), ("sql", "chats.db")], ids=["log", "sqlite"])
def frozen(request, tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("version-1.zip")) as archive:
        archive.extractall(tmp_path)
    storage, name = request.param
    return storage, tmp_path / name


def test_version_1_opens_whole(frozen, caplog):
    storage, location = frozen
    history, store = open_history(storage, "晚饭", location), open_backend(*frozen)
    assert history.messages == MESSAGES
    assert history.state() == STATE
    assert [(info.id, info.title, info.messages) for info in list(store.sessions())] == [
        ("晚饭", "Dinner", 8)
    ]
    records = [record.to_json() for record in store.log("晚饭").forwards()]
    assert [record["id"] for record in records] == list(range(1, 20))
    assert {record["kind"] for record in records} == {"message", "checkpoint", "hide", "state"}
    assert caplog.messages == []


def test_version_1_carries_on(frozen):
    storage, location = frozen
    history = open_history(storage, "晚饭", location)
    assert texts(history.undo()) == ["And then?", "Serve with rice."]
    history.add_user_message("next")
    assert open_history(storage, "晚饭", location).messages == [*MESSAGES[:-2], HumanMessage("next")]
