"""A request that fitted by our count, and was too large all the same: the next budget to try."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from longtalk.util._base.logging import logger
from longtalk.util.errors import BudgetError
from longtalk.util.history.history import Session
from longtalk.util.llm.limits import request_limit
from longtalk.util.memory import Memory, Window

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

MOST_SHRINKS = 6
SHRINK_TO = 0.7
GUESS_SECONDS = 3600


class Guesses:
    """Budgets found by trial. Each is for one session and a while: the cause may have been an image in it."""

    def __init__(self) -> None:
        self._budgets: dict[str, tuple[int, float]] = {}  # session: budget, and when it lapses

    def capped(self, session: Session, budget: int, most: int | None) -> int:
        """`budget`, or less if `most` or the session's guess says so."""
        budget = min(budget, most or budget)
        guess, lapses = self._budgets.get(session.log.place, (0, 0))
        return min(budget, guess) if lapses > time.monotonic() else budget

    def keep(self, session: Session, budget: int | None) -> None:
        if budget:
            now = time.monotonic()
            current = {place: guess for place, guess in self._budgets.items() if guess[1] > now}
            self._budgets = current | {session.log.place: (budget, now + GUESS_SECONDS)}


class Shrinker:
    """Ever smaller tries. `memory_within` gives the session's Memory under a budget."""

    def __init__(self, model: "BaseChatModel", memory_within: Callable[[int], Memory]) -> None:
        self.guess: int | None = None
        self._model = model
        self._memory_within = memory_within
        self._shrinks = 0

    def smaller_than(self, window: Window) -> Memory | None:
        """The memory to build the next request from; None if it is time to give up."""
        self._shrinks += 1
        if self._shrinks > MOST_SHRINKS:
            return None
        budget = request_limit(self._model)
        if budget is None or budget >= window.tokens:
            # No limit was named, or our count is too low by an unknown amount.
            budget = self.guess = max(int(window.tokens * SHRINK_TO), 1)
        memory = self._memory_within(budget)
        try:
            memory.preview(recall=False)
        except BudgetError:
            return None
        logger.info("The request was too large; trying again within %d tokens", budget)
        return memory
