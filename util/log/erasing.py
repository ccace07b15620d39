"""Erasing a session for good: its log, its stored content and its words in the search index."""

from collections.abc import Collection

from longtalk.util.log.protocol import Backend, Log


def clear_log(log: Log) -> None:
    """Empty the session."""
    if log.stamp():
        with log.writing():
            log.clear()
    erase_from_index(log.backend, [log.key])


def delete_log(log: Log) -> None:
    with log.writing():
        log.delete()
    erase_from_index(log.backend, [log.key])


def erase_from_index(backend: Backend, keys: Collection[str] | None) -> None:
    """Call it after the logs have changed. What is left of them is indexed afresh at its next use."""
    backend.index.erase(keys)
