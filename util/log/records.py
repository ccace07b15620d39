"""One line of a log: an envelope, with an id and a time, around a message or a new head."""

import json
import re
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import lru_cache
from time import time as clock
from typing import Any, Literal

from longtalk.util._base.json import to_json
from longtalk.util.errors import StorageError
from longtalk.util.log.state import Head

FORMAT = "longtalk"
VERSION = 1
REFERENCE = re.compile("[0-9a-f]{32}")  # names stored content

MarkerKind = Literal["checkpoint", "hide", "state"]


@dataclass(frozen=True, slots=True)
class MessageRecord:
    id: int
    time: str
    message: dict[str, Any]  # LangChain's own dict form
    stored: dict[str, Any] | None = None  # set if the content lies beside the log; see content.py
    estimate: int | None = None  # our uncorrected count of the request that this message answers

    @property
    def role(self) -> str:
        return str(self.message["type"])

    @property
    def name(self) -> str | None:
        name = self.message["data"].get("name")
        return name if isinstance(name, str) else None

    @property
    def text(self) -> str:
        """The text on the line itself. Of stored content that is only the two ends."""
        return text_of(self.message["data"]["content"])

    def to_json(self) -> dict[str, Any]:
        extras = {"stored": self.stored, "estimate": self.estimate}
        envelope = {"id": self.id, "time": self.time, "kind": "message", "message": self.message}
        return envelope | {name: value for name, value in extras.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Marker:
    """A change of the head. `kind` says what changed."""

    id: int
    time: str
    kind: MarkerKind
    head: Head
    since: int | None = None  # of an undo: the messages from this id up to the marker are hidden

    def to_json(self) -> dict[str, Any]:
        since = {} if self.since is None else {"since": self.since}
        return {"id": self.id, "time": self.time, "kind": self.kind, **since, "head": self.head.to_json()}


Record = MessageRecord | Marker


def now() -> str:
    """Local time with its offset, so that the date shown is the one the user lived."""
    return datetime.now(_local_zone(int(clock() // 60))).isoformat(timespec="milliseconds")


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


def encode(record: Record) -> bytes:
    return to_json(record.to_json())


def decode(line: bytes | str) -> Record:
    """Raises ValueError if the line is not a whole, well-formed record."""
    try:
        return from_json(json.loads(line if isinstance(line, str) else line.decode()))
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def from_json(fields: Any) -> Record:
    """Raises ValueError if `fields` is not a well-formed record."""
    try:
        record_id, time, kind = fields["id"], fields["time"], fields["kind"]
        if type(record_id) is int and 0 < record_id < 2**31 and datetime.fromisoformat(time):
            if kind == "message" and _is_message(fields):
                stored, estimate = fields.get("stored"), fields.get("estimate")
                return MessageRecord(record_id, time, fields["message"], stored, estimate)
            if kind in ("checkpoint", "hide", "state") and isinstance(fields.get("since", 0), int):
                return Marker(record_id, time, kind, Head.from_json(fields["head"]), fields.get("since"))
    except (KeyError, TypeError) as error:
        raise ValueError(f"a field is missing or wrong: {error}") from error
    raise ValueError("not a record")


def _is_message(fields: dict[str, Any]) -> bool:
    message, stored = fields["message"], fields.get("stored")
    return (
        isinstance(message["type"], str)
        and isinstance(message["data"]["content"], str | list)
        and isinstance(fields.get("estimate", 0), int)
        and (stored is None or (_is_reference(stored["ref"]) and isinstance(stored["chars"], int)))
    )


def _is_reference(ref: object) -> bool:
    # A reference becomes a file name, and logs can come from anywhere.
    return isinstance(ref, str) and bool(REFERENCE.fullmatch(ref))


def check_version(version: object, place: str) -> None:
    if version != VERSION:
        raise StorageError(
            f"{place} has format version {version!r}, and this longtalk reads version {VERSION}. "
            "Upgrade longtalk; nothing was changed."
        )
