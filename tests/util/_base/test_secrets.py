import pytest

from longtalk.util._base.secrets import mask_key, mask_secrets, mask_url


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql+psycopg://me:p@ss/word@db:5432/chats", "postgresql+psycopg://me:***@db:5432/chats"),
        ("postgresql://db/chats?user=me&password=secret", "postgresql://db/chats?user=me&password=***"),
        ("https://host/v1?api-key=secret&version=1", "https://host/v1?api-key=***&version=1"),
        ("postgresql://me:correct horse@db/chats", "postgresql://me:***@db/chats"),
        ("host=db password='correct horse'", "host=db password=***"),
        ("https://token@host/v1", "https://***@host/v1"),
        ("postgresql://me@db:5432/chats", "postgresql://me@db:5432/chats"),
        ("sqlite:///C:/me@home/chats.db", "sqlite:///C:/me@home/chats.db"),
    ],
)
def test_a_url_loses_its_password_and_nothing_else(url, shown):
    assert mask_url(url) == shown


def test_only_a_long_key_shows_its_end():
    assert (mask_key("short-key"), mask_key("sk-0123456789abcdefghij")) == ("***", "***ghij")


def test_known_secrets_and_likely_keys_are_masked_but_placeholders_are_not():
    text = "none of my.own-secret, sk-proj-****abcd."
    assert mask_secrets(text, ["none", "my.own-secret"]) == "none of ***, ***."


def test_the_words_around_a_url_stay():
    text = "http://me:secret@host:80/v1?key=secret failed: write to help@host"
    assert mask_secrets(text) == "http://me:***@host:80/v1?key=*** failed: write to help@host"
