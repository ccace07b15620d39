"""Looking for a text in all that a store keeps."""

import subprocess
from pathlib import Path


def traces(place, text):
    """The files, or PostgreSQL's tables, that hold the text in any case, in their content or their name."""
    storage, location = place
    if storage == "memory":
        return []
    wanted = text.lower().encode()
    if str(location).startswith("postgresql"):
        return [table for table, data in _tables(location) if wanted in data.lower()]
    folder = Path(location) if storage == "file" else Path(str(location).removeprefix("sqlite:///")).parent
    return [
        name
        for path in folder.rglob("*")
        if wanted in (name := str(path.relative_to(folder))).lower().encode()
        or (path.is_file() and wanted in _read_apart(path).lower())
    ]


def _read_apart(path):
    """Closing a SQLite file would drop this process's locks on it, so another process reads those."""
    if ".db" not in path.name:
        return path.read_bytes()
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


def _tables(url):
    import psycopg

    with psycopg.connect(url) as connection:
        names = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        for (name,) in names:
            values = (value for row in connection.execute(f"SELECT * FROM {name}") for value in row)
            yield name, b" ".join(each if isinstance(each, bytes) else str(each).encode() for each in values)
