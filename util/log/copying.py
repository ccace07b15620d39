"""Copying a whole log: hidden messages, summaries and stored content too."""

from contextlib import suppress
from itertools import islice

from longtalk.util.errors import StorageError, UsageError
from longtalk.util.log.protocol import Log

BATCH = 2000


def copy_log(source: Log, target: Log) -> None:
    with target.writing():
        if next(target.backwards(), None):
            raise UsageError(f"The session {target.session_id!r} exists already. Choose another id.")
        try:
            _copy_records(source, target)
        except BaseException:
            # Half a copy would pass for a whole one. A database that refuses this rolls it back anyway.
            with suppress(StorageError, OSError):
                target.delete()
            raise


def _copy_records(source: Log, target: Log) -> None:
    records = source.forwards()
    while batch := list(islice(records, BATCH)):
        for record in batch:
            if record.stored:
                ref = record.stored["ref"]
                if (body := source.get_content(ref)) is not None:
                    target.put_content(ref, body)
        target.append(batch)
