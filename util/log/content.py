"""Large content lies beside the log, so that reading the tail stays cheap.

The record keeps the two ends of the text, which is all that a window shows of it.
"""

import hashlib
import json
from typing import Any

from longtalk.util._base.json import to_json
from longtalk.util.log.protocol import Log
from longtalk.util.log.records import Receipt, Record, text_of

INLINE_BYTES = 64 * 1024
END_BYTES = 12 * 1024
GAP = "\n…\n"

_ATTACHED = ("name", "additional_kwargs", "tool_calls", "invalid_tool_calls", "artifact")


def is_simple(fields: dict[str, Any]) -> bool:
    """A short text with nothing attached: the usual message, which is worth a shorter path."""
    content = fields["content"]
    # No character takes more than six bytes of JSON.
    return type(content) is str and len(content) < INLINE_BYTES // 8 and not any(map(fields.get, _ATTACHED))


def make_record(log: Log, record_id: int, time: str, message: dict[str, Any], receipt: Receipt) -> Record:
    """The record for a message in dict form. Its content is stored first, if it is large."""
    record = Record(record_id, time, "message", message, None, *receipt, source=log)
    if is_simple(message["data"]):
        return record
    line = to_json(message)
    # Decoded again, so that the record is exactly what a later reader will find.
    record.form = json.loads(line.decode())
    if len(line) <= INLINE_BYTES:
        return record

    data = record.form["data"]
    large = {name: data[name] for name in ("content", "artifact") if data.get(name) is not None}
    body = to_json(large)
    if len(body) <= INLINE_BYTES:
        return record
    ref = hashlib.sha256(body).hexdigest()[:32]
    log.put_content(ref, body)

    text = text_of(data["content"])
    record.stored = stored = {"ref": ref, "chars": len(text)}
    ends = _ends(text)
    blocks = [] if isinstance(data["content"], str) else data["content"]
    if all(isinstance(block, dict) and block.get("type") == "text" for block in blocks):
        stored["head"] = len(text) if ends is text else _chars_within(text[:END_BYTES])
    data.update(dict.fromkeys(large), content=ends)
    return record


def kept_ends(record: Record) -> tuple[str, str] | None:
    """The head and tail of a plain text whose middle lies beside the log."""
    length = record.stored and record.stored.get("head")
    if not isinstance(length, int):
        return None
    return record.text[:length], record.text[length + len(GAP) :]


def _ends(text: str) -> str:
    if len(to_json(text[: 2 * END_BYTES])) <= 2 * END_BYTES:
        return text
    head = _chars_within(text[:END_BYTES])
    tail = _chars_within(text[-END_BYTES:][::-1])
    return text[:head] + GAP + text[max(head, len(text) - tail) :]


def _chars_within(text: str) -> int:
    return len(text.encode(errors="replace")[:END_BYTES].decode(errors="ignore"))
