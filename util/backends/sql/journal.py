"""Notes of the erasures under way, as rows of a database that many machines share."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import bindparam, delete, insert, select

from longtalk.util.backends.sql.database import Database
from longtalk.util.backends.sql.tables import jobs
from longtalk.util.log.protocol import Job

LOOK_EVERY_SECONDS = 5.0

_NAMES = select(jobs.c.name)
_JOB = select(jobs.c.job).where(jobs.c.name == bindparam("name"))


class TableJournal:
    is_local = False

    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_look = 0.0

    @contextmanager
    def noting(self, job: Job) -> Iterator[None]:
        name = secrets.token_hex(16)
        with self._database.claim(name):
            with self._database.transaction(f"note {name}") as connection:
                connection.execute(insert(jobs), {"name": name, "job": json.dumps(job)})
            yield
            self._remove(name)

    def finish_abandoned(self, finish: Callable[[Job], object]) -> None:
        if time.monotonic() < self._next_look:
            return
        names = self._database.rows(_NAMES) if self._database.version() > 1 else ()
        self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
        for (name,) in names:
            with self._database.claim(name, wait=False) as is_ours:
                for (job,) in self._database.rows(_JOB, name=name) if is_ours else ():
                    finish(json.loads(job))
                    self._remove(name)

    def _remove(self, name: str) -> None:
        with self._database.transaction(f"note {name}") as connection:
            connection.execute(delete(jobs).filter_by(name=name))
