"""What to do when the model fails: wait, shrink the window, send less, or give up."""

import random
from functools import partial

from longtalk.app.agent import Agent
from longtalk.util._base import sync
from longtalk.util._base.logging import logger
from longtalk.util.errors import (
    ContentRefusedError,
    ContextOverflowError,
    EmptyReplyError,
    InternalServerError,
    ModelError,
    RequestRefusedError,
    ToolsRefusedError,
    TransientModelError,
)
from longtalk.util.history.history import Session
from longtalk.util.memory import Window
from longtalk.util.window.recovery import Shrinker

MOST_WAITS = 3
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 60.0
FITS_EVERY_MODEL = 1500  # tokens


class Recovery:
    """The failures of one turn. `memory` and `may_recall` say how to build the next request."""

    def __init__(self, agent: Agent, session: Session) -> None:
        self.memory = agent.memory(session)
        self.may_recall = True
        self._agent = agent
        self._session = session
        self._waits = 0
        self._shrinker = Shrinker(agent.model, partial(agent.memory, session))
        self._isolated = False

    async def after(self, error: ModelError, window: Window) -> None:
        """Return if another request is worth a try; raise if not."""
        if self._may_be_too_large(error, window) and (
            smaller := await sync.call(self._shrinker.smaller_than, window)
        ):
            self.memory = smaller
        elif isinstance(error, TransientModelError) and (seconds := self._next_wait(error)) is not None:
            await self._wait(error, seconds)
        elif isinstance(error, ToolsRefusedError) and self._agent.model_with_tools:
            self._agent.give_up_tools()
            self.memory = self._agent.memory(self._session, window.budget)
        elif isinstance(error, RequestRefusedError) and window.recalled:
            logger.warning("The request was refused. Trying without the recalled messages.")
            self.may_recall = False
        elif await sync.call(self._suspects_earlier_messages, error):
            logger.warning(
                "It failed again, so the cause may lie earlier. Trying without the earlier messages."
            )
            self._isolated = True
            self.memory = self._agent.memory(self._session, strategy="trim", max_messages=1)
        else:
            await self.give_up(error)

    async def give_up(self, error: ModelError) -> None:
        if isinstance(error, ContentRefusedError):
            await sync.call(self._session.withhold_last_turn)
        raise error

    async def succeeded(self) -> None:
        """Only an answer proves a guess right, so only now does it outlast the turn."""
        self._waits = 0
        self._agent.guesses.keep(self._session, self._shrinker.guess)
        if self._isolated:
            await sync.call(self._agent.memory(self._session).restart_window)

    def _may_be_too_large(self, error: ModelError, window: Window) -> bool:
        if isinstance(error, EmptyReplyError):
            return self._waits > 0 and window.tokens > FITS_EVERY_MODEL
        return isinstance(error, ContextOverflowError)

    def _next_wait(self, error: TransientModelError) -> float | None:
        """In seconds; None if it is time to stop waiting."""
        seconds = error.retry_after
        if seconds is None:
            seconds = FIRST_WAIT_SECONDS * 2**self._waits * random.uniform(0.8, 1.2)
        return seconds if self._waits < MOST_WAITS and seconds <= LONGEST_WAIT_SECONDS else None

    async def _wait(self, error: ModelError, seconds: float) -> None:
        self._waits += 1
        cause = str(error).rpartition(". Try again")[0] or str(error).rstrip(".")
        logger.warning("%s. Waiting %.0f s for retry %d of %d.", cause, seconds, self._waits, MOST_WAITS)
        await sync.sleep(seconds)

    def _suspects_earlier_messages(self, error: ModelError) -> bool:
        """Whether the turn before failed too. One bad message would fail every request that holds it."""
        if self._isolated or not isinstance(error, RequestRefusedError | InternalServerError):
            return False
        before = self._session.last_turn(self._session.last_turn()[0].id)
        return bool(before) and before[-1].role != "ai"
