"""Erasing a session for good: its log, its stored content and its words in the search index."""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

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
    """All we know of the index is its `sessions` table, whose triggers erase the rest."""
    path = backend.index_path
    if path is None or not path.exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as index:
            index.execute("PRAGMA secure_delete = ON")
            if keys is None:
                index.execute("DELETE FROM sessions")
            index.executemany("DELETE FROM sessions WHERE key = ?", [(key,) for key in keys or ()])
            index.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error:
        # The index is only a cache, so one that we can't edit can go.
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
