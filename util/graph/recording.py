"""Writing a graph's state to its history."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage

from longtalk.util._base import sync
from longtalk.util.errors import StorageError
from longtalk.util.facts.facts import Facts
from longtalk.util.graph.edits import Edits
from longtalk.util.graph.following import Changes, Follower
from longtalk.util.graph.ledger import GONE, Ledger
from longtalk.util.history.history import History
from longtalk.util.log.records import Receipt
from longtalk.util.turn.adding import keep_system, write_after_failure
from longtalk.util.turn.state import turn_state
from longtalk.util.window.options import Options


def said(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Without system messages, which belong in the prompt."""
    return [message for message in messages if message.type != "system"]


async def record_state(
    history: History,
    options: Options,
    state: Mapping[str, Any],
    edits: Edits,
    hides: bool,
    has_checkpoints: bool,
) -> Ledger:
    """Hide what the state has dropped, and store what it has gained. Returns the ledger that says so."""

    reply_id, *receipt = state.get("longtalk_receipt") or [None]
    messages = said(state["messages"])
    # The reply to the last window waits in the state, to be stored as other middleware leave it.
    reply = next((each for each in reversed(messages) if each.type == "ai"), None) if receipt else None

    def write() -> Ledger:
        history.refresh()
        ledger = Ledger.of(state, history.log)
        changes = Follower(history, ledger, edits, hides, has_checkpoints).changes_for(messages)

        def receipt_of(message: BaseMessage) -> Receipt:
            if copy := changes.copies.get(message.id):
                return Receipt(None, copy.request, ledger.thread)
            is_reply = message is reply and reply_id in (None, message.id)
            return Receipt(*receipt if is_reply else ())._replace(thread=ledger.thread)

        if changes.hide:
            history.hide([(each, each + 1) for each in changes.hide], changes.trimmed)
        if any(message.type == "human" for message in changes.add):
            keep_system(history, options)
        for each, group in groupby(changes.add, receipt_of):
            history.append([_form(message, changes, edits) for message in group], receipt=each)
        records = ledger.read_on(history.log) if changes.add or changes.hide else []
        places = {record.message_id: record.id for record in records if record.thread == ledger.thread}
        for message in changes.add:
            ledger.note(message, places.get(message.id, GONE))
        _move_facts(history, ledger, changes)
        turn_state(history, options).must_reply = bool(messages) and messages[-1].type != "ai"
        return ledger

    try:
        return await sync.call(write)
    except StorageError as error:
        if reply is None:
            raise
        return await write_after_failure(write, [reply], error)


def _move_facts(history: History, ledger: Ledger, changes: Changes) -> None:
    """A message that was stored again, as after an edit before it, takes its facts along."""
    questions = (name for name, copy in changes.copies.items() if copy.role == "human")
    if places := {name: place for name in questions if (place := ledger.stored.get(name or "", [GONE])[0])}:
        Facts(history.log.backend).move(history, places)


def _form(message: BaseMessage, changes: Changes, edits: Edits) -> BaseMessage:
    copy = changes.copies.get(message.id)
    return copy.message.model_copy(update={"id": message.id}) if copy else edits.stored_form(message)
