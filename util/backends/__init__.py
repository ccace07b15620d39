"""The three places where logs are kept."""

import os
from pathlib import Path

from longtalk.util._base.folders import data_folder
from longtalk.util._base.logging import logger
from longtalk.util.errors import UsageError
from longtalk.util.log.protocol import Backend, session_key

Location = str | os.PathLike[str] | None
_USERS = "users"


def open_backend(storage: str, location: Location = None) -> Backend:
    """Each store is imported only when it is asked for: SQLAlchemy is slow to load."""
    if storage == "memory":
        from longtalk.util.backends.memory import PROCESS_BACKEND

        return PROCESS_BACKEND
    if storage == "file":
        from longtalk.util.backends.file.backend import FileBackend

        return FileBackend(_log_folder(location))
    if storage == "sql":
        from longtalk.util.backends.sql.backend import open_sql_backend

        return open_sql_backend(location)
    raise UsageError(f"There is no storage {storage!r}. Use 'memory', 'file' or 'sql'.")


def is_json_path(location: Location) -> bool:
    """LangChain.js code names a .json file where we want a folder."""
    return location is not None and os.fspath(location).lower().endswith(".json")


def _log_folder(location: Location) -> Path:
    if location is None:
        return data_folder().absolute() / "sessions"
    if "://" in os.fspath(location):
        raise UsageError("File storage needs a folder, not a URL. For a database, use the storage 'sql'.")
    return Path(os.fspath(location) + (".d" if is_json_path(location) else "")).expanduser().absolute()


def user_folder(location: Location, user_id: str) -> Path:
    return _log_folder(location) / _USERS / f"{session_key(user_id)}.d"


def warn_of_user_folders(folder: Path) -> None:
    """For whoever takes `folder` to hold every session."""
    if any(folder.glob(f"{_USERS}/*.d")):
        logger.warning(
            "Sessions with a user_id are not included. Give each folder in %s too.", folder / _USERS
        )
