"""How we connect, to either kind of database."""

from typing import Any

WAIT_SECONDS = 60

ENGINE_OPTIONS: dict[str, Any] = {
    # A read is one statement, and a write begins its own transaction.
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
    "pool_size": 4,
    "max_overflow": 6,
    "pool_timeout": WAIT_SECONDS,
}
