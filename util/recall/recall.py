"""Bringing back the old messages that bear on a question."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from longtalk.util.log.names import session_key
from longtalk.util.log.protocol import Log
from longtalk.util.log.state import State
from longtalk.util.recall.corpus import NO_END, Corpus, MessageId, Selection
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.recall.loaded import Session, current_index
from longtalk.util.recall.query import Query
from longtalk.util.recall.quoting import fit
from longtalk.util.recall.ranking import named_speakers, rank
from longtalk.util.recall.search import search
from longtalk.util.recall.searchable import searchable_text
from longtalk.util.recall.vectors import Meaning

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings


class Recall:
    """What a model may be shown of the past, in a turn of the session `log`. Any thread may use it.

    Args:
        log: The turn's own session.
        embeddings: A model by which to match meaning as well as words.
        across: Reach the user's other sessions too, apart from those whose state is `unshared`.
        excluded: Messages that are never recalled, found or read. Their copies in forks count as well.
        outdated: Messages that are marked as outdated wherever they are quoted.
        allow: Which of the other sessions to reach, by their settings, such as `origin` and `client`.
    """

    def __init__(
        self,
        log: Log,
        embeddings: "Embeddings | None" = None,
        across: bool = False,
        excluded: Collection[MessageId] = frozenset(),
        outdated: Collection[MessageId] = frozenset(),
        allow: Callable[[State], bool] | None = None,
    ) -> None:
        self._log, self.across, self._allow = log, across, allow
        self._selection = Selection(own=log.key, excluded=excluded, outdated=outdated)
        self._meaning = None if embeddings is None else Meaning(embeddings)

    def excerpts(
        self,
        question: str,
        *,
        previous: str,
        before: int,
        tokens: int,
        count: Callable[[str], int],
        also: Collection[int] = (),
    ) -> list[Excerpt]:
        """Excerpts which `render` quotes in at most `tokens`, best first.

        Of the turn's own session only the messages with ids below `before` count, and those in `also`.
        `previous` is the turn before, which is searched for too if the question is a short follow-up.
        """
        if tokens <= 0 or not (corpus := self._corpus(replace(self._selection, before=before, also=also))):
            return []
        asked = Query.of(question, previous)
        corpus.load(asked.weights)
        speakers = named_speakers(corpus, asked)
        query = asked.without(speakers)
        meaning = self._meaning.scores(corpus, query.text) if self._meaning else None
        ranking = rank(corpus, query, speakers, meaning, tokens)
        return fit(corpus, ranking, query.weights, tokens, count) if ranking else []

    def search(self, query: str, limit: int, before: int = NO_END) -> list[Excerpt]:
        """Messages and titles with the query's words, best first. `before` is as for `excerpts`."""
        return search(self._corpus(replace(self._selection, before=before, titles=self.across)), query, limit)

    def around(self, session: str, message_id: int, reach: int) -> list[Excerpt]:
        """A whole message, between up to `reach` on each side; nothing if it is out of reach.

        `session` is a session's key or its id.
        """
        corpus = self._corpus(self._selection)
        numbers = {each.key: number for number, each in enumerate(corpus.sessions)}
        number = numbers.get(session, numbers.get(session_key(session)))
        if number is None:
            return []
        messages = np.arange(*corpus.session_starts[number : number + 2])
        for place in np.flatnonzero(corpus.of_messages("message", messages) == min(message_id, NO_END)):
            records = corpus.records(messages[max(place - reach, 0) : place + reach + 1])
            return [corpus.excerpt(each, record, searchable_text(record)) for each, record in records.items()]
        return []

    def reindex(self) -> None:
        """Bring the index and the vectors up to date now, waiting for any download.

        Raises:
            ModelError: The embeddings failed. Words were indexed all the same.
        """
        corpus = self._corpus(self._selection, afresh=True)
        if corpus and self._meaning:
            self._meaning.embed_all(corpus)

    def _corpus(self, selection: Selection, afresh: bool = False) -> Corpus:
        log = self._log
        with current_index(log.backend, None if self.across else log, afresh) as loaded:
            own = [loaded.sessions[log.key]] if log.key in loaded.sessions else []
            others = [
                each
                for each in loaded.sessions.values()
                if each.key != log.key and not each.progress.unshared
            ]
            return Corpus(log.backend, loaded, own + self._allowed(others), selection)

    def _allowed(self, sessions: list[Session]) -> list[Session]:
        if self._allow is None:
            return sessions
        unread = {each.key: each for each in sessions if each.state is None and each.progress.state_id}
        wanted = {key: [each.progress.state_id] for key, each in unread.items()}
        for log, record in self._log.backend.pick(wanted) if wanted else ():
            unread[log.key].state = record.state
        blank = State()
        states = (each.state if each.progress.state_id else blank for each in sessions)
        return [each for each, state in zip(sessions, states, strict=True) if state and self._allow(state)]
