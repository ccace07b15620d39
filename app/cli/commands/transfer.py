"""The commands that bring sessions in and write them out. Each imports what it needs when it runs."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from longtalk.app.cli.options import JSON_OPTION, STORE_OPTIONS, complete_session, with_settings
from longtalk.util.errors import LongtalkError, UsageError

if TYPE_CHECKING:
    from longtalk.app.cli.terminal.screen import Screen
    from longtalk.app.settings import Settings
    from longtalk.util.log.protocol import Backend, Log

MOST_IMPORTS_LISTED = 20
_FORMATS_BY_SUFFIX = {".json": "langchain", ".jsonl": "lossless"}


@click.command("import")
@click.argument("source", metavar="PATH_OR_URL", type=click.Path())
@JSON_OPTION
@with_settings(STORE_OPTIONS)
def import_(screen: Screen, settings: Settings, source: str, as_json: bool) -> None:
    """Read LangChain, OpenAI, ChatGPT or Claude histories, or a backup."""
    from longtalk.app.cli.sessions import Sessions, print_json
    from longtalk.app.cli.wording import counted
    from longtalk.util.formats.importing import import_sessions

    if settings.storage == "memory":
        raise UsageError("What is imported into memory is gone when the command ends. Use --storage file.")
    with screen.waiting("Importing…"):
        report = import_sessions(source, Sessions(screen, settings).backend)
    if as_json:
        print_json({**vars(report), "imported": [each._asdict() for each in report.imported]})
        return
    screen.table(["ID", "TITLE", "MESSAGES"], report.imported[:MOST_IMPORTS_LISTED])
    messages = sum(each.messages for each in report.imported)
    known = f" {counted(len(report.unchanged), 'session')} unchanged." if report.unchanged else ""
    screen.line(
        f"Imported {counted(len(report.imported), 'session')}, {counted(messages, 'message')}.{known}"
    )
    for reason, count in report.skipped.items():
        screen.line(f"Skipped {count:,}: {reason}")


@click.command()
@click.argument("session_id", metavar="[ID]", required=False, shell_complete=complete_session)
@click.option("--all", "everything", is_flag=True, help="Every session: a backup, in the lossless form.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "openai", "langchain", "lossless"]),
    help="[default: by the output's name, else markdown]",
)
@click.option("-o", "--output", type=click.Path(), help="Write this new file, not stdout.")
@with_settings(STORE_OPTIONS)
def export(
    screen: Screen,
    settings: Settings,
    session_id: str | None,
    everything: bool,
    form: str | None,
    output: str | None,
) -> None:
    """Write a session out as Markdown, JSON or a backup."""
    from longtalk.app.cli.sessions import Sessions

    if everything == (session_id is not None):
        raise UsageError("Give either a session's ID or --all. `longtalk sessions` lists the ids.")
    if everything and form == "langchain":
        raise UsageError("A LangChain file holds one session. Give its ID, or another --format.")
    stored = Sessions(screen, settings)
    if session_id is None:
        _export_all(screen, stored.backend, form or "lossless", output)
    else:
        export_logs(screen, [stored.existing(session_id)], form, output)


def _export_all(screen: Screen, backend: Backend, form: str, output: str | None) -> None:
    """Fails unless it is whole, since nobody reads the warnings of a nightly backup."""
    from longtalk.app.cli.wording import counted
    from longtalk.util.backends import warn_of_user_folders
    from longtalk.util.backends.file.backend import FileBackend

    logs, unreadable = list(backend.logs()), []
    if isinstance(backend, FileBackend):
        warn_of_user_folders(backend.folder)
        unreadable = backend.unreadable
    if not logs:
        raise LongtalkError("There are no sessions to export. Check --storage and --location.")
    export_logs(screen, logs, form, output)
    if unreadable:
        files = counted(len(unreadable), "file")
        raise LongtalkError(f"The export lacks {files}, skipped above. Mend each, or move it away.")


def export_logs(screen: Screen, logs: Iterable[Log], form: str | None, output: str | None) -> None:
    """To the new file `output`, or to stdout."""
    from longtalk.util.formats.exporting import export_session

    form = form or _FORMATS_BY_SUFFIX.get(Path(output or "").suffix.lower(), "markdown")
    if output is None:
        out = io.BytesIO() if screen.is_terminal else sys.stdout.buffer
        for log in logs:
            export_session(log, form, out)
        if screen.is_terminal and isinstance(out, io.BytesIO):
            screen.line(out.getvalue().decode(errors="replace").removesuffix("\n"))
        return
    path = Path(output).expanduser()
    try:
        file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    except FileExistsError:
        raise UsageError(f"{path} exists already. Give a new name, or remove it first.") from None
    try:
        with file:
            for log in logs:
                export_session(log, form, file)
    except BaseException:
        path.unlink()  # half a backup would pass for a whole one
        raise
    screen.note(f"Wrote {path} ({form}).")


COMMANDS = [import_, export]
