"""Other programs' histories, and our own exports, into a backend."""

from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from longtalk.util._base.logging import logger
from longtalk.util._base.secrets import mask_url
from longtalk.util.errors import FormatError, StorageError
from longtalk.util.formats.conversation import EMPTY, MOST_PLACES_NAMED, Conversation, Reading, Skipped
from longtalk.util.formats.fields import plain
from longtalk.util.formats.memories import Offer
from longtalk.util.formats.recognise import Recogniser
from longtalk.util.formats.saved_facts import restore_facts
from longtalk.util.formats.saved_log import SavedLog
from longtalk.util.formats.session_ids import SessionChooser
from longtalk.util.formats.sources import begins_with, documents, explaining_read_errors
from longtalk.util.log.names import user_key
from longtalk.util.log.protocol import Backend, Log
from longtalk.util.log.reading import read_state

INDEXED_AT_ONCE = 50
OTHER_USER = "session or facts of another user"


class Imported(NamedTuple):
    id: str
    title: str
    messages: int


@dataclass
class Report:
    imported: list[Imported] = field(default_factory=list)  # new sessions, and those that grew
    unchanged: list[str] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Counter)
    users: Counter[str] = field(default_factory=Counter)  # a backup's named users, and their sessions
    facts: int = 0  # restored from a backup
    # The caller decides what becomes of these two.
    pins: list[str] = field(default_factory=list)
    memories: list[Offer] = field(default_factory=list)


class IncompleteImportError(FormatError):
    """A part of the source can't be read. `report` tells of the rest, which is in the store."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def import_sessions(
    source: str, backend: Backend, speakers: Mapping[str, str] | None = None, day_first: bool | None = None
) -> Report:
    """Import a file, a zip, a folder or a database URL. The source is only read, and a rerun is safe.

    The users of a backup get their own sessions back. If `backend` is a named user's, it takes a backup of
    one user whoever that was, and its own part of a backup of several.

    `speakers` gives the role, "user" or "assistant", of names in the source. `day_first` says how to read a
    date such as 01/02/2026.
    """
    reading = Reading({plain(name): role for name, role in (speakers or {}).items()}, day_first)
    report = Report(skipped=reading.skipped, pins=reading.pins)
    writer = _Writer(backend, report)
    try:
        with closing(_conversations(source, reading)) as conversations:
            for found in conversations:
                writer.write(found)
    except FormatError as error:
        reading.problems.append(str(error))
    except OSError as error:
        raise StorageError(f"The import stopped: {error}. Check the free space and run it again.") from error

    writer.index()
    report.skipped = +report.skipped  # without the reasons that never applied
    report.memories = reading.memories.offers()
    if reading.problems:
        raise _failure(reading.problems, report)
    if not (report.imported or report.unchanged or report.memories or report.pins or writer.met_facts):
        raise FormatError(f"{mask_url(source)} holds no conversation that longtalk knows. {_why(reading)}")
    return report


def _failure(problems: list[str], report: Report) -> FormatError:
    *earlier, last = problems
    for problem in earlier[:MOST_PLACES_NAMED]:
        logger.warning("%s", problem)
    if len(earlier) > MOST_PLACES_NAMED:
        logger.warning("There are %d more faults.", len(earlier) - MOST_PLACES_NAMED)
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
    if reading.skipped[OTHER_USER]:
        return "It is a backup of other users. Import it without --user."
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in (+reading.skipped).items())
    if reading.example:
        return (
            f"Its entries have the fields {', '.join(map(repr, reading.example))}. "
            'A message needs a speaker and a text, as in {"role": "user", "content": "Hello"}. '
            "If a field holds names, use --speaker."
        )
    return f"It has only: {reasons}." if reasons else "It is empty. Export or download it again."


class _Writer:
    """Stores what was found with the user that it belongs to, and keeps that user's index up with it."""

    def __init__(self, backend: Backend, report: Report) -> None:
        self.met_facts = False
        self._backend = backend
        self._report = report
        self._choosers: dict[str, SessionChooser] = {}
        self._taken_owner: str | None = None  # whose backup a named user has taken as their own
        self._unindexed: list[Log] = []

    def write(self, found: Conversation | SavedLog) -> None:
        report, backend = self._report, self._backend_for(found)
        if backend is None:
            report.skipped[OTHER_USER] += 1
            return
        key = _key_of(backend.user_id)
        if key not in self._choosers:
            self.index()
            self._choosers[key] = SessionChooser(backend)
        chooser = self._choosers[key]
        if isinstance(found, SavedLog) and found.is_facts:
            self.met_facts = True
            report.facts += restore_facts(found, backend, chooser.placed, chooser.fresh)
        elif not len(found):
            report.skipped[EMPTY] += 1
        else:
            self._note(*chooser.place(found))

    def index(self) -> None:
        from longtalk.util.recall.index import index_sessions  # numpy is slow to load

        for _, logs in groupby(self._unindexed, lambda log: _key_of(log.backend.user_id)):
            of_one_user = list(logs)
            index_sessions(of_one_user[0].backend, [log.key for log in of_one_user])
        self._unindexed = []

    def _backend_for(self, found: Conversation | SavedLog) -> Backend | None:
        ours = self._backend
        if not isinstance(found, SavedLog):
            return ours
        if ours.user_id is None:
            return ours if found.user_id is None else ours.user(found.user_id)
        owner = _key_of(found.user_id)
        if self._taken_owner is None and not found.has_other_users:
            self._taken_owner = owner
        is_ours = owner == (_key_of(ours.user_id) if found.has_other_users else self._taken_owner)
        return ours if is_ours else None

    def _note(self, log: Log, changed: bool) -> None:
        if (user_id := log.backend.user_id) and self._backend.user_id is None:
            self._report.users[str(user_id)] += 1
        if not changed:
            self._report.unchanged.append(log.session_id)
            return
        state = read_state(log)
        self._report.imported.append(Imported(log.session_id, state.label, state.total))
        self._unindexed.append(log)
        if len(self._unindexed) == INDEXED_AT_ONCE:
            self.index()


def _key_of(user_id: str | None) -> str:
    return "" if user_id is None else user_key(user_id)


def _conversations(source: str, reading: Reading) -> Generator[Conversation | SavedLog, None, None]:
    path = None if "://" in source else Path(source).expanduser()
    with explaining_read_errors(source):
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
