"""Adding a turn's messages to its history."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage

from longtalk.util._base import sync
from longtalk.util._base.logging import notify
from longtalk.util.errors import SessionBusyError, StorageError, UsageError
from longtalk.util.facts.facts import Facts
from longtalk.util.facts.sentences import asked_to_remember, typed_text
from longtalk.util.facts.standing import Fact, gist
from longtalk.util.history.history import History
from longtalk.util.log.records import NO_RECEIPT, Receipt, text_of
from longtalk.util.turn.current import note_question
from longtalk.util.turn.preparing import builder_for
from longtalk.util.turn.state import turn_state
from longtalk.util.window.options import Options

Result = TypeVar("Result")

WAITS = (0.25, 0.5, 1.0, 2.0, 2.0)  # seconds; together they stay within a SQL turn's lease


async def add_messages(history: History, options: Options, messages: Sequence[BaseMessage]) -> None:
    """Store them. What can't be had again, an answer or a tool's result, outlasts a short outage."""
    if messages and (failed := await sync.call(_try_to_add, history, options, messages)):
        await write_after_failure(partial(_append_once, history, messages, failed[0]), messages, failed[1])


def hear_question(history: History, options: Options, question: BaseMessage, record_id: int) -> None:
    """Take a stored message as what the user typed in this turn. Only such a one can write facts."""
    note_question(history, record_id)
    if options.scope == "user" and (sentence := asked_to_remember(typed_text(question))):
        with suppress(UsageError):  # the notice has said why, and the question is still answered
            save_fact(history, record_id, sentence, None)


def save_fact(history: History, record_id: int, sentence: str, replaces: int | None) -> Fact:
    """Save what a message said as a fact, and give notice of it, or of why not."""
    facts = Facts(history.log.backend)
    before = facts.list()
    # The mark comes first: alone it does no harm, while a fact without it would not stand.
    history.mark_remembered(record_id)
    try:
        fact = facts.save(sentence, (history.session_id, record_id), replaces)
    except UsageError as error:
        notify("remembered", f"Not remembered. {error}")
        raise
    old = next(
        (f" (in place of: {each.text})" for each in before if each.id == replaces and each != fact), ""
    )
    if old or gist(fact.text) not in {gist(each.text) for each in before}:
        notify("remembered", f"Remembered: {fact.text}{old}", logging.INFO)
    return fact


def _try_to_add(
    history: History, options: Options, messages: Sequence[BaseMessage]
) -> tuple[Receipt, StorageError] | None:
    """Returns what another try needs, if the store failed on something that can't be had again."""
    turn, is_question = turn_state(history, options), any(message.type == "human" for message in messages)
    if is_question:
        history.refresh()
        keep_system(history, options)
    receipt = turn.answered(history, messages[0]) if isinstance(messages[0], AIMessage) else NO_RECEIPT
    turn.must_reply = not isinstance(messages[-1], AIMessage)
    try:
        history.append(messages, receipt=receipt)
    except StorageError as error:
        if is_question:
            raise
        return receipt, error
    return None


def keep_system(history: History, options: Options) -> None:
    system = options.system
    if isinstance(system, str) and (system or None) != history.state().system:
        builder_for(history, options)  # a prompt that can't fit must not be stored
        history.set_state(system=system or None)


async def write_after_failure(
    write: Callable[[], Result], messages: Sequence[BaseMessage], error: StorageError
) -> Result:
    """Try a failed write again, as after a short outage. If that fails too, the error carries the answer."""
    for number, seconds in enumerate(() if isinstance(error, SessionBusyError) else WAITS):
        if not number:
            notify("retry", f"{error} Trying again.")
        await sync.sleep(seconds)
        try:
            return await sync.call(write)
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
