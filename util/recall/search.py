"""Looking words up, in one session or in all. A query is text: it has no syntax."""

import math
import sqlite3
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from longtalk.util._base.logging import logger, report_progress
from longtalk.util.errors import StorageError
from longtalk.util.log.protocol import Backend, Log
from longtalk.util.log.reading import message_at
from longtalk.util.log.state import within
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.recall.index import FIELDS, Indexed, Passage, read_passages, read_postings, update_index
from longtalk.util.recall.index_file import IndexFile, with_index
from longtalk.util.recall.snippets import highlights, snippet
from longtalk.util.recall.terms import search_terms

EXCERPT_CHARACTERS = 300
MANY_SESSIONS = 50  # indexing more than these shows progress


def search_backend(backend: Backend, query: str, limit: int, since: datetime | None = None) -> list[Excerpt]:
    """The messages that hold all the query's words: the latest session's first, and there the newest."""
    terms = search_terms(query)
    logs = list(backend.logs()) if terms else []

    def search(index: IndexFile) -> list[Excerpt]:
        sessions = _update_all(index, logs)
        sessions.sort(key=lambda session: _moment(session[1].last_time), reverse=True)
        with index.transaction() as connection:
            hits = (hit for log, indexed in sessions for hit in _hits(connection, log, indexed, terms))
            hits = (hit for hit in hits if since is None or _moment(hit.time) >= since.timestamp())
            return list(islice(hits, max(limit, 0)))

    return with_index(backend, search) if logs else []


def search_log(log: Log, query: str, limit: int) -> list[Excerpt]:
    """The messages that hold all the query's words, newest first, and then those with its rarest words."""
    terms = search_terms(query)

    def search(index: IndexFile) -> list[Excerpt]:
        indexed = update_index(index, log)
        with index.transaction() as connection:
            return list(islice(_hits(connection, log, indexed, terms, for_model=True), max(limit, 0)))

    return with_index(log.backend, search) if terms and log.stamp() else []


def _update_all(index: IndexFile, logs: list[Log]) -> list[tuple[Log, Indexed]]:
    with index.transaction() as connection:
        known = {row[1]: Indexed(*row) for row in connection.execute("SELECT * FROM sessions")}
    sessions, behind = [], []
    for log in logs:
        indexed = known.pop(log.key, None)
        if indexed and indexed.stamp == log.stamp():
            sessions.append((log, indexed))
        else:
            behind.append(log)
    for gone in known.values():  # deleted by hand, or from another machine
        with index.transaction(write=True) as connection:
            connection.execute("DELETE FROM sessions WHERE id = ?", (gone.id,))
    for done, log in enumerate(behind, 1):
        try:
            sessions.append((log, update_index(index, log)))
        except StorageError as error:
            logger.warning("Skipped a session: %s", error)
        if len(behind) > MANY_SESSIONS:
            report_progress("Indexing sessions", done, len(behind))
    return [(log, indexed) for log, indexed in sessions if indexed.passages]


def _moment(time: str) -> float:
    try:
        return datetime.fromisoformat(time).timestamp()
    except (ValueError, OverflowError, OSError):  # before the platform's first year
        return -math.inf


def _hits(
    connection: sqlite3.Connection, log: Log, indexed: Indexed, terms: list[str], for_model: bool = False
) -> Iterator[Excerpt]:
    """A model's queries are wordy, so it gets partial matches too."""
    postings = read_postings(connection, indexed, terms)
    if len(postings) < (1 if for_model else len(terms)):
        return
    table = read_passages(connection, indexed)
    ids = table[::FIELDS].tolist()
    passages = [{number for number in set(numbers) if number < len(ids)} for numbers in postings.values()]
    holders = [{ids[number] for number in numbers} for numbers in passages]
    found = _by_rarity(holders, len(ids)) if for_model else sorted(set.intersection(*holders), reverse=True)
    hidden = tuple(indexed.hidden.spans(for_model))
    for message in found:
        if within(hidden, message) or (record := message_at(log, message)) is None:
            continue
        own = range(bisect_left(ids, message), bisect_right(ids, message))
        best = max(own, key=lambda number: sum(number in numbers for numbers in passages), default=0)
        passage = Passage(*table[best * FIELDS : (best + 1) * FIELDS])
        excerpt = _excerpt(record.whole_text, passage, terms)
        if spans := highlights(excerpt, terms):  # none if the log was edited, or two checksums collide
            yield Excerpt(log.session_id, record.id, record.time, record.role, excerpt, record.name, spans)


def _by_rarity(holders: list[set[int]], total: int) -> list[int]:
    scores: defaultdict[int, float] = defaultdict(float)
    for messages in filter(None, holders):
        rarity = math.log(1 + total / len(messages))
        for message in messages:
            scores[message] += rarity
    return sorted(scores, key=lambda message: (scores[message], message), reverse=True)


def _excerpt(text: str, passage: Passage, terms: list[str]) -> str:
    start, end = snippet(text[passage.start : passage.end], terms, EXCERPT_CHARACTERS)
    start, end = passage.start + start, passage.start + end
    return ("…" if start else "") + text[start:end].strip() + ("…" if end < len(text) else "")
