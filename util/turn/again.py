"""A question that is stored already: one that was sent twice, or whose answer is to be replaced."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice

from langchain_core.messages import BaseMessage

from longtalk.util._base import sync
from longtalk.util.errors import StorageError, UsageError
from longtalk.util.history.base import is_answered
from longtalk.util.history.history import History
from longtalk.util.log.records import Record
from longtalk.util.turn.adding import write_after_failure
from longtalk.util.turn.current import CurrentTurn, acting_for
from longtalk.util.turn.state import turn_state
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
async def answering_again(
    history: History, options: Options, turn: list[Record], replaced: list[Record], is_typed: bool
) -> AsyncIterator[History]:
    """The history without `replaced`, the end of its last turn. A whole answer stays if the block fails."""
    draft = await sync.call(history.replacing_from, replaced[0].id) if replaced else None
    turn_state(draft or history, options).must_reply = True
    # A stored question may have been imported, and then it must not write facts.
    is_typed = is_typed or turn[0].id in (await sync.call(history.state)).remembered
    try:
        with acting_for(CurrentTurn(draft or history, options, turn[0].id if is_typed else None)):
            yield draft or history
    except BaseException:
        if draft:
            is_further = not is_answered(turn) and len(draft.last_turn()) > len(turn) - len(replaced)
            await sync.call(draft.commit if is_further else draft.discard)
        raise
    if draft:
        try:
            await sync.call(draft.commit)
        except StorageError as error:
            await write_after_failure(draft.commit, [record.message for record in draft.last_turn()], error)


def earlier_try(history: History, question: BaseMessage) -> list[Record]:
    """The turn that began with this message, by its id and content, if it is answered or the last."""
    history.refresh()
    turn: list[Record] = []
    is_last = True
    for record in islice(history.backwards(), MOST_SEARCHED):
        turn.insert(0, record)
        if record.role == "human":
            if record.message_id == question.id and record.message.content == question.content:
                return turn if is_last or is_answered(turn) else []
            turn, is_last = [], False
    return []
