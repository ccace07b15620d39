"""Sessions out to a file or to stdout, for `longtalk export` and for /export."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from longtalk import LongtalkError, Store, UsageError
from longtalk.app.cli.line_files import always_pins
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.cli.wording import counted
from longtalk.util.internal import Log

_FORMATS_BY_SUFFIX = {".json": "langchain", ".jsonl": "lossless"}


def export_all(screen: Screen, store: Store, form: str, output: str | None) -> None:
    """Fails unless it is whole, since nobody reads the warnings of a nightly backup."""
    from longtalk.util.internal import StoreBackup

    if form == "lossless":
        backup = StoreBackup(store.backend, always_pins().read() if store.is_root else ())
        whose = counted(backup.users, "user") if store.is_root else f"the user {store.user_id!r} alone"
        if backup.users:
            _write(screen, backup.lines(), output, f"{counted(backup.sessions, 'session')} of {whose}")
        is_empty, unreadable = not backup.users, backup.unreadable
    else:
        if logs := list(store.backend.logs()):
            export_logs(screen, logs, form, output)
        is_empty, unreadable = not logs, len(getattr(store.backend, "unreadable", ()))
        if store.is_root and store.users():
            screen.warn("Only a backup holds the sessions of named users too. Export each one's with --user.")
    if unreadable:
        files = counted(unreadable, "file")
        raise LongtalkError(f"The export lacks {files}, skipped above. Mend each, or move it away.")
    if is_empty:
        raise LongtalkError("There are no sessions to export. Check --storage and --location.")


def export_logs(screen: Screen, logs: Iterable[Log], form: str | None, output: str | None) -> None:
    """To the new file `output`, or to stdout."""
    from longtalk.util.internal import export_session

    form = form or _FORMATS_BY_SUFFIX.get(Path(output or "").suffix.lower(), "markdown")
    _write(screen, (piece for log in logs for piece in export_session(log, form)), output, form)


def _write(screen: Screen, pieces: Iterable[bytes], output: str | None, what: str) -> None:
    if output is None:
        if screen.is_terminal:
            screen.line(b"".join(pieces).decode(errors="replace").removesuffix("\n"))
        else:
            sys.stdout.buffer.writelines(pieces)
        return
    path = Path(output).expanduser()
    try:
        file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    except FileExistsError:
        raise UsageError(f"{path} exists already. Give a new name, or remove it first.") from None
    try:
        with file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink()  # half a backup would pass for a whole one
        raise
    screen.note(f"Wrote {path} ({what}).")
