"""The calls and results of the memory's tools. They repeat other messages, and follow those into erasure."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

from longtalk.util.log.records import ERASED, Record
from longtalk.util.log.redacting import Change

QUOTING_TOOLS = ("search_history", "read_output", "remember")
QUOTE_CHARS = 24

# In a result, each message of another session has a label that begins with this and that session's key.
LABEL_START = "[session="
_LABEL = re.compile(rf"{re.escape(LABEL_START)}(\S+) id=\d+ ")


def may_quote(record: Record) -> bool:
    if record.state or record.erased:
        return False
    names = [record.name] if record.role == "tool" else [call.get("name") for call in record.calls]
    return any(name in QUOTING_TOOLS for name in names)


def erasing_quotes_from(keys: Collection[str]) -> Change:
    """Erases any text that quotes one of these sessions. The label counts too, since it shows the title."""
    return lambda value: ERASED if any(key in keys for key in _LABEL.findall(value)) else value


def erasing_quotes_of(texts: list[str]) -> Change:
    """Erases any text that shares a stretch with one of `texts`, or is a part of one."""
    texts = [" ".join(text.split()) for text in texts if text.strip()]
    short = [text for text in texts if len(text) < QUOTE_CHARS]
    pieces = {piece for text in texts for piece in islice(_stretches(text), 0, None, QUOTE_CHARS // 3)}

    def change(value: str) -> str:
        plain = " ".join(value.split())
        is_part = len(plain) >= QUOTE_CHARS // 3 and any(plain in text for text in texts)
        holds_one = any(text in plain and text not in ERASED for text in short)
        return ERASED if is_part or holds_one or not pieces.isdisjoint(_stretches(plain)) else value

    return change


def _stretches(text: str) -> Iterator[str]:
    return (text[start : start + QUOTE_CHARS] for start in range(len(text) - QUOTE_CHARS + 1))
