"""Which of a caller's messages a session lacks, when the caller keeps a transcript of its own."""

from collections.abc import Iterator, Sequence
from itertools import islice

from langchain_core.messages import BaseMessage

from util.history.content import whole_text
from util.history.records import MessageRecord, text_of
from util.history.session import Session

# How far beyond the caller's own messages the log is searched for them.
_SLACK = 32

_Said = tuple[str, str]  # role and text


def unrecorded(
    session: Session, transcript: Sequence[BaseMessage], recorded: str | None
) -> list[BaseMessage]:
    """The end of `transcript` that is new. All up to the message with the id `recorded` is known not to be.

    System messages are left out, as they belong in the prompt.
    """
    session.catch_up()
    ids = [message.id for message in transcript]
    done = ids.index(recorded) + 1 if recorded and recorded in ids else 0
    messages = [message for message in transcript[done:] if message.type != "system"]

    # With no reply among them, only a run that failed can have stored any.
    has_reply = any(message.type == "ai" for message in messages)
    places = {message.id: index for index, message in enumerate(messages) if message.id}
    for record in islice(_newest_first(session), len(messages) + _SLACK if has_reply else 1):
        if (index := places.get(record.message["data"].get("id"))) is not None:
            return messages[index + 1 :]
    may_be_resent = has_reply and (not done or messages[0].type == "human")
    return messages[_repeated(session, messages) :] if may_be_resent else messages


def _repeated(session: Session, transcript: list[BaseMessage]) -> int:
    """How many of its first messages are stored. A caller that resends them all gives them new ids."""
    given = [(message.type, text_of(message.content).strip()) for message in transcript]
    questions = sum(role == "human" for role, _ in given)
    # The log may have more in between, such as tool steps and regenerated answers. The caller may not.
    stored = iter(_last_turns(session, 2 * questions + _SLACK))
    count = next((index for index, said in enumerate(given) if said not in stored), len(given))
    if count < len(given):
        return count
    # A question that is stored, but was answered or undone since, is being asked again.
    last = next(session.backwards(), None)
    return count if last and _said(session, last.record) == given[-1] else count - 1


def _last_turns(session: Session, turns: int) -> list[_Said]:
    said = []
    for record in _newest_first(session):
        said.append(_said(session, record))
        turns -= record.role == "human"
        if not turns:
            break
    return said[::-1]


def _newest_first(session: Session) -> Iterator[MessageRecord]:
    """Hidden messages too, or what was undone or trimmed would come back."""
    return (record for record in session.log.backwards() if isinstance(record, MessageRecord))


def _said(session: Session, record: MessageRecord) -> _Said:
    return record.role, whole_text(session.log, record).strip()
