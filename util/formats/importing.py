"""Other programs' histories, and our own exports, into a backend."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from longtalk.util._base.secrets import mask_url
from longtalk.util.errors import FormatError, StorageError
from longtalk.util.formats.backup import Backup
from longtalk.util.formats.conversation import EMPTY, Conversation, Skipped
from longtalk.util.formats.recognise import UNKNOWN, Recogniser
from longtalk.util.formats.session_ids import SessionChooser
from longtalk.util.formats.sources import begins_with, documents, reading
from longtalk.util.log.protocol import Backend
from longtalk.util.log.reading import read_state


class Imported(NamedTuple):
    id: str
    title: str
    messages: int


@dataclass
class Report:
    imported: list[Imported] = field(default_factory=list)  # new sessions, and those that grew
    unchanged: list[str] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Counter)


def import_sessions(source: str, backend: Backend) -> Report:
    """Import a file, a zip, a folder or a database URL. The source is only read, and a rerun is safe."""
    report, chooser = Report(), SessionChooser(backend)
    try:
        with closing(_conversations(source, report.skipped)) as conversations:
            for found in conversations:
                _import_one(found, chooser, report)
    except FormatError as error:
        if not report.imported:
            raise
        kept = f"Sessions imported before that are kept ({len(report.imported)}); a rerun won't repeat them."
        raise FormatError(f"{error} {kept}") from error
    except OSError as error:
        raise StorageError(f"The import stopped: {error}. Check the free space and run it again.") from error

    report.skipped = +report.skipped  # without the reasons that never applied
    if not (report.imported or report.unchanged) and set(report.skipped) == {UNKNOWN}:
        raise FormatError(
            f"{mask_url(source)} holds no conversation that longtalk knows. Give a ChatGPT or Claude export, "
            "a LangChain history, OpenAI messages or a longtalk export."
        )
    return report


def _import_one(found: Conversation | Backup, chooser: SessionChooser, report: Report) -> None:
    if not len(found):
        report.skipped[EMPTY] += 1
        return
    log, changed = chooser.place(found)
    if changed:
        state = read_state(log)
        report.imported.append(Imported(log.session_id, state.label, state.total))
    else:
        report.unchanged.append(log.session_id)


def _conversations(source: str, skipped: Skipped) -> Generator[Conversation | Backup, None, None]:
    path = None if "://" in source else Path(source).expanduser()
    with reading(source):
        is_files = path is not None and not begins_with(path, b"SQLite format 3\0")
    if path and is_files:
        with closing(documents(path)) as each:
            for document in each:
                yield from Recogniser(document, skipped).conversations()
    else:
        from longtalk.util.formats.langchain_sql import read_database  # SQLAlchemy is slow to load

        yield from read_database(path or source, skipped)
