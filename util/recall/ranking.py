"""Which old messages to quote first: a weighted sum of their signals, one of which is their size."""

import numpy as np

from longtalk.util.recall.blocks import Passage
from longtalk.util.recall.matching import Matching
from longtalk.util.recall.signals import RELEVANCE, once_each, signals_of
from longtalk.util.recall.weights import RANKER

FAINTEST = 0.1  # a message with no signal of relevance above this is left out, though there be room
GOOD_PASSAGE = 0.5  # a message that doesn't fit is quoted by its passages that match this well
MOST_PASSAGES = 16


class Ranking:
    """The relevant messages, best first, with their rough sizes. A repeated text comes once."""

    def __init__(self, matching: Matching, room: int) -> None:
        self.matching = matching
        chosen, signals = signals_of(matching, room)
        if len(chosen):
            weights = RANKER["words" if matching.meaning is None else "meaning"]
            worth = np.sum([weights[name] * signal for name, signal in signals.items()], axis=0)
            # A document that the window holds in part is what the talk is about, if it matches at all well.
            worth[np.isin(chosen, matching.clipped) & (matching.messages[chosen] >= GOOD_PASSAGE)] = np.inf
            bearing = np.max([signals[name] for name in RELEVANCE if name in signals], axis=0)
            # Of equals the newer comes first, since it may correct the older.
            order = np.lexsort((-chosen, -matching.minutes[chosen], -worth))
            chosen = chosen[order][bearing[order] >= FAINTEST]
            chosen = chosen[once_each(matching, chosen)]
        self.messages: list[int] = chosen.tolist()
        self.sizes: list[int] = matching.sizes[chosen].tolist()

    def good_passages(self, place: int) -> list[Passage]:
        """Those of a message that are worth quoting on their own, best first."""
        if self.matching.messages[self.messages[place]] < GOOD_PASSAGE:
            return []
        part = self.matching.passages_of(self.messages[place])
        matches = self.matching.passages[part]
        good = np.flatnonzero(matches >= GOOD_PASSAGE)
        distinct: dict[int, Passage] = {}
        for at in good[np.argsort(-matches[good], kind="stable")[: 4 * MOST_PASSAGES]].tolist():
            passage = self.matching.corpus.passage(part.start + at)
            distinct.setdefault(passage.fingerprint, passage)
        return list(distinct.values())[:MOST_PASSAGES]
