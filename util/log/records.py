"""One line of a log: an id and a time, around a message or the session's new state."""

import json
import re
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import cached_property, lru_cache
from importlib import import_module
from time import time as clock
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from longtalk.util._base.json import to_json
from longtalk.util._base.logging import logger
from longtalk.util.errors import StorageError
from longtalk.util.log.state import Span, State, read_spans

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

FORMAT = "longtalk"
VERSION = 1
REFERENCE = re.compile("[0-9a-f]{32}")  # names stored content
ERASED = "[erased]"

StateKind = Literal["checkpoint", "hide", "state"]

_RARE_FIELDS: dict[str, type] = {
    "stored": dict,
    "estimate": int,
    "request": str,
    "thread": str,
    "metadata": dict,
    "erased": bool,
    "redacted": bool,
}
_read_json = json.JSONDecoder().raw_decode  # quicker than `json.loads` on a usual line


class Receipt(NamedTuple):
    """What is stored with a reply about the request that it answers. `Record` describes the fields."""

    estimate: int | None = None
    request: str | None = None
    thread: str | None = None


NO_RECEIPT = Receipt()


class ContentSource(Protocol):
    """The part of a log that keeps large content beside the records."""

    @property
    def place(self) -> str:
        """Where the log is, fit to show in a message."""

    def get_content(self, ref: str) -> bytes | None: ...


@dataclass
class Record:
    """A message, or, if it has a `state`, a change of the session's state. `kind` says what changed."""

    id: int
    time: str
    kind: Literal["message"] | StateKind = "message"
    form: dict[str, Any] = field(default_factory=dict)  # the message, in LangChain's dict form
    stored: dict[str, Any] | None = None  # set if the content lies beside the log; see content.py
    estimate: int | None = None  # our uncorrected count of the request that this message answers
    request: str | None = None  # hashes of that request's server and of its content; see window/signatures.py
    thread: str | None = None  # names the state of the graph that stored the message; see graph/following.py
    state: State | None = None
    since: int | None = None  # of an undo: the messages from this id up to this record are hidden
    spans: tuple[Span, ...] = ()  # of `History.hide`: the messages that it hides
    metadata: dict[str, Any] | None = None  # what `History.annotate` noted; it is never sent
    erased: bool = False  # only the role and the message's id are left, and nothing shows it
    redacted: bool = False  # some of its text was replaced by ERASED
    source: ContentSource | None = field(default=None, compare=False, repr=False)
    # For what a window derives from the record, which then lasts as long as the cached tail.
    cache: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def role(self) -> str:
        """LangChain's type of the message; empty if the record holds none."""
        return str(self.form.get("type", ""))

    @property
    def name(self) -> str | None:
        name = self.form["data"].get("name")
        return name if isinstance(name, str) else None

    @property
    def message_id(self) -> str | None:
        """LangChain's id of the message, if it has one."""
        message_id = self.form["data"].get("id") if self.form else None
        return message_id if isinstance(message_id, str) else None

    @property
    def calls(self) -> list[dict[str, Any]]:
        """The message's tool calls, the invalid ones too."""
        data = self.form["data"]
        calls = [*(data.get("tool_calls") or ()), *(data.get("invalid_tool_calls") or ())]
        return [call for call in calls if isinstance(call, dict)]

    @property
    def hides(self) -> tuple[Span, ...]:
        """All that this record hides, apart from what its floor does."""
        return (*self.spans, (self.since, self.id)) if self.since else self.spans

    @property
    def text(self) -> str:
        """The text on the line itself. Of stored content that is only the two ends."""
        return text_of(self.form["data"]["content"])

    @property
    def chars(self) -> int:
        return self.stored["chars"] if self.stored else len(self.text)

    @property
    def whole_text(self) -> str:
        return text_of(self.whole_form["data"]["content"])

    @property
    def whole_form(self) -> dict[str, Any]:
        """`form`, with the stored content put back."""
        if self.stored is None or self.source is None:
            return self.form
        try:
            large = json.loads(self.source.get_content(self.stored["ref"]) or b"")
            return {**self.form, "data": self.form["data"] | large}
        except (ValueError, TypeError):
            logger.warning(
                "The stored content of message %d in %s is missing or damaged; only its two ends remain.",
                self.id,
                self.source.place,
            )
            return self.form

    @property
    def message(self) -> "BaseMessage":
        """The whole message. Large content is read each time, so that a cached record stays small."""
        return self._build(self.whole_form) if self.stored else self.inline

    @cached_property
    def inline(self) -> "BaseMessage":
        """The message as its line in the log has it."""
        return self._build(self.form)

    def was(self, text: str) -> bool:
        """Whether `text` is this message's, or could have been before some of it was erased.

        Only what is left is compared, since even a hash of the original would help to guess it.
        """
        own = self.whole_text
        if not self.redacted or ERASED not in own:
            return text == own and not self.erased
        first, *middle, last = own.split(ERASED)
        position = len(first)
        for piece in middle:
            found = text.find(piece, position + 1)
            if found < 0:
                return False
            position = found + len(piece)
        return text.startswith(first) and text.endswith(last) and position < len(text) - len(last)

    def to_json(self) -> dict[str, Any]:
        fields = {"id": self.id, "time": self.time, "kind": self.kind}
        if self.state:
            rest = {"since": self.since, "spans": self.spans, "head": self.state.to_json()}
            return fields | {name: value for name, value in rest.items() if value}
        values = vars(self)
        return {
            **fields,
            "message": self.form,
            **{name: values[name] for name in _RARE_FIELDS if values[name]},
        }

    def _build(self, form: dict[str, Any]) -> "BaseMessage":
        messages = _langchain_messages()
        try:
            message: BaseMessage = messages.messages_from_dict([form])[0]
        except (ValueError, KeyError, TypeError, AttributeError):
            place = self.source.place if self.source else "the log"
            logger.warning("Message %d in %s is malformed; only its text is used.", self.id, place)
            kind = messages.AIMessage if self.role == "ai" else messages.HumanMessage
            message = kind(text_of(form["data"]["content"]))
        return message


@lru_cache(maxsize=1)
def _langchain_messages() -> ModuleType:
    """Imported on first use, so that listing and searching sessions don't wait for LangChain."""
    return import_module("langchain_core.messages")


def now() -> str:
    """Local time with its offset, so that the date shown is the one the user lived."""
    return datetime.now(local_zone()).isoformat(timespec="milliseconds")


def local_zone() -> tzinfo | None:
    return _local_zone(int(clock() // 60))


@lru_cache(maxsize=1)
def _local_zone(minute: int) -> tzinfo | None:
    """Looked up once a minute, which is often enough to follow summer time."""
    return datetime.now().astimezone().tzinfo


def text_of(content: str | list[Any]) -> str:
    if isinstance(content, str):
        return content
    texts = (
        block.get("text")
        if isinstance(block, dict) and block.get("type") in ("text", "text-plain")
        else block
        for block in content
    )
    return "\n".join(text for text in texts if isinstance(text, str) and text)


def typed_of(content: str | list[Any], additional_kwargs: Any) -> str:
    """What the user typed. `additional_kwargs["typed"]`, a start and an end, sets it off from attachments."""
    if not isinstance(content, str):  # a "text-plain" block is an attached document
        content = [each for each in content if not isinstance(each, dict) or each.get("type") == "text"]
    match additional_kwargs:
        case {"typed": [int(start), int(end)]}:
            return text_of(content)[start:end]
        case {"typed": marked} if marked is not None:
            return ""
    return text_of(content)


def encode(record: Record) -> bytes:
    return to_json(record.to_json())


def decode(line: bytes | str, source: ContentSource | None = None) -> Record:
    """Raises ValueError if the line is not a whole, well-formed record."""
    try:
        text = (line if isinstance(line, str) else line.decode()).strip()
        fields, end = _read_json(text)
        if end < len(text):
            raise ValueError("more follows the record")
        return from_json(fields, source)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def from_json(fields: Any, source: ContentSource | None = None) -> Record:
    """Raises ValueError if `fields` is not a well-formed record."""
    try:
        record_id, time, kind = fields["id"], fields["time"], fields["kind"]
        if type(record_id) is int and 0 < record_id < 2**31 and datetime.fromisoformat(time):
            if kind == "message" and _is_message(fields["message"]):
                record = Record(record_id, time, kind, fields["message"], source=source)
                if len(fields) > 4:  # most lines have no more, and reading is worth the shorter path
                    _read_rare_fields(fields, record)
                return record
            if kind in ("checkpoint", "hide", "state") and isinstance(fields.get("since", 0), int):
                state = State.from_json(fields["head"])
                spans = read_spans(fields["spans"]) if "spans" in fields else ()
                return Record(record_id, time, kind, state=state, since=fields.get("since"), spans=spans)
    except (KeyError, TypeError) as error:
        raise ValueError(f"a field is missing or wrong: {error}") from error
    raise ValueError("not a record")


def _is_message(form: dict[str, Any]) -> bool:
    return isinstance(form["type"], str) and isinstance(form["data"]["content"], (str, list))


def _read_rare_fields(fields: dict[str, Any], record: Record) -> None:
    for name in fields.keys() & _RARE_FIELDS:
        if (value := fields[name]) is not None and not isinstance(value, _RARE_FIELDS[name]):
            raise TypeError(name)
        setattr(record, name, value)
    stored = record.stored
    if stored is not None and not (_is_reference(stored["ref"]) and isinstance(stored["chars"], int)):
        raise TypeError("stored")


def _is_reference(ref: object) -> bool:
    # A reference becomes a file name, and logs can come from anywhere.
    return isinstance(ref, str) and bool(REFERENCE.fullmatch(ref))


def check_version(version: object, place: str, newest: int = VERSION) -> None:
    if version not in range(1, newest + 1):
        raise StorageError(
            f"{place} has format version {version!r}, and this longtalk reads up to version {newest}. "
            "Upgrade longtalk; nothing was changed."
        )
