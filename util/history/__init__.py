"""What was said: chat histories in memory, in files or in SQL, behind one factory."""

from longtalk.util.history.classes import FileSystemChatMessageHistory, InMemoryChatMessageHistory
from longtalk.util.history.factory import create_history, open_history
from longtalk.util.history.history import History, StoredMessage
from longtalk.util.history.trim import trim_history

__all__ = [
    "FileSystemChatMessageHistory",
    "History",
    "InMemoryChatMessageHistory",
    "StoredMessage",
    "create_history",
    "open_history",
    "trim_history",
]
