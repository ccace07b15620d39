"""The text of a message as the index reads it, and as an excerpt quotes it."""

from collections.abc import Iterator
from typing import Any

from longtalk.util.llm.media import media_markers
from longtalk.util.log.quotes import QUOTING_TOOLS
from longtalk.util.log.records import Record, text_of


def searchable_text(record: Record) -> str:
    """A message's text, a marker for each picture or document, and its tool calls with their arguments."""
    if record.erased or record.role == "system" or (record.role == "tool" and record.name in QUOTING_TOOLS):
        return ""
    fields = record.whole_form["data"]
    content, calls = fields["content"], fields.get("tool_calls")
    if isinstance(content, str) and not calls:
        return content
    parts = [text_of(content), media_markers(content), *map(_call, calls if isinstance(calls, list) else ())]
    return "\n".join(filter(None, parts))


def _call(call: Any) -> str:
    if not isinstance(call, dict) or call.get("name") in QUOTING_TOOLS:
        return ""
    return f"{call.get('name')}({', '.join(_arguments(call.get('args')))})"


def _arguments(arguments: Any) -> Iterator[str]:
    """Not as JSON, in which a line break would join the next word as an `n`."""
    pending: list[tuple[str, Any]] = [("", arguments)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.items())
        elif isinstance(value, list):
            pending += [(name if place == 0 else "", item) for place, item in enumerate(value)][::-1]
        elif value is not None:
            yield f"{name}={value}" if name else str(value)
