"""The turn under way in this thread or task, by which the memory's tools know whom they act for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from longtalk.util.history.history import History
from longtalk.util.log.turn_lock import TurnLock
from longtalk.util.window.options import Options


@dataclass
class CurrentTurn:
    history: History
    options: Options
    question: int | None = None  # the id of the message that the user typed in this turn


_current: ContextVar[CurrentTurn | None] = ContextVar("turn", default=None)


def current_turn() -> CurrentTurn | None:
    return _current.get()


def note_question(history: History, record_id: int) -> None:
    """Let the turn's tools quote this message."""
    if (turn := _current.get()) and turn.history is history:
        turn.question = record_id


@contextmanager
def acting_for(turn: CurrentTurn) -> Iterator[None]:
    outer = _current.get()
    _current.set(turn)
    try:
        yield
    finally:
        _current.set(outer)  # not by token, since a stream may be closed from another context


class HeldTurn(TurnLock):
    """The turn lock, which also makes its session the current one."""

    def __init__(self, history: History, options: Options) -> None:
        super().__init__(history.log, options.lock_timeout)
        self._turn = history, options
        self._outer: list[CurrentTurn | None] = []

    async def __aenter__(self) -> None:
        await super().__aenter__()
        self._outer.append(_current.get())
        _current.set(CurrentTurn(*self._turn))

    async def __aexit__(self, *_: object) -> None:
        if self._outer:
            _current.set(self._outer.pop())
        await super().__aexit__()
