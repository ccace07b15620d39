"""Which of a caller's messages a session lacks, when the caller keeps a transcript of its own."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from langchain_core.messages import BaseMessage

from longtalk.util.history.history import History
from longtalk.util.llm.reasoning import split_thinking
from longtalk.util.log.records import Record, text_of

# How far beyond the caller's own messages the log is searched for them.
_SLACK = 32

_Said = tuple[str, str]  # role and text


def new_messages(
    history: History, transcript: Sequence[BaseMessage], recorded: str | None
) -> list[BaseMessage]:
    """The end of `transcript` that is new. All up to the message with the id `recorded` is known not to be.

    System messages are left out, as they belong in the prompt.
    """
    history.refresh()
    ids = [message.id for message in transcript]
    done = ids.index(recorded) + 1 if recorded and recorded in ids else 0
    messages = [message for message in transcript[done:] if message.type != "system"]

    has_reply = any(message.type == "ai" for message in messages)
    # With no reply among them, only a run that failed can have stored any.
    depth = len(messages) + _SLACK if has_reply else 1
    places = {message.id: index for index, message in enumerate(messages) if message.id}
    newer: list[Record] = []
    for record in islice(_newest_first(history), depth):
        if (index := places.get(record.form["data"].get("id"))) is not None:
            # What follows may be stored too, under ids that the caller doesn't keep.
            stored = [_given(messages[index]), *(_said(each) for each in reversed(newer))]
            return _after(history, messages[index:], stored)
        newer.append(record)

    if not has_reply:
        failed = _unanswered(history, len(messages))
        is_resent = [message.content for message in messages[: len(failed)]] == failed
        return messages[len(failed) :] if is_resent else messages
    opening = next(message for message in transcript if message.type != "system")
    questions = sum(message.type == "human" for message in messages)
    if not questions or (messages[0].type != "human" and _given(messages[0]) != _given(opening)):
        return messages  # a run goes on
    return _after(history, messages, _last_turns(history, 2 * questions + _SLACK))


def _after(history: History, messages: list[BaseMessage], stored: list[_Said]) -> list[BaseMessage]:
    """The messages from the first that isn't among `stored`. A caller that resends them has new ids."""
    # The log may have more in between, such as tool steps and regenerated answers. The caller may not.
    remaining = iter(stored)
    for index, message in enumerate(messages):
        if _given(message) not in remaining:
            return messages[index:]
    # A question that is stored, but was answered or undone since, is being asked again.
    last = messages[-1]
    return [last] if last.type == "human" and _unanswered(history, 1) != [last.content] else []


def _unanswered(history: History, most: int) -> list[object]:
    """The content of the questions that the session ends on. The same words with another image are new."""
    questions = takewhile(lambda record: record.role == "human", islice(history.backwards(), most))
    return [record.message.content for record in reversed(list(questions))]


def _last_turns(history: History, turns: int) -> list[_Said]:
    said = []
    for record in _newest_first(history):
        said.append(_said(record))
        turns -= record.role == "human"
        if not turns:
            break
    return said[::-1]


def _newest_first(history: History) -> Iterator[Record]:
    """Hidden messages too, or what was undone or trimmed would come back."""
    return (record for record in history.log.backwards() if not record.state)


def _said(record: Record) -> _Said:
    return record.role, _words(record.whole_text)


def _given(message: BaseMessage) -> _Said:
    return message.type, _words(text_of(message.content))


def _words(text: str) -> str:
    """What a caller keeps of a message. It may drop the model's thoughts and the blank space."""
    return split_thinking(text)[1].strip()
