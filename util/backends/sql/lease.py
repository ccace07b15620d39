"""The turn lock in a database: a row that expires unless its holder renews it. It holds no connection."""

import os
import secrets
import threading
import time
from contextlib import suppress

from sqlalchemy import Connection, Double, bindparam, delete, select, update

from longtalk.util.backends.sql.database import Database
from longtalk.util.backends.sql.dialects import SQLDialect
from longtalk.util.backends.sql.postgresql import PostgreSQL
from longtalk.util.backends.sql.sqlite import SQLite
from longtalk.util.backends.sql.tables import leases
from longtalk.util.errors import SessionBusyError, StorageError

LEASE_SECONDS = 10.0
RENEWALS_PER_LEASE = 5

_OF_SESSION = leases.c.session == bindparam("key")
_IS_OURS = _OF_SESSION & (leases.c.holder == bindparam("token"))
_HOLD_ROW = select(leases.c.holder).where(_IS_OURS).with_for_update()
_FREE = delete(leases).where(_IS_OURS)


class _Timed:
    """The statements that read the database's clock. Building one costs more than running it."""

    def __init__(self, dialect: type[SQLDialect]) -> None:
        expired = leases.c.expires <= dialect.now
        new_end = dialect.now + bindparam("seconds", type_=Double)
        term = {"holder": bindparam("token"), "expires": new_end}
        first = dialect.insert(leases).values(session=bindparam("key"), **term)
        self.find = select(leases.c.holder).where(_OF_SESSION, ~expired)
        claim = first.on_conflict_do_update(index_elements=[leases.c.session], set_=term, where=expired)
        self.claim = claim.execution_options(preserve_rowcount=True)
        self.renew = update(leases).where(leases.c.holder.in_(bindparam("tokens"))).values(expires=new_end)
        self.forget = delete(leases).where(_OF_SESSION, expired)


_TIMED = {dialect: _Timed(dialect) for dialect in (SQLite, PostgreSQL)}


class Lease:
    def __init__(self, database: Database, key: str) -> None:
        self.database = database
        self.key = key
        self.token = secrets.token_hex(16)

    def take(self) -> bool:
        statements = _TIMED[type(self.database.dialect)]
        # Waiters ask often, so they only read until there is a chance.
        if self.database.rows(statements.find, key=self.key):
            return False
        claim = {"key": self.key, "token": self.token, "seconds": LEASE_SECONDS}
        with self.database.transaction(f"lease {self.key}") as connection:
            taken = connection.execute(statements.claim, claim).rowcount == 1
        if taken:
            _renewer.add(self)
        return taken

    def confirm(self, connection: Connection) -> None:
        """Fail the transaction if another turn has begun since; if none has, none can until it ends."""
        if not self._is_held(connection):
            raise SessionBusyError(
                "This turn lost touch with the database and another took over the session, "
                "so the rest of it was not stored. Ask again."
            )

    def release(self) -> None:
        _renewer.held.discard(self)
        # If the database is out of reach, the lease runs out by itself.
        with suppress(StorageError), self.database.transaction(f"lease {self.key}") as connection:
            connection.execute(_FREE, {"key": self.key, "token": self.token})

    def _is_held(self, connection: Connection) -> bool:
        return bool(connection.execute(_HOLD_ROW, {"key": self.key, "token": self.token}).all())


def forget_expired(database: Database, connection: Connection, key: str) -> None:
    connection.execute(_TIMED[type(database.dialect)].forget, {"key": key})


class _Renewer:
    """One thread for all leases of the process, which ends when there are none."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.held: set[Lease] = set()
        self._lock = threading.Lock()
        self._running = False

    def add(self, lease: Lease) -> None:
        with self._lock:
            self.held.add(lease)
            if not self._running:
                threading.Thread(target=self._run, name="longtalk-leases", daemon=True).start()
                self._running = True

    def _run(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / RENEWALS_PER_LEASE)
            with self._lock:
                held = self.held.copy()
                self._running = bool(held)
            if not held:
                return
            by_address: dict[str, list[Lease]] = {}
            for lease in held:
                by_address.setdefault(lease.database.dialect.address, []).append(lease)
            for group in by_address.values():
                _renew(group[0].database, [lease.token for lease in group])


def _renew(database: Database, tokens: list[str]) -> None:
    # A failure is tried again next round, and `confirm` catches a lease that was lost meanwhile.
    with suppress(StorageError), database.transaction(f"renewal {tokens[0]}") as connection:
        connection.execute(_TIMED[type(database.dialect)].renew, {"tokens": tokens, "seconds": LEASE_SECONDS})


_renewer = _Renewer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renewer.reset)
