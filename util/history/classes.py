"""Our `BaseChatMessageHistory` classes. They differ only in the store under them."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

# The one import of this base class, which langchain-core 2.0 is due to remove.
from langchain_core.chat_history import BaseChatMessageHistory as BaseChatMessageHistory
from langchain_core.messages import BaseMessage

from longtalk.util.backends import Location, is_json_path, open_store, user_store
from longtalk.util.backends.memory import MemoryStore
from longtalk.util.errors import UsageError
from longtalk.util.history.history import Session
from longtalk.util.history.messages import MessageLike, read_seeds
from longtalk.util.log.copying import copy_log
from longtalk.util.log.erasing import clear_log
from longtalk.util.log.protocol import Store, new_session_id
from longtalk.util.log.turn_lock import between_turns

# A history that was given no id lives only as long as someone holds it.
_nameless: WeakValueDictionary[str, MemoryStore] = WeakValueDictionary()


class LoggedHistory(BaseChatMessageHistory):
    """A chat history kept as an append-only log."""

    def __init__(self, store: Store, session_id: str | None) -> None:
        super().__init__()
        self._open(store, session_id)

    def _open(self, store: Store, session_id: str | None) -> None:
        self._session = Session(store.log(new_session_id() if session_id is None else session_id))

    def _seed(self, messages: Iterable[MessageLike]) -> None:
        if messages and self._session.head().view.total:
            raise UsageError(
                f"The session {self.session_id!r} has messages already. "
                "Continue it with open_history, or seed another id."
            )
        self.add_messages(messages)  # type: ignore[arg-type]

    @property
    def session_id(self) -> str:
        return self._session.log.session_id

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        """Every message that isn't hidden, oldest first, as a new list. This reads the whole log."""
        return [entry.message for entry in self._session.entries()]

    def add_messages(self, messages: Sequence[MessageLike]) -> None:
        """Append messages. Once this returns, they survive a crash."""
        self._session.add(*read_seeds(messages))

    def clear(self) -> None:
        """Erase everything in the session, for good."""
        log = self._session.log
        with between_turns(log) if log.stamp() else nullcontext():
            clear_log(log)

    def undo(self) -> list[BaseMessage]:
        """Hide the last turn and return its messages. Straight after a /clear, reverse that instead."""
        with between_turns(self._session.log):
            return [entry.message for entry in self._session.undo()]

    def fork(self, session_id: str | None = None) -> Self:
        """An independent copy, in the same store, under a new id."""
        fork = copy.copy(self)
        fork._open(self._session.log.store, session_id)
        copy_log(self._session.log, fork._session.log)
        return fork

    def __repr__(self) -> str:
        return f"{type(self).__name__}(session_id={self.session_id!r})"


class InMemoryChatMessageHistory(LoggedHistory):
    """A history in memory. With a `session_id`, the whole process shares it."""

    def __init__(self, messages: Iterable[MessageLike] = (), *, session_id: str | None = None) -> None:
        if session_id is None:
            session_id = new_session_id()
            _nameless[session_id] = store = MemoryStore()
            super().__init__(store, session_id)
        else:
            super().__init__(_nameless.get(session_id) or open_store("memory"), session_id)
        self._seed(messages)

    def fork(self, session_id: str | None = None) -> Self:
        fork = type(self)(session_id=session_id)
        copy_log(self._session.log, fork._session.log)
        return fork


class FileSystemChatMessageHistory(LoggedHistory):
    """A history in one JSON Lines file in the folder `file_path`. Each `user_id` has sessions of its own.

    A path that ends in `.json` is read as LangChain.js reads it: the session starts from the messages that
    `user_id` has there. That file is never changed; the logs go in `<file_path>.d`.
    """

    def __init__(self, file_path: Location = None, session_id: str | None = None, user_id: str = "") -> None:
        location = user_store(file_path, user_id) if user_id else file_path
        super().__init__(open_store("file", location), session_id)
        if file_path is not None and is_json_path(file_path):
            from longtalk.util.formats.langchain import adopt

            adopt(Path(file_path).expanduser(), user_id, self._session)


class SQLChatMessageHistory(LoggedHistory):
    """A history in SQLite or PostgreSQL, at a SQLAlchemy URL."""

    def __init__(self, url: Location = None, session_id: str | None = None) -> None:
        super().__init__(open_store("sql", url), session_id)
