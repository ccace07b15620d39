"""Which old messages bear on a question: a weighted sum of a few signals, each from 0 to 1.

The sum estimates the log-odds that a message is needed. Less the log of its size, that orders messages by
their worth for each token that they take.
"""

import math
from datetime import date

import numpy as np
from numpy.typing import NDArray

from longtalk.util.recall.blocks import MINUTES_A_DAY, Passage, checksum
from longtalk.util.recall.corpus import Corpus, Floats, Integers, run_bounds
from longtalk.util.recall.dates import named_periods
from longtalk.util.recall.query import Query
from longtalk.util.recall.traits import Trait

WEIGHTS = {
    "match": 3.0,  # its best passage has the question's words (BM25) or, with embeddings, its meaning
    "nearby": 3.0,  # so have the 2 messages on each side
    "topic": 2.5,  # so have the 8 on each side
    "answer": 2.0,  # it replies to a question that matches
    "speaker": 2.5,  # the question names its speaker; if it names nobody, the user said it
    "date": 3.5,  # it is from a period that the question names, or the week after
    "opening": 0.5,  # it opens a sitting, which is when people tell their news
    "statement": 0.5,  # it doesn't end on a question
}
NEARBY, TOPIC = 2, 8
BLEND = 0.6  # with embeddings, words and meaning each count this much: they seldom peak together
SIZE_PRIOR = 10  # tokens added to each size, or "Yes!" would be the best buy

LEAST_COVERAGE = 0.15  # something is relevant if a passage has this share of the question's terms, by weight
LEAST_MEANING = 0.25  # or is this much of the way from the usual similarity to identity
KEY_TERMS = 6  # the share is of the weightiest terms only, so that a long question can reach it
FAINTEST = 0.1  # a message with no signal of relevance above this is left out, though there be room
GOOD_PASSAGE = 0.5  # a message that doesn't fit is quoted by its passages that match this well
MOST_PASSAGES = 16

SEEDS, SEED_REACH = 120, 4  # only the best matches and their neighbours are scored in full
SITTING_GAP_MINUTES = 180
RARITY_PRIOR = 10  # passages: that both of two hold a word doesn't make it common
K1, B = 1.2, 0.75  # BM25's usual constants


class Ranking:
    """The numbers and rough sizes of messages, best first."""

    def __init__(self, corpus: Corpus, messages: Integers, matches: Floats) -> None:
        self._corpus, self._messages, self._matches = corpus, messages, matches
        self.messages: list[int] = messages.tolist()
        self.sizes: list[int] = corpus.sizes(messages).tolist()

    def good_passages(self, place: int) -> list[Passage]:
        """Those of a message that are worth quoting on their own, best first."""
        message = self._messages[place]
        passages = range(self._corpus.starts[message], self._corpus.starts[message + 1])
        good = [at for at in passages if self._matches[at] >= GOOD_PASSAGE]
        good.sort(key=lambda at: -self._matches[at])
        return [self._corpus.passage(at) for at in good[:MOST_PASSAGES]]


def named_speakers(corpus: Corpus, query: Query) -> list[int]:
    speakers = corpus.of_messages("speaker")
    speakers = speakers[speakers != 0]
    return [name for name in map(checksum, query.weights) if name in speakers]


def rank(
    corpus: Corpus, query: Query, speakers: list[int], meaning: Floats | None, room: int
) -> Ranking | None:
    """The relevant messages, best first. `meaning` has a score for each passage, 0 being the usual."""
    words = _Words(corpus, query)
    matches = _scaled(words.scores)
    relevant = words.coverage >= LEAST_COVERAGE
    if meaning is not None and meaning.max() > 0:
        relevant = relevant or meaning.max() >= LEAST_MEANING
        matches = BLEND * (matches + _scaled(meaning))
    minutes = corpus.of_messages("minute")
    dated = _dated(minutes // MINUTES_A_DAY, query.question)
    if not (relevant or dated.any()):
        return None

    match, asks = (
        corpus.best_of_messages(matches),
        corpus.of_passages("traits")[corpus.starts[1:] - 1] & Trait.ASKS,
    )
    speaker = _spoke(corpus, query, speakers)
    chosen = _worth_scoring(np.where((match > 0) | dated, match + dated + speaker / 4, 0))
    opens = np.abs(np.diff(minutes, prepend=0)) > SITTING_GAP_MINUTES
    opens[corpus.session_starts[:-1]] = True
    sittings = np.cumsum(opens)
    first, end = (np.searchsorted(sittings, sittings[chosen], side) for side in ("left", "right"))

    def around(reach: int) -> Floats:
        starts, ends = np.maximum(chosen - reach, first), np.minimum(chosen + reach + 1, end)
        return _scaled(words.of_spans(corpus.starts[starts], corpus.starts[ends]))

    signals: dict[str, Floats | Integers | NDArray[np.bool_]] = {
        "match": match[chosen],
        "nearby": around(NEARBY),
        "topic": around(TOPIC),
        "answer": match[chosen - 1] * asks[chosen - 1] * (chosen > 0),
        "speaker": speaker[chosen],
        "date": dated[chosen],
        "opening": chosen - first < 2,
        "statement": 1 - asks[chosen],
    }
    worth = sum(WEIGHTS[name] * signal for name, signal in signals.items())
    worth -= np.log(np.minimum(corpus.sizes(chosen), room) + SIZE_PRIOR)
    order = np.lexsort((-chosen, -worth))  # of equals, the newer: it may correct the older
    bearing = np.max([signals[name] for name in ("match", "nearby", "topic", "date")], axis=0)
    return Ranking(corpus, chosen[order][bearing[order] >= FAINTEST], matches)


class _Words:
    """BM25 of each passage, and of any span of passages taken as one text."""

    def __init__(self, corpus: Corpus, query: Query) -> None:
        self._corpus = corpus
        self._weights: dict[str, float] = {}
        self.scores, covered = np.zeros(len(corpus)), np.zeros(len(corpus))
        lengths = np.diff(corpus.offsets)
        damping = _damping(lengths)
        for term, weight in query.weights.items():
            postings = corpus.postings.get(term, corpus.starts[:0])
            bounds = run_bounds(postings)
            passages, counts = postings[bounds[:-1]], bounds[1:] - bounds[:-1]
            # A term that never occurs counts as the rarest that does.
            rarity = math.log((len(corpus) + RARITY_PRIOR) / (max(len(passages), 1) + 0.5))
            self._weights[term] = weight * rarity
            self.scores[passages] += weight * rarity * counts / (counts + damping[passages])
            covered[passages] += weight * rarity
        self.coverage: float = covered.max() / (sum(sorted(self._weights.values())[-KEY_TERMS:]) or 1)

    def of_spans(self, starts: Integers, ends: Integers) -> Floats:
        scores = np.zeros(len(starts))
        damping = _damping(self._corpus.offsets[ends] - self._corpus.offsets[starts])
        for term, weight in self._weights.items():
            if (postings := self._corpus.postings.get(term)) is not None:
                counts = np.searchsorted(postings, ends) - np.searchsorted(postings, starts)
                scores += weight * counts / (counts + damping)
        return scores


def _damping(lengths: Integers) -> Floats:
    damping: Floats = np.multiply(lengths, K1 * B / max(float(lengths.mean()), 1), dtype=np.float64)
    return damping + K1 * (1 - B)


def _scaled(scores: Floats) -> Floats:
    return scores / (float(scores.max()) or 1)


def _spoke(corpus: Corpus, query: Query, speakers: list[int]) -> Floats:
    if speakers:
        return np.isin(corpus.of_messages("speaker"), speakers).astype(float)
    return np.where(query.addresses_assistant, 0.0, corpus.of_messages("from_user"))


def _dated(days: Integers, question: str) -> Integers:
    dated = np.zeros(len(days), np.int64)
    for start, end in named_periods(question, date.today()):
        dated |= (days >= start.toordinal()) & (days <= end.toordinal() + 7)
    return dated


def _worth_scoring(promise: Floats) -> Integers:
    seeds = np.flatnonzero(promise)
    if len(seeds) > SEEDS:
        seeds = seeds[promise[seeds] >= np.partition(promise[seeds], -SEEDS)[-SEEDS]]
        seeds = seeds[np.argsort(promise[seeds], kind="stable")[-SEEDS:]]
    reached = np.zeros(len(promise), bool)
    reached[(seeds[:, None] + np.arange(-SEED_REACH, SEED_REACH + 1)).clip(0, len(promise) - 1)] = True
    return np.flatnonzero(reached)
