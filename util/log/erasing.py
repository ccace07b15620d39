"""Erasing for good: from the logs, then from facts, quotes and the index, then from a database's free pages.

That takes several steps, so each erasure is first noted in the store's journal. Every step can be repeated,
and whoever opens the store next finishes an erasure whose process died.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from typing import Any

from longtalk.util._base.logging import logger
from longtalk.util.errors import SessionBusyError, StorageError, UsageError
from longtalk.util.log.listing import cursor_at
from longtalk.util.log.names import FACTS, UserKey, user_key
from longtalk.util.log.protocol import Backend, Job, Log
from longtalk.util.log.quotes import LABEL_START
from longtalk.util.log.reading import all_messages, message_at
from longtalk.util.log.records import Record
from longtalk.util.log.redacting import Text
from longtalk.util.log.rewriting import (
    Place,
    erase_messages_in,
    erase_quotes_in,
    erase_text_in,
    erased_with,
    places_of,
)
from longtalk.util.log.turn_lock import between_turns


def clear_log(log: Log) -> None:
    """Empty the session."""
    if log.stamp():
        with _erasing(log.backend, lambda: {"clear": [_noted(log)]}, log):
            _remove(log, keep_empty=True)
            _after_removing([log])


def delete_log(log: Log) -> None:
    """Erase the session with its name."""
    if log.stamp() or log.contents():
        with _erasing(log.backend, lambda: {"delete": [_noted(log)]}, log):
            _remove(log)
            _after_removing([log])


def unless_filled(log: Log) -> AbstractContextManager[None]:
    """For a block that fills an empty log in one step. If it dies before that, what it left is deleted."""
    return log.backend.journal.noting({"delete": [[*_noted(log)[:2], None]]})


def delete_user(backend: Backend) -> None:
    """Erase all of the user's logs, and then their name."""
    logs = [*backend.logs(), *(log for log in [backend.facts_log()] if log.stamp())]
    job = {"delete": [_noted(log) for log in logs], "user": _key_of(backend)}
    with _erasing(backend, lambda: job) if logs else nullcontext():
        for log in logs:
            with between_turns(log):
                _remove(log)
        _after_removing_user(backend)


def purge(root: Backend, before: datetime) -> int:
    """Delete every user's sessions that were last written before that time, and return how many."""
    cursor = cursor_at((before + timedelta(milliseconds=1)).isoformat())  # a record's time is rounded down
    backends = [root, *map(root.user, root.users())]
    logs = [backend.log(each.id) for backend in backends for each in backend.sessions(after=cursor)]
    old = [(log, noted) for log in logs if (noted := _noted(log))[2] and cursor_at(noted[2][1]) < cursor]
    job, deleted = {"delete": [noted for _, noted in old], "purge": True}, []
    with _erasing(root, lambda: job) if old else nullcontext():
        for log, noted in old:
            # A session that is in a turn, or has had one since, is no longer old.
            with suppress(SessionBusyError), between_turns(log, wait=0):
                deleted += [log] * _remove(log, only_if=noted)
        _after_removing(deleted)
        _remove_emptied_users(deleted)
    return len(deleted)


def erase_messages(log: Log, record_id: int) -> None:
    """Erase a message, and what goes with it."""
    job: Job = {}

    def note() -> Job:
        if not (target := message_at(log, record_id)):
            raise UsageError(f"The session {log.session_id!r} has no message {record_id}.")
        job.update(messages=_noted(log), ids=erased_with(log, target), target=[target.id, target.time])
        return job

    with _erasing(log.backend, note, log):
        _erase_messages(log, job["ids"])


def find_text(backend: Backend, text: str) -> list[Place]:
    """The places that `erase_text` would change."""
    wanted = Text(text)
    return [place for log in _all_logs(backend) for place in places_of(log, wanted)]


def erase_text(backend: Backend, text: str) -> int:
    """Erase a text from all of a user's logs, and return how many places held it."""
    wanted, stamps = Text(text), backend.stamps()
    found = _holders(_all_logs(backend), wanted)
    if not found:
        return 0
    with _erasing(backend, lambda: {"text": text, "user": _key_of(backend)}):
        _erase_between_turns(found, wanted)
        # While we waited, a turn may have made a fact of the text, or a session may have been forked.
        written = {key for key, stamp in backend.stamps().items() if stamp != stamps.get(key)}
        others = filter(None, map(backend.log_at, written - {log.key for log, _ in found}))
        late = _holders([*others, backend.facts_log()], wanted)
        _erase_between_turns(late, wanted)
        _erase_unsaid_facts(backend)
        backend.index.erase([log.key for log, _ in found + late])
    return sum(count for _, count in found + late)


def finish_erasures(backend: Backend) -> None:
    """Finish the store's erasures whose process died. A store that we can't write to can still be read."""
    try:
        backend.journal.finish_abandoned(lambda job: _finish(backend.root, job))
    except StorageError as error:
        if backend.journal.is_local:  # a server that is down will be reported by the call that needs it
            logger.warning("An erasure that was interrupted is not finished yet. %s", error)


def _finish(root: Backend, job: Job) -> None:
    """Repeat an interrupted erasure. It waits for no turn, or opening a store could block on a model."""
    user = _backend_of(root, job.get("user"))
    if "text" in job:
        for log, _ in _holders(_all_logs(user), Text(job["text"])):
            erase_text_in(log, Text(job["text"]))
        _erase_unsaid_facts(user)
        user.index.erase(None)
    elif "messages" in job:
        log = _log_of(root, job["messages"])
        if [[each.id, each.time] for each in log.pick(job["target"][:1])] == [job["target"]]:
            _erase_messages(log, job["ids"])
    else:
        logs = [(_log_of(root, noted), noted) for noted in job.get("delete") or job.get("clear", ())]
        for log, noted in logs:
            if not _remove(log, keep_empty="clear" in job, only_if=noted):
                erase_messages_in(log, [])  # it has begun again, beside the content of the old one
        _after_removing([log for log, _ in logs])
        if "purge" in job:
            _remove_emptied_users([log for log, _ in logs])
        if "user" in job:
            _after_removing_user(user)
    _scrub(root)


@contextmanager
def _erasing(backend: Backend, job: Callable[[], Job], log: Log | None = None) -> Iterator[None]:
    """Notes the job once `log` is between turns. Scrubbing comes last, as a turn's lock names its session."""
    finish_erasures(backend)
    with ExitStack() as noted:
        with between_turns(log) if log else nullcontext():
            noted.enter_context(backend.journal.noting(job()))
            yield
        _scrub(backend)


def _scrub(backend: Backend) -> None:
    try:
        backend.scrub()
    except StorageError as error:  # the rows are gone either way
        logger.warning("%s The next erasure, or the store's vacuum(), will try again.", error)


def _all_logs(backend: Backend) -> list[Log]:
    return [*backend.logs(), backend.facts_log()]


def _holders(logs: Iterable[Log], text: Text) -> list[tuple[Log, int]]:
    """The logs that hold the text, each with its number of places."""
    found = []
    for log in logs:
        places = places_of(log, text)
        if log.set_damage_aside():
            places = places_of(log, text)
        found += [(log, len(places))] * bool(places)
    return found


def _erase_between_turns(holders: list[tuple[Log, int]], text: Text) -> None:
    for log, _ in holders:
        with between_turns(log):
            erase_text_in(log, text)


def _erase_unsaid_facts(backend: Backend) -> None:
    """A fact is a part of its message, so it may hold a part of an erased text without holding the whole."""

    def is_unsaid(fact: Record, session_id: object, source: object) -> bool:
        if not (session_id and isinstance(session_id, str) and isinstance(source, int)):
            return False
        record = message_at(backend.log(session_id), source)
        return bool(record and record.redacted and fact.text not in " ".join(record.whole_text.split()))

    _erase_facts(backend, is_unsaid)


def _erase_messages(log: Log, ids: list[int]) -> None:
    erase_messages_in(log, ids)
    if log.key != FACTS:
        _erase_facts(
            log.backend, lambda _, session_id, source: session_id == log.session_id and source in ids
        )
        _erase_excerpts(log.backend, [log.key])


def _remove(log: Log, keep_empty: bool = False, only_if: list[Any] | None = None) -> bool:
    """With `only_if`, a session is spared if it was written to after it was noted."""
    with log.writing():
        if only_if and _noted(log)[2] not in (None, only_if[2]):
            return False
        log.clear() if keep_empty else log.delete()
    return True


def _after_removing(logs: list[Log]) -> None:
    by_user: defaultdict[str | None, dict[object, Log]] = defaultdict(dict)
    for log in logs:
        if log.key != FACTS:
            by_user[_key_of(log.backend)][log.session_id] = log
    for sessions in by_user.values():
        _forget_sessions(sessions)


def _forget_sessions(sessions: dict[object, Log]) -> None:
    """Erase what was derived from these removed sessions of one user."""

    def has_lost_its_source(fact: Record, session_id: object, source: object) -> bool:
        if not (isinstance(session_id, str) and (log := sessions.get(session_id))):
            return False
        # The session may have begun again, and given the same id to a later message.
        record = message_at(log, source) if isinstance(source, int) else next(log.forwards(), None)
        return record is None or cursor_at(record.time) > cursor_at(fact.time)

    backend = next(iter(sessions.values())).backend
    _erase_facts(backend, has_lost_its_source)
    _erase_excerpts(backend, [log.key for log in sessions.values()])


def _erase_excerpts(backend: Backend, keys: list[str]) -> None:
    """Erase these sessions from the index, and from the tool results in which others quote them."""
    quoting = [log.key for log in backend.logs_holding(LABEL_START) if erase_quotes_in(log, keys)]
    backend.index.erase([*keys, *quoting])


def _remove_emptied_users(deleted: list[Log]) -> None:
    """A user who has nothing left is no longer listed, so nobody could erase their name later."""
    for user in {_key_of(log.backend): log.backend for log in deleted if log.backend.user_id}.values():
        facts = user.facts_log()
        noted = _noted(facts)
        if not (user.stamps() or any(all_messages(facts))) and _remove(facts, only_if=noted):
            _after_removing_user(user)


def _after_removing_user(backend: Backend) -> None:
    backend.index.erase(None)
    backend.remove_user()


def _erase_facts(backend: Backend, is_chosen: Callable[[Record, object, object], bool]) -> None:
    """Erase some facts. `is_chosen` is given each, with the session and the message that it came from."""
    log, ids = backend.facts_log(), []
    for fact in all_messages(log):
        source = fact.form["data"].get("additional_kwargs") or {}
        if is_chosen(fact, source.get("session_id"), source.get("message_id")):
            ids.append(fact.id)
    # A draft of the log, left by a kill, may hold what the log itself has lost.
    if ids or log.contents():
        erase_messages_in(log, ids)


def _noted(log: Log) -> list[Any]:
    """A log as the journal names it: its user's key, its session, and the id and time of its last record."""
    last = next(log.backwards(), None)
    return [_key_of(log.backend), None if log.key == FACTS else log.session_id, last and [last.id, last.time]]


def _log_of(root: Backend, noted: list[Any]) -> Log:
    backend = _backend_of(root, noted[0])
    return backend.facts_log() if noted[1] is None else backend.log(noted[1])


def _key_of(backend: Backend) -> str | None:
    return backend.user_id and user_key(backend.user_id)


def _backend_of(root: Backend, key: str | None) -> Backend:
    return root if key is None else root.user(UserKey(key))
