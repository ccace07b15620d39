"""Looking words up, in one session or in all of a user's. A query is text: it has no syntax."""

import math
from collections import defaultdict
from dataclasses import replace
from datetime import datetime

import numpy as np

from longtalk.util.log.protocol import Backend
from longtalk.util.log.records import Record
from longtalk.util.recall.bm25 import K1, B
from longtalk.util.recall.corpus import Corpus, Flags, Floats, Integers, Selection, run_bounds
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.recall.index import LONGEST_TITLE, utc_minute
from longtalk.util.recall.loaded import current_index
from longtalk.util.recall.searchable import searchable_text
from longtalk.util.recall.snippets import highlights, snippet
from longtalk.util.recall.terms import STOP_CHARACTERS, UNSPACED, ends, located_terms, search_terms

EXCERPT_CHARACTERS = 300
IN_TITLE = 0.5  # a word that a message lacks counts this much if its session's title has it
SPARE_HITS = 4  # read along with those asked for, in case some turn out to be none


def search_backend(backend: Backend, query: str, limit: int, since: datetime | None = None) -> list[Excerpt]:
    """The best of a user's messages and titles that hold the query's words, or some of them."""
    if limit <= 0 or not search_terms(query):
        return []
    with current_index(backend) as loaded:
        corpus = Corpus(backend, loaded, loaded.sessions.values(), Selection(for_model=False, titles=True))
    return search(corpus, query, limit, since)


def search(corpus: Corpus, query: str, limit: int, since: datetime | None = None) -> list[Excerpt]:
    """Best first: those with all the words, then by the rarity of those that they have, BM25, and time."""
    words = _QueryTerms(corpus, query)
    is_title = corpus.of_messages("is_title").astype(bool)
    minutes = corpus.of_messages("utc_minute")
    eligible = ~is_title & (minutes >= (utc_minute(since) if since else 0))
    matched, scores = words.weigh(is_title)
    found = np.flatnonzero((matched > 0) & (eligible | is_title))
    ranked = found[
        np.lexsort((found, minutes[found], scores[found], matched[found], words.complete()[found]))
    ][::-1]

    hits: dict[int, Excerpt] = {}
    start = 0
    while len(hits) < limit and start < len(ranked):
        some = ranked[start : start + limit - len(hits) + SPARE_HITS].tolist()
        start += len(some)
        # A title is no message, so its hit points to where its session begins.
        shown = {each: _first(corpus, each, eligible) if is_title[each] else each for each in some}
        records = corpus.records([*some, *(each for each in shown.values() if each >= 0)])
        for each, message in shown.items():
            if message in hits or each not in records or message not in records:
                continue
            if since and _is_before(records[message], since):
                continue
            text = words.best_part(each, records[each])
            if spans := highlights(text, words.terms):  # none if the log was edited, or two checksums collide
                hit = replace(corpus.excerpt(message, records[message], text), spans=spans)
                hits[message] = replace(hit, role="title", name=None) if is_title[each] else hit
    return list(hits.values())[: max(limit, 0)]


class _QueryTerms:
    """A query's terms, and the messages that hold each."""

    def __init__(self, corpus: Corpus, query: str) -> None:
        self._corpus, self._size = corpus, len(corpus.starts) - 1
        self._query = ends(query, each=200)
        self._main = search_terms(query)
        # A text may hold an unspaced word's characters, and yet none of its pairs: 吃辣 in 吃太辣.
        pairs = "".join(term for term in self._main if UNSPACED.match(term))
        characters = [each for each in dict.fromkeys(pairs) if each not in STOP_CHARACTERS]
        self._characters = characters if len(characters) > 1 else []
        self.terms = {*self._main, *self._characters}
        corpus.load(self.terms)
        self._holders = {term: self._messages_with(term) for term in self.terms}

    def weigh(self, is_title: Flags) -> tuple[Floats, Floats]:
        """For each message, the summed rarity of the terms that it has, and its BM25."""
        corpus, matched, scores = self._corpus, np.zeros(self._size), np.zeros(self._size)
        lengths = np.diff(corpus.offsets[corpus.starts])
        usual = max(corpus.offsets[-1] / max(self._size, 1), 1)
        by_title = np.zeros(self._size)
        for term in self._main:
            messages, counts = self._holders[term]
            rarity = math.log(1 + self._size / max(len(messages), 1))
            matched[messages] += rarity
            scores[messages] += rarity * counts / (counts + K1 * (1 - B + B * lengths[messages] / usual))
            if len(titled := corpus.session_of[messages[is_title[messages]]]):
                lacks = np.isin(corpus.session_of, titled)
                lacks[messages] = False
                by_title[lacks] += IN_TITLE * rarity
        if self._characters:
            has_all = np.logical_and.reduce([self._holds([each]) for each in self._characters])
            matched[has_all] += math.log(2) / 2  # less than the commonest term
        return np.where(matched > 0, matched + by_title, 0), scores

    def complete(self) -> Flags:
        """Which messages have every part of the query.

        Unspaced text has no word ends, so it is enough that each character is in a pair that the message has.
        """
        covering: defaultdict[int, set[str]] = defaultdict(set)
        for term, start, end in located_terms(self._query):
            for at in range(start, end) if term in self._main else ():
                covering[at].add(term)
        parts = {frozenset(terms) for at, terms in covering.items() if self._query[at] not in STOP_CHARACTERS}
        complete = np.ones(self._size, bool)
        for terms in parts or [frozenset([term]) for term in self._main]:
            complete &= self._holds(list(terms))
        return complete

    def best_part(self, message: int, record: Record) -> str:
        if record.state:
            return (record.state.title or "")[:LONGEST_TITLE]
        corpus, text = self._corpus, searchable_text(record)
        first, end = corpus.starts[message : message + 2].tolist()
        variety = np.zeros(end - first)
        for term in self.terms & corpus.postings.keys():
            postings = corpus.postings[term]
            variety[postings[slice(*postings.searchsorted([first, end]))] - first] += 1
        passage = corpus.passage(first + int(variety.argmax()))
        start, end = snippet(text[passage.start : passage.end], self.terms, EXCERPT_CHARACTERS)
        start, end = passage.start + start, passage.start + end
        return ("…" if start else "") + text[start:end].strip() + ("…" if end < len(text) else "")

    def _messages_with(self, term: str) -> tuple[Integers, Integers]:
        """The messages, and how often each has the term."""
        messages = self._corpus.messages_at(self._corpus.postings.get(term, np.zeros(0, np.int64)))
        bounds = run_bounds(messages)
        return messages[bounds[:-1]], np.diff(bounds)

    def _holds(self, terms: list[str]) -> Flags:
        holds = np.zeros(self._size, bool)
        for term in terms:
            holds[self._holders[term][0]] = True
        return holds


def _first(corpus: Corpus, title: int, eligible: Flags) -> int:
    """The first eligible message of a title's session; -1 if there is none."""
    session = corpus.session_of[title]
    start, end = corpus.session_starts[session : session + 2].tolist()
    return start + int(eligible[start:end].argmax()) if eligible[start:end].any() else -1


def _is_before(record: Record, since: datetime) -> bool:
    said = datetime.fromisoformat(record.time)
    return (utc_minute(said), said.second, said.microsecond) < (
        utc_minute(since),
        since.second,
        since.microsecond,
    )
