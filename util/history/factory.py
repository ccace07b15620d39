"""The one factory for histories."""

from collections.abc import Iterable
from functools import lru_cache

from longtalk.util._base.logging import logger
from longtalk.util._base.secrets import mask_url
from longtalk.util.backends import Location, open_backend
from longtalk.util.history.classes import FileSystemChatMessageHistory, InMemoryChatMessageHistory
from longtalk.util.history.history import History
from longtalk.util.history.messages import MessageLike
from longtalk.util.log.protocol import new_session_id


def open_history(
    storage: str = "memory", session_id: str | None = None, location: Location = None
) -> History:
    """Open a session. Nothing is created until its first message is added.

        history = open_history("file", session_id="dinner", location="chats")

    Args:
        storage: "memory", "file" or "sql".
        session_id: Any text of up to 4,096 characters. By default a new id.
        location: A folder for "file"; a SQLite file or a database URL for "sql". By default the `longtalk`
            command's own.
    """
    if storage == "memory":
        if location is not None:
            _warn_of_unused_location(mask_url(str(location)))
        return InMemoryChatMessageHistory(session_id=session_id)
    if storage == "file":
        return FileSystemChatMessageHistory(file_path=location, session_id=session_id)
    return History(
        open_backend(storage, location).log(new_session_id() if session_id is None else session_id)
    )


def create_history(
    messages: Iterable[MessageLike] = (),
    storage: str = "memory",
    session_id: str | None = None,
    location: Location = None,
) -> History:
    """Start a session with some messages. A session that has messages already is refused.

        history = create_history([("human", "I'm Ann."), {"type": "ai", "content": "Hello, Ann."}])

    Args:
        messages: Message objects, (role, text) pairs, or dicts. A dict has `type` or `role`, `content`,
            and optionally `name` and an ISO `time`.
        storage: As for `open_history`.
        session_id: As for `open_history`.
        location: As for `open_history`.
    """
    history = open_history(storage, session_id, location)
    history.seed(messages)
    return history


@lru_cache(maxsize=16)
def _warn_of_unused_location(location: str) -> None:
    """This is no error, since a program may switch the storage alone. A server hears it only once."""
    logger.warning(
        "The storage is 'memory', so nothing is saved in %s. For that, use 'file' or 'sql'.", location
    )
