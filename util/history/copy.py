"""Copying a whole log: hidden messages, summaries and stored content too."""

from itertools import islice

from util.errors import UsageError
from util.history.log import Log
from util.history.records import MessageRecord

BATCH = 2000


def copy_log(source: Log, target: Log) -> None:
    with target.writing():
        if next(target.backwards(), None):
            raise UsageError(f"The session {target.session_id!r} exists already. Choose another id.")
        records = source.forwards()
        while batch := list(islice(records, BATCH)):
            for record in batch:
                if isinstance(record, MessageRecord) and record.stored:
                    ref = record.stored["ref"]
                    if (body := source.get_content(ref)) is not None:
                        target.put_content(ref, body)
            target.append(batch)
