"""Fixtures that run a test on every store."""

import pytest

from util.history import open_history

STORES = ["memory", "file"]


@pytest.fixture(params=STORES)
def place(request, tmp_path, monkeypatch):
    """(storage, location) of an empty store."""
    if request.param == "memory":
        from util.history.stores import memory

        monkeypatch.setattr(memory, "PROCESS_STORE", memory.MemoryStore())
        return "memory", None
    return "file", tmp_path / "chats"


@pytest.fixture
def opener(place):
    """Opens a session afresh, as another process would."""
    storage, location = place
    return lambda session_id: open_history(storage, session_id, location)
