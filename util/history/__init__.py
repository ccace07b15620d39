"""What was said: chat histories in memory, in files or in SQL, behind one factory."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from longtalk.util.history.classes import FileSystemChatMessageHistory, InMemoryChatMessageHistory
    from longtalk.util.history.factory import create_history, open_history
    from longtalk.util.history.trim import trim_history

__all__ = [
    "FileSystemChatMessageHistory",
    "InMemoryChatMessageHistory",
    "create_history",
    "open_history",
    "trim_history",
]

_MODULES = {
    "FileSystemChatMessageHistory": "classes",
    "InMemoryChatMessageHistory": "classes",
    "create_history": "factory",
    "open_history": "factory",
    "trim_history": "trim",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that listing and searching sessions don't wait for LangChain.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
