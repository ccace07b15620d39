"""A conversation from another program, and what the readers of all formats share."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from langchain_core.messages import BaseMessage

from longtalk.util._base.json import to_json
from longtalk.util._base.logging import logger
from longtalk.util.formats.memories import Memories
from longtalk.util.history.history import History
from longtalk.util.history.messages import MALFORMED
from longtalk.util.log.protocol import Log

Skipped = Counter[str]

EMPTY = "empty conversation"
EMPTY_MESSAGE = "empty message"
MALFORMED_MESSAGE = "malformed message"
REASONING = "model's reasoning"
NOT_DIALOGUE = "content that is not dialogue"
ATTACHMENT = "image or file (a note stands in its place)"

LONGEST_TITLE = 200
MOST_PLACES_NAMED = 10


@dataclass
class Reading:
    """What the user said about a source, and what its readers gather beside the conversations."""

    speakers: Mapping[str, str] = field(default_factory=dict)  # roles, by the speaker's plain name
    day_first: bool | None = None
    skipped: Skipped = field(default_factory=Counter)
    memories: Memories = field(default_factory=Memories)
    pins: list[str] = field(default_factory=list)  # those of a backup that belong to no session
    problems: list[str] = field(default_factory=list)  # each makes the import fail, once the rest is in
    strangers: list[str] = field(default_factory=list)  # speakers whose role is not known
    example: list[str] = field(default_factory=list)  # the fields of an entry that was not understood


@dataclass
class Conversation:
    session_id: str  # the id that it would like
    origin: str  # what tells it from others of that id, and stays the same as it grows
    title: str | None = None
    # Readers give times as the file spells them, and a `Calendar` turns those into ISO text.
    time: Any = None  # for messages before the first that has a time
    messages: list[BaseMessage] = field(default_factory=list)
    times: list[Any] = field(default_factory=list)
    former: tuple[str, str] | None = None  # the id and origin that release 1 gave it, if they differ

    def __len__(self) -> int:
        return len(self.messages)

    def add(self, message: BaseMessage, time: Any = None) -> None:
        self.messages.append(message)
        self.times.append(time)

    def place(self) -> str:
        """Where reading has got to, in words that find the spot in the source."""
        last = f"after {self.messages[-1].text[:40]!r}" if self.messages else "at its start"
        return f"{(self.title or self.session_id)[:LONGEST_TITLE]!r}, {last}"

    def digest(self) -> str:
        return short_hash([_what_was_said(message.type, vars(message)) for message in self.messages], 32)

    def count_in(self, log: Log) -> int | None:
        """How many of the messages the log begins with; None if it tells another story.

        Hidden and erased messages count too, so nothing that the user does in a chat changes the answer.
        """
        count = 0
        for index, record in enumerate(log.forwards()):
            if not index and not (record.state and record.state.origin == self.origin):
                return None
            if not record.state:
                said = _what_was_said(self.messages[count].type, vars(self.messages[count]))
                stored = _what_was_said(record.role, record.whole_form["data"])
                # Storing changes a few values, such as NaN.
                is_erased = record.erased or record.redacted  # the source must not bring that back
                if not is_erased and stored != said and stored != json.loads(to_json(said)):
                    return None
                count += 1
                if count == len(self):
                    break
        return count

    def write(self, log: Log, start: int) -> None:
        """Append the messages from `start` on."""
        history = History(log)
        _, *times = accumulate(self.times, lambda last, time: time or last, initial=self.time or "")
        if next(log.backwards(), None) is None:
            title = " ".join((self.title or "").split())[:LONGEST_TITLE] or None
            history.amend("state", lambda state: replace(state, title=title, origin=self.origin), times[0])
        history.append(self.messages[start:], times[start:])


def _what_was_said(role: str, data: Mapping[str, Any]) -> list[Any]:
    """What was said, without the metadata that changes from one export to the next."""
    return [role, data["content"], [[call["name"], call["args"]] for call in data.get("tool_calls") or ()]]


def exported(program: str, key: Any, title: Any, time: Any) -> Conversation:
    """A conversation from a chat service. Its own id is too long to type, so a short one stands for it."""
    origin = f"{program}:{key or short_hash([title, time], 32)}"
    return Conversation(f"{program}-{short_hash(origin, 6)}", origin, as_text(title), time)


def short_hash(value: Any, length: int) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:length]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def role_name(value: Any) -> str:
    return as_text(value).strip().lower()


@contextmanager
def skipping(skipped: Skipped, place: Callable[[], str], reason: str = MALFORMED_MESSAGE) -> Iterator[None]:
    """One entry of the wrong shape is counted, and costs the user none of the others."""
    try:
        yield
    except (*MALFORMED, IndexError):
        skipped[reason] += 1
        if skipped[reason] <= MOST_PLACES_NAMED:
            logger.warning("%s: skipped a %s.", place(), reason)
