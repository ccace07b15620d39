"""How each message matches a question: by words, by meaning, by speaker and by date."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property

import numpy as np

from longtalk.util.recall.blocks import MINUTES_A_DAY, checksum
from longtalk.util.recall.bm25 import BM25
from longtalk.util.recall.corpus import Corpus, Flags, Floats, Integers
from longtalk.util.recall.query import Query
from longtalk.util.recall.traits import Trait

SITTING_GAP_MINUTES = 180
DAYS_AFTER = 7  # people tell of a day during the week that follows it
NEAR = 0.4  # where no passage is as near as this in meaning, the nearest is not scaled up to 1

Middles = Mapping[int, tuple[int, int]]
"""For the id of each message that the window holds clipped, the characters that it leaves out."""


class Matching:
    """Scores are scaled so that the best is 1.

    Attributes:
        words: The question's BM25.
        meaning: Each passage's nearness in meaning; None without embeddings.
        nearest: The unscaled nearness of the nearest passage, from the usual (0) to identity (1).
        passages: Each passage's match, by words and meaning alike.
        messages: Each message's best passage's.
        is_speaker: Whether a message is by whom the question asks about.
        clipped: The numbers of the messages that the window holds clipped.
    """

    def __init__(
        self, corpus: Corpus, asked: Query, nearness: Callable[[str], Floats | None], middles: Middles
    ) -> None:
        self.corpus = corpus
        speakers = corpus.of_messages("speaker")
        names = speakers[speakers != 0]
        self.named = [name for name in map(checksum, asked.weights) if name in names]
        self.query = query = asked.without(self.named)
        self.is_user: Flags = corpus.of_messages("from_user") > 0
        self.is_speaker: Flags = (
            np.isin(speakers, self.named, kind="sort")
            if self.named
            else self.is_user & (not query.wording.to_assistant)
        )
        self.minutes = corpus.of_messages("minute")

        corpus.load(query.weights)
        self.words = BM25(corpus, query.weights)
        self.clipped, shown = self._shown(middles)
        self.words.scores[shown] = self.words.coverage[shown] = 0
        self.passages = self.by_words = scaled(self.words.scores)
        self.meaning: Floats | None = None
        self.nearest = 0.0
        if query.weights and (near := nearness(query.text)) is not None and near.max() > 0:
            near[shown] = 0
            self.nearest = float(near.max())
            # Words stand in for the meaning of a passage that has no vector.
            self.meaning = np.where(near == 0, self.by_words, near.clip(min=0) / max(self.nearest, NEAR))
            self.passages = (self.by_words + self.meaning) / 2
        self.messages = corpus.best_of_messages(self.passages)

    @cached_property
    def sizes(self) -> Integers:
        return np.diff(self.corpus.offsets[self.corpus.starts])

    @cached_property
    def sitting_starts(self) -> Integers:
        """The first message of each session and after each long pause, and then the number of messages."""
        pauses = np.flatnonzero(np.abs(np.diff(self.minutes)) > SITTING_GAP_MINUTES)
        return np.union1d(pauses + 1, self.corpus.session_starts)

    @cached_property
    def dated(self) -> tuple[Flags, Flags]:
        """Whether each message is from a time that the question names, and whether from just after."""
        within, after = np.zeros((2, len(self.minutes)), bool)
        if periods := self.query.times.periods:
            days = self.minutes // MINUTES_A_DAY
            for first, last in ((start.toordinal(), end.toordinal()) for start, end in periods):
                if last + DAYS_AFTER >= days.min() and first <= days.max():
                    within |= (days >= first) & (days <= last)
                    after |= (days > last) & (days <= last + DAYS_AFTER)
        if self.query.times.last_time:
            within |= self._last_sitting()
        return within, after & ~within & bool(self.query.weights)

    def has(self, trait: Trait, messages: Integers | slice = slice(None)) -> Flags:
        """Whether any passage of each message has the trait."""
        return np.asarray(self._traits[messages] & trait.value > 0)

    def passages_of(self, message: int) -> slice:
        return slice(*self.corpus.starts[message : message + 2].tolist())

    @cached_property
    def _traits(self) -> Integers:
        traits, starts = self.corpus.of_passages("traits"), self.corpus.starts[:-1]
        return traits if len(traits) == len(starts) else np.bitwise_or.reduceat(traits, starts)

    def _last_sitting(self) -> Flags:
        now, corpus = datetime.now(), self.corpus
        minute = now.toordinal() * MINUTES_A_DAY + now.hour * 60 + now.minute
        is_going_on = (corpus.session_of == corpus.own) & (self.minutes > minute - SITTING_GAP_MINUTES)
        sittings = np.repeat(self.sitting_starts[:-1], np.diff(self.sitting_starts))
        over = np.flatnonzero(~np.isin(sittings, sittings[is_going_on]))[::-1]
        last = sittings[over[self.minutes[over].argmax()]] if len(over) else -1
        return np.asarray(sittings == last)

    def _shown(self, middles: Middles) -> tuple[list[int], Flags]:
        """The clipped messages, and those of their passages that the model sees anyway."""
        corpus, clipped, shown = self.corpus, [], np.zeros(len(self.corpus), bool)
        if middles and corpus.own >= 0:
            own = np.arange(*corpus.session_starts[corpus.own : corpus.own + 2])
            ids = corpus.of_messages("message", own)
            for place in np.flatnonzero(np.isin(ids, list(middles))):
                (start, end), part = middles[int(ids[place])], self.passages_of(own[place])
                shown[part] = (corpus.of_passages("end", part) <= start) | (
                    corpus.of_passages("start", part) >= end
                )
                clipped.append(int(own[place]))
        return clipped, shown


def scaled(scores: Floats) -> Floats:
    return scores / (float(scores.max(initial=0)) or 1)
