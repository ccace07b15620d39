"""Bringing back the old messages that bear on a question."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from longtalk.util.log.protocol import Log
from longtalk.util.log.state import State
from longtalk.util.recall.corpus import Corpus
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.recall.index import update_index
from longtalk.util.recall.index_file import IndexFile, with_index
from longtalk.util.recall.query import Query
from longtalk.util.recall.quoting import fit
from longtalk.util.recall.ranking import named_speakers, rank
from longtalk.util.recall.search import search_log
from longtalk.util.recall.vectors import VectorScorer

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings


class Recall:
    """Search in one session. It holds nothing open, and any thread may use it."""

    def __init__(
        self,
        log: Log,
        embeddings: "Embeddings | None" = None,
        across: bool = False,
        excluded: Collection[tuple[str, int]] = frozenset(),
        outdated: Collection[tuple[str, int]] = frozenset(),
        allow: Callable[[State], bool] | None = None,
    ) -> None:
        self._across, self._excluded, self._outdated, self._allow = across, excluded, outdated, allow
        self._log = log
        self._meaning = None if embeddings is None else VectorScorer(embeddings, log)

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
        """Excerpts of messages with ids below `before`, which `render` quotes in at most `tokens`.

        `previous` is the turn before, which is searched for too if the question is a short follow-up.
        """
        if tokens <= 0 or not self._log.stamp():
            return []
        asked = Query.of(question, previous)

        def find(index: IndexFile) -> list[Excerpt]:
            indexed = update_index(index, self._log)
            with index.transaction() as connection:
                corpus = Corpus(connection, indexed, before, asked.weights)
            if not corpus:
                return []
            speakers = named_speakers(corpus, asked)
            query = asked.without(speakers)
            meaning = self._meaning.scores(index, indexed.id, corpus, query.text) if self._meaning else None
            ranking = rank(corpus, query, speakers, meaning, tokens)
            return fit(self._log, ranking, query.weights, tokens, count) if ranking else []

        return with_index(self._log.backend, find)

    def reindex(self) -> None:
        """Bring the index up to date now."""
        with_index(self._log.backend, lambda index: update_index(index, self._log))

    def search(self, query: str, limit: int) -> list[Excerpt]:
        """The messages with all of the query's words, newest first, and then those with some."""
        return search_log(self._log, query, limit)
