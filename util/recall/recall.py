"""Bringing back the old messages that bear on a question."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from longtalk.util.log.names import session_key
from longtalk.util.log.protocol import Log
from longtalk.util.log.state import State
from longtalk.util.recall.corpus import NO_END, Corpus, Floats, MessageId, Selection
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.recall.gate import allowed_tokens, chance_of_need
from longtalk.util.recall.loaded import Asking, Session, current_index
from longtalk.util.recall.matching import Matching, Middles
from longtalk.util.recall.query import Query
from longtalk.util.recall.quoting import fit
from longtalk.util.recall.ranking import Ranking
from longtalk.util.recall.search import search
from longtalk.util.recall.searchable import searchable_text
from longtalk.util.recall.vectors import Meaning
from longtalk.util.recall.wording import is_small_talk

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
        self._embeddings = embeddings

    def excerpts(
        self,
        question: str,
        *,
        previous: str,
        before: int,
        tokens: int,
        count: Callable[[str], int],
        most: int = 0,
        middles: Middles | None = None,
    ) -> list[Excerpt]:
        """Excerpts for a question, best first: as many as it is likely to need.

        Args:
            question: The user's message.
            previous: The turn before, which is searched for too if the question is a short follow-up.
            before: Of the turn's own session, only the messages with ids below this count, and the `middles`.
            tokens: The most that `render` may make of them, by `count`.
            count: Counts the tokens of a text.
            most: A higher limit, for a question that surely needs memory.
            middles: What the window leaves out of the messages that it holds clipped.
        """
        if tokens <= 0 or is_small_talk(question):
            return []
        if (matching := self.matching(question, previous, before, middles)) is None:
            return []
        room = allowed_tokens(chance_of_need(matching), tokens, max(most, tokens))
        return fit(Ranking(matching, room), room, count) if room else []

    def matching(
        self, question: str, previous: str = "", before: int = NO_END, middles: Middles | None = None
    ) -> Matching | None:
        """How the messages match a question; None if there are none. The arguments are as for `excerpts`."""
        if not (corpus := self._corpus(replace(self._selection, before=before, also=middles or ()))):
            return None

        def nearness(text: str) -> Floats | None:
            return None if self._embeddings is None else Meaning(self._embeddings, corpus, text).scores()

        return Matching(corpus, Query.of(question, previous), nearness, middles or {})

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
        if corpus and self._embeddings is not None:
            Meaning(self._embeddings, corpus).embed_all()

    def _corpus(self, selection: Selection, afresh: bool = False) -> Corpus:
        log = self._log
        asking = Asking(log, max([selection.before, *(each + 1 for each in selection.also)]))
        with current_index(log.backend, None if self.across else log, afresh, asking) as loaded:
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
