"""Shortening a history itself. The chain never needs this: it shortens only the window."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, trim_messages

from longtalk.util.errors import UsageError
from longtalk.util.history.classes import LoggedHistory
from longtalk.util.history.entry import Entry
from longtalk.util.history.history import Session
from longtalk.util.history.mirror import AnyHistory, messages_of, session_of
from longtalk.util.log.turn_lock import between_turns


def trim_history(history: AnyHistory, max_messages: int = 20) -> None:
    """Keep the last `max_messages` of a history or a plain list, in place.

    A leading system message stays, and counts. The cut falls before a question, so no tool call loses its
    result, and the current turn stays whatever its length. Our histories hide the rest; others lose it.
    """
    if not isinstance(max_messages, int) or max_messages < 1:
        raise UsageError(f"max_messages is {max_messages!r}. Give a whole number, 1 or more.")
    if isinstance(history, LoggedHistory):
        session = session_of(history)
        if session.head().view.total > max_messages:
            with between_turns(session.log):
                _hide_start(session, max_messages)
        return
    messages = messages_of(history)
    lead = int(bool(messages) and messages[0].type == "system")
    end = lead + _surplus(messages[lead:], max_messages - lead)
    if end == lead:
        return
    if isinstance(history, list):
        del history[lead:end]
    elif history.messages is history.messages:
        del history.messages[lead:end]
    else:
        history.clear()
        history.add_messages(messages[:lead] + messages[end:])


def _hide_start(session: Session, max_messages: int) -> None:
    view = session.head().view
    entries: list[Entry] = []
    asked = False
    for entry in session.backwards():
        if entry.id == view.lead or (asked and len(entries) > max_messages):
            break
        entries.append(entry)
        asked = asked or entry.role == "human"
    entries.reverse()
    lead = int(view.lead is not None)
    surplus = _surplus([entry.inline for entry in entries], max_messages - lead)
    if len(entries) - surplus + lead < view.total:
        session.hide_before(entries[surplus].id if surplus < len(entries) else entries[-1].id + 1)


def _surplus(messages: Sequence[BaseMessage], room: int) -> int:
    """How many of the first messages must go."""
    if len(messages) <= room:
        return 0
    questions = [index for index, message in enumerate(messages) if message.type == "human"]
    start_on = "human" if questions else "ai"
    kept = trim_messages(messages, max_tokens=room, token_counter=len, strategy="last", start_on=start_on)
    return min([len(messages) - len(kept), *questions[-1:]])
