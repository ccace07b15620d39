"""A question that is stored already: one that was sent twice, or whose answer is to be replaced."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice

from langchain_core.messages import BaseMessage

from longtalk.util._base import sync
from longtalk.util.errors import UsageError
from longtalk.util.history.history import History
from longtalk.util.log.records import Record
from longtalk.util.turn.current import CurrentTurn, acting_for
from longtalk.util.window.options import Options

MOST_SEARCHED = 512  # messages; a client sends a question again within moments


def turn_to_replace(history: History) -> list[Record]:
    if history.backend is None:
        raise UsageError(
            "A list or a stock history can't hide its last answer. "
            "To regenerate, use a history from open_history or from a Store."
        )
    turn = history.last_turn()
    if not turn or turn[0].role != "human":
        raise UsageError(
            f"The session {history.session_id!r} has no question to answer again. Ask one first."
        )
    return turn


@asynccontextmanager
async def replacing_answer(history: History, options: Options, turn: list[Record]) -> AsyncIterator[History]:
    """A history that ends on the turn's question. The old answer stays unless the block succeeds."""
    await sync.call(history.hide_last_turn, True)
    try:
        await sync.call(history.append, [turn[0].message], [turn[0].time])
        with acting_for(CurrentTurn(history, options, turn[0].id)):
            yield history
    finally:
        await sync.call(history.restore_unless_answered, turn)


def earlier_try(history: History, question: BaseMessage) -> list[Record]:
    """The turn that began with this very message, by its id and its content. Empty if there is none."""
    history.refresh()
    turn: list[Record] = []
    for record in islice(history.backwards(), MOST_SEARCHED):
        turn.insert(0, record)
        if record.role == "human":
            if record.form["data"].get("id") == question.id and record.message.content == question.content:
                return turn
            turn = []
    return []
