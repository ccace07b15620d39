"""Other programs' histories, and our own exports, into a backend."""

from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from longtalk.util._base.logging import logger
from longtalk.util._base.secrets import mask_url
from longtalk.util.errors import FormatError, StorageError
from longtalk.util.formats.backup import Backup
from longtalk.util.formats.conversation import EMPTY, MOST_PLACES_NAMED, Conversation, Reading, Skipped
from longtalk.util.formats.fields import plain
from longtalk.util.formats.memories import Offer
from longtalk.util.formats.recognise import Recogniser
from longtalk.util.formats.session_ids import SessionChooser
from longtalk.util.formats.sources import begins_with, documents
from longtalk.util.formats.sources import reading as opening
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
    memories: list[Offer] = field(default_factory=list)  # found, and not saved


class IncompleteImportError(FormatError):
    """A part of the source can't be read. `report` tells of the rest, which is in the store."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def import_sessions(
    source: str, backend: Backend, speakers: Mapping[str, str] | None = None, day_first: bool | None = None
) -> Report:
    """Import a file, a zip, a folder or a database URL. The source is only read, and a rerun is safe.

    `speakers` gives the role, "user" or "assistant", of names in the source. `day_first` says how to read a
    date such as 01/02/2026.
    """
    reading = Reading({plain(name): role for name, role in (speakers or {}).items()}, day_first)
    report, chooser = Report(skipped=reading.skipped), SessionChooser(backend)
    try:
        with closing(_conversations(source, reading)) as conversations:
            for found in conversations:
                _import_one(found, chooser, report)
    except FormatError as error:
        reading.problems.append(str(error))
    except OSError as error:
        raise StorageError(f"The import stopped: {error}. Check the free space and run it again.") from error

    report.skipped = +report.skipped  # without the reasons that never applied
    report.memories = reading.memories.offers()
    if reading.problems:
        raise _failure(reading.problems, report)
    if not (report.imported or report.unchanged or report.memories):
        raise FormatError(f"{mask_url(source)} holds no conversation that longtalk knows. {_why(reading)}")
    return report


def _failure(problems: list[str], report: Report) -> FormatError:
    *earlier, last = problems
    for problem in earlier[:MOST_PLACES_NAMED]:
        logger.warning("%s", problem)
    if earlier:
        last += f" That is the last of {len(problems):,} faults."
    if not (report.imported or report.unchanged):
        return FormatError(last)
    count = len(report.imported) + len(report.unchanged)
    kept = f"The sessions that could be read are kept ({count:,}); a rerun won't repeat them."
    return IncompleteImportError(f"{last} {kept}", report)


def _why(reading: Reading) -> str:
    if reading.strangers:
        names = ", ".join(repr(name[:40]) for name in reading.strangers)
        return (
            f"Its speakers are {names}. Say who is who with --speaker NAME=user and --speaker NAME=assistant."
        )
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in (+reading.skipped).items())
    found = f"It has only: {reasons}." if reasons else "It is empty."
    if reading.example:
        found = f"Its entries have the fields {', '.join(map(repr, reading.example))}."
    return f'{found} A message needs a speaker and a text, as in {{"role": "user", "content": "Hello"}}.'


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


def _conversations(source: str, reading: Reading) -> Generator[Conversation | Backup, None, None]:
    path = None if "://" in source else Path(source).expanduser()
    with opening(source):
        is_files = path is not None and not begins_with(path, b"SQLite format 3\0")
    if path and is_files:
        with closing(documents(path)) as each:
            for document in each:
                try:
                    yield from Recogniser(document, reading).conversations()
                except FormatError as error:  # one broken file costs the user none of the others
                    reading.problems.append(str(error))
    else:
        from longtalk.util.formats.langchain_sql import read_database  # SQLAlchemy is slow to load

        yield from read_database(path or source, reading.skipped)
