"""Erasing a session for good: its log, its stored content and its words in the search index."""

import sqlite3
from contextlib import closing
from pathlib import Path

from longtalk.util.log.protocol import Log


def clear_log(log: Log) -> None:
    """Empty the session."""
    if log.stamp():
        with log.writing():
            log.clear()
    _erase_from_index(log)


def delete_log(log: Log) -> None:
    with log.writing():
        log.delete()
    _erase_from_index(log)


def _erase_from_index(log: Log) -> None:
    """All we know of the index is its `sessions` table, whose triggers erase the rest."""
    path = log.backend.index_path
    if path is None or not path.exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as index:
            index.execute("PRAGMA secure_delete = ON")
            index.execute("DELETE FROM sessions WHERE key = ?", (log.key,))
            index.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error:
        # The index is only a cache, so one that we can't edit can go.
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
