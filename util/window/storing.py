"""Storing what can't be had again: an answer that was paid for, or the result of a tool that has run."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from longtalk.util._base import sync
from longtalk.util._base.logging import notify
from longtalk.util.errors import SessionBusyError, StorageError
from longtalk.util.history.history import History
from longtalk.util.log.records import Receipt, text_of

WAITS = (0.25, 0.5, 1.0, 2.0, 2.0)  # seconds; together they stay within a SQL turn's lease


async def store_after_failure(
    history: History, messages: Sequence[BaseMessage], receipt: Receipt, error: StorageError
) -> None:
    """Try a failed append again, as after a short outage. If that fails too, the error carries the answer."""
    for number, seconds in enumerate(() if isinstance(error, SessionBusyError) else WAITS):
        if not number:
            notify("retry", f"{error} Trying again.")
        await sync.sleep(seconds)
        try:
            await sync.call(_append_once, history, messages, receipt)
            return
        except SessionBusyError as busy:
            error = busy
            break
        except StorageError as again:
            error = again
    error.reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    raise error


def _append_once(history: History, messages: Sequence[BaseMessage], receipt: Receipt) -> None:
    """The connection may have broken after the commit."""
    last, stored = messages[-1], next(history.backwards(), None)
    if not (
        stored and (stored.form["data"].get("id"), stored.whole_text) == (last.id, text_of(last.content))
    ):
        history.append(messages, receipt=receipt)
