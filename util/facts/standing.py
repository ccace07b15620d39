"""Which facts stand. That is worked out, never stored, so that a fact can't outlive its message.

Each entry of the facts log names the message that it came from, and the entries that it replaces.
It counts for as long as its session's state lists that message in `remembered`.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from longtalk.util.log.protocol import Backend, Log
from longtalk.util.log.reading import all_messages, read_state
from longtalk.util.log.records import Record

Source = tuple[str, int]  # a session's id and a message's
Value = TypeVar("Value")

MOST_CACHED = 4096

_cache: OrderedDict[str, tuple[str, Any]] = OrderedDict()
_cache_lock = threading.Lock()


@dataclass(frozen=True)
class Fact:
    """A sentence about a user, which is in every request under `scope="user"`.

    Attributes:
        id: Names it for `Facts.delete`.
        text: The user's own words.
        time: When it was saved, in ISO 8601.
        session_id: The session in which it was said; None if it was added directly.
        message_id: The message that said it, as `History.page` names it; None if it was added directly.
    """

    id: int
    text: str
    time: str
    session_id: str | None = None
    message_id: int | None = None

    @property
    def source(self) -> Source | None:
        """Both ids of the message that said it."""
        return (
            None if self.session_id is None or self.message_id is None else (self.session_id, self.message_id)
        )


class Entry(NamedTuple):
    """A record of the facts log. One without text says that the facts which it replaces were deleted."""

    fact: Fact
    replaces: tuple[int, ...]


class Known(NamedTuple):
    """All that follows from a user's facts log."""

    standing: tuple[Entry, ...] = ()
    outdated: frozenset[Source] = frozenset()  # messages whose statement was replaced
    forgotten: frozenset[Source] = frozenset()  # messages that recall must not bring back

    @property
    def facts(self) -> list[Fact]:
        """Oldest first. What was said in several sessions comes once, and stands while any of them does."""
        first: dict[str, Fact] = {}
        for entry in self.standing:
            first.setdefault(gist(entry.fact.text), entry.fact)
        return list(first.values())

    def saying(self, text: str) -> list[Entry]:
        return [entry for entry in self.standing if gist(entry.fact.text) == gist(text)]


def entries_of(backend: Backend) -> list[Entry]:
    """All that are not erased, whether they stand or not."""
    return _read(backend.facts_log(), _entries)


def known_of(backend: Backend) -> Known:
    entries = entries_of(backend)
    sessions = {entry.fact.session_id for entry in entries if entry.fact.session_id}
    remembered = {each: _read(backend.log(each), lambda log: read_state(log).remembered) for each in sessions}
    live = [
        entry for entry in entries if not (source := entry.fact.source) or source[1] in remembered[source[0]]
    ]
    replaced = {old for entry in live for old in entry.replaces}
    said = [entry for entry in live if entry.fact.text]
    return Known(
        tuple(entry for entry in said if entry.fact.id not in replaced),
        _sources([entry for entry in said if entry.fact.id in replaced])
        - _sources([entry for entry in said if entry.fact.id not in replaced]),
        _sources([entry for entry in entries if not entry.fact.text]),
    )


def gist(text: str) -> str:
    """The same for two spellings of one sentence."""
    return text.casefold().rstrip(".。!！ ")


def _sources(entries: list[Entry]) -> frozenset[Source]:
    return frozenset(filter(None, (entry.fact.source for entry in entries)))


def _entries(log: Log) -> list[Entry]:
    return [entry for record in all_messages(log) if (entry := _entry(record))]


def _entry(record: Record) -> Entry | None:
    """None if the record was erased. A backup can hold anything, so the fields are checked."""
    match record.form["data"].get("additional_kwargs"):
        case {
            "session_id": str() | None as session,
            "message_id": int() | None as message,
            "replaces": list(ids),
        }:
            fact = Fact(record.id, record.text, record.time, session or None, message)
            return Entry(fact, tuple(each for each in ids if isinstance(each, int)))
    return None


def _read(log: Log, reader: Callable[[Log], Value]) -> Value:
    """What `reader` makes of the log. It is read again only once its stamp has changed."""
    stamp = log.stamp()
    with _cache_lock:
        cached = _cache.pop(log.place, None)
    value: Value = cached[1] if cached and cached[0] == stamp else reader(log)
    with _cache_lock:
        _cache[log.place] = stamp, value
        if len(_cache) > MOST_CACHED:
            _cache.popitem(last=False)
    return value
