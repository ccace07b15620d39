"""How well passages match some weighted terms."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from longtalk.util.recall.corpus import Corpus, Floats, Integers, run_bounds

K1, B = 1.2, 0.75  # BM25's usual constants
RARITY_PRIOR = 10  # passages: that both of two hold a word doesn't make it common
KEY_TERMS = 6  # coverage is of the weightiest terms only, so that a long question can reach it


class BM25:
    """BM25 of each passage, and of any span of passages taken as one text.

    Attributes:
        scores: Each passage's BM25.
    """

    def __init__(self, corpus: Corpus, weights: Mapping[str, float]) -> None:
        self._corpus = corpus
        postings = [corpus.postings.get(term, corpus.offsets[:0]) for term in weights]
        # One sorted array for all terms, in which each has a range of its own, spares a loop for each use.
        self._bases = np.arange(len(postings)) * len(corpus)
        self._keys = np.concatenate([corpus.offsets[:0], *map(np.add, postings, self._bases)])
        bounds = run_bounds(self._keys)
        terms, passages = np.divmod(self._keys[bounds[:-1]], len(corpus))
        counts = np.diff(bounds)

        # A term that never occurs counts as the rarest that does.
        holders = np.bincount(terms, minlength=len(postings)).clip(min=1)
        self._weights = np.fromiter(weights.values(), float) * np.log(
            (len(corpus) + RARITY_PRIOR) / (holders + 0.5)
        )
        lengths = corpus.offsets[passages + 1] - corpus.offsets[passages]
        gains = counts / (counts + _damping(lengths, corpus.offsets[-1] / len(corpus)))
        self._passages, self._term_weights = passages, self._weights[terms]
        self.scores = _sums(passages, self._term_weights * gains, len(corpus))

    @cached_property
    def coverage(self) -> Floats:
        """The share of the terms that each passage has, by weight and rarity."""
        whole = np.sort(self._weights)[-KEY_TERMS:].sum() or 1
        return _sums(self._passages, self._term_weights / whole, len(self._corpus))

    @property
    def strength(self) -> float:
        """The best score, in units that don't grow with the history: about half for each rare term."""
        return float(self.scores.max()) / math.log(len(self._corpus) + RARITY_PRIOR)

    def of_spans(self, starts: Integers, ends: Integers) -> Floats:
        after, before = (np.searchsorted(self._keys, self._bases[:, None] + each) for each in (ends, starts))
        counts, lengths = after - before, self._corpus.offsets[ends] - self._corpus.offsets[starts]
        scores: Floats = self._weights @ (counts / (counts + _damping(lengths, lengths.mean())))
        return scores


def rarity(corpus: Corpus, term: str) -> float:
    return math.log((len(corpus) + RARITY_PRIOR) / (len(corpus.postings.get(term, ())) + 0.5))


def _damping(lengths: Integers, usual: float) -> Floats:
    damping: Floats = np.multiply(lengths, K1 * B / max(usual, 1), dtype=np.float64)
    return damping + K1 * (1 - B)


def _sums(places: Integers, values: Floats, length: int) -> Floats:
    return np.asarray(np.bincount(places, values, length), np.float64)
