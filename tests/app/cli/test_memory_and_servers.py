"""Memory goes to a server that it was not told to only once the user has agreed."""

from pathlib import Path

import pytest

from longtalk import open_store
from tests.support.command import COMMAND, sent
from tests.support.terminal import Terminal


@pytest.fixture(autouse=True)
def user_scope(monkeypatch):
    """As in a terminal. Only the flag is an agreement."""
    monkeypatch.setenv("LONGTALK_SCOPE", "user")


@pytest.fixture
def first(longtalk, server):
    """The server to which a fact was told."""
    longtalk("--base-url", server.url, "Remember that I am allergic to peanuts.")
    return server


@pytest.fixture
def knows(longtalk, endpoint):
    """Whether the configured server hears of the allergy in a new chat."""

    def knows(*flags):
        assert longtalk(*flags, "What am I allergic to?").status == 0
        return "peanuts" in sent(endpoint)

    return knows


def test_the_server_that_was_told_needs_no_yes_however_its_url_is_spelled(longtalk, first):
    err = longtalk("--base-url", first.url.replace("127.0.0.1", "localhost") + "/", "Dinner?").err
    assert ("peanuts" in sent(first), "not sent" in err) == (True, False)


def test_another_server_gets_none_and_one_line_says_so(longtalk, first, endpoint):
    err = longtalk("chat", stdin="What am I allergic to?\ny\n").err
    assert ("peanuts" in str(endpoint.requests), err.count("pass --scope user")) == (False, 1)


def test_naming_the_scope_is_a_yes_that_lasts_for_that_user_alone(longtalk, first, knows):
    longtalk("--user", "work", "--base-url", first.url, "Remember that I am allergic to peanuts.")
    assert [knows(), knows("--scope", "user"), knows(), knows("--user", "work")] == [False, True, True, False]


def test_a_terminal_asks_once(first, endpoint, knows):
    with Terminal(COMMAND) as terminal:
        terminal.send("Dinner?")
        terminal.wait_for("get your other chats and facts? [y/N]")
        assert endpoint.requests == []
        terminal.type("y\r")
        terminal.wait_for("OK.")
    assert ("peanuts" in sent(endpoint), knows()) == (True, True)


def test_a_server_that_only_embeds_needs_a_yes_too(longtalk, first, endpoint, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", first.url)
    err = longtalk("chat", "--embeddings", "vec", stdin="/model ollama:mock\nWhat am I allergic to?\n").err
    assert (len(first.requests), "peanuts" in str(endpoint.embedding_requests)) == (2, False)
    assert f"not sent to {endpoint.url.replace('127.0.0.1', 'localhost').removesuffix('/v1')}" in err


@pytest.mark.parametrize("kind", ["session", "fact"])
def test_what_names_no_server_goes_unasked_only_to_the_users_own(knows, kind):
    store, said = open_store("file"), "I am allergic to peanuts."
    store.facts.add(said) if kind == "fact" else store.history("old").add_messages(
        [("human", said), ("ai", "I see.")]
    )
    assert [knows(), knows("-m", "big:cloud")] == [True, False]  # Ollama passes the second on to its service


def test_a_server_that_only_dotenv_names_gets_none_even_with_the_flag(longtalk, server):
    open_store("file").facts.add("I am allergic to peanuts.")
    Path(".env").write_text(f"OPENAI_BASE_URL={server.url}\n")
    result = longtalk("--scope", "user", "Dinner?")
    assert (result.status, "peanuts" in sent(server), "in a terminal" in result.err) == (0, False, True)


def test_a_chat_without_the_yes_says_that_it_neither_saves_nor_sends_facts(longtalk, first, endpoint):
    err = longtalk("chat", stdin="Remember that I like jazz.\n/memories\n").err
    assert ("saves no fact" in err, "gets only the pins" in err) == (True, True)
    assert len(open_store("file").facts.list()) == 1
