"""Making one message smaller: its head and tail stay, with a marker between them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from longtalk.util.log.content import kept_ends
from longtalk.util.log.records import Record, text_of
from longtalk.util.window.adapt import encodable, joined, plain
from longtalk.util.window.repair import speaker
from longtalk.util.window.tokens import Meter

DEFAULT_CLIP_CHARS = 10_000
REFERENCE_CHARS = 320
LEAST_BESIDE_MARKER = 80  # characters; with less room, the text matters more than the marker
# No message may take more than this part of the budget once the window is full.
SHARES = 3
# Stored text longer than this for each token of the budget can't fit, so its middle is never read.
CHARS_PER_TOKEN = 8

_BREAKS = ("\n", "。", ". ", " ")


class Shown(NamedTuple):
    """A stored message in the form in which it is sent, with what a turn would otherwise work out again."""

    record: Record
    message: BaseMessage
    tokens: int  # raw
    speaker: str
    identity: str | int


@dataclass(frozen=True)
class Text:
    """A text, or just its two ends."""

    head: str
    tail: str
    length: int

    @classmethod
    def whole(cls, text: str) -> "Text":
        return cls(text, text, len(text))

    def clipped(self, chars: int, stored_as: int | None = None) -> str:
        """At most `chars` long, cut at the end of a line, sentence or word where that costs little."""
        if self.length <= chars and len(self.head) == self.length:
            return self.head
        room = chars - len(self._marker(self.length, stored_as))
        if room < LEAST_BESIDE_MARKER:
            return self.head[: max(0, chars - 1)] + "…"
        head = _up_to_break(self.head[: room - room // 2])
        tail = _from_break(self.tail[max(0, len(self.tail) - room // 2) :])
        return head + self._marker(len(head), stored_as) + tail

    def _marker(self, shown: int, stored_as: int | None) -> str:
        way = ""
        if stored_as is not None:
            way = f' Get the rest with read_output(id={stored_as}, start={shown}), or with find="text".'
        return f"\n[… clipped: {self.length:,} characters in all.{way}]\n"


class Clipper:
    """The forms in which a stored message is sent. They ignore corrected counts, so they hold still."""

    def __init__(self, meter: Meter, budget: int, clip_chars: int, readable: bool) -> None:
        self._meter = meter
        self._budget = budget
        self._share = budget // SHARES
        self._clip_chars = clip_chars
        self._readable = readable  # the model has read_output
        self._settings = (meter.counter, budget, clip_chars, readable)

    def show(self, record: Record, shrunk: bool = False) -> Shown:
        """The message in full, as far as one message may be, or in its short form."""
        cached: tuple[object, Shown] | None = record.cache.get(shrunk)
        if cached is None or cached[0] != self._settings:
            cached = record.cache[shrunk] = (
                self._settings,
                self._shrunk(record) if shrunk else self._full(record),
            )
        return cached[1]

    def show_as(self, record: Record, message: BaseMessage) -> Shown:
        return Shown(record, message, self._meter.raw([message]), speaker(message), message.id or record.id)

    def squeezed(self, record: Record, tokens: int, chars: int | None = None) -> Shown:
        """The message within `tokens` by the raw count, or as near as it can come."""
        message, text = self._source(record)
        chars = chars or max(text.length, *map(len, _side_texts(message)), 1)
        chars = min(chars, max(tokens * CHARS_PER_TOKEN, 100_000))
        stored_as = record.id if self._readable else None
        for with_media in (True, False):
            length = chars
            while length > 0:
                shown = self.show_as(record, _clip(message, text, length, stored_as, with_media))
                if shown.tokens <= tokens:
                    return shown
                length = int(length * min(tokens / shown.tokens, 0.95))
        return self.show_as(record, _clip(message, text, 1, stored_as, with_media=False))

    def _full(self, record: Record) -> Shown:
        if record.role == "tool":
            return self.squeezed(record, self._share, self._clip_chars)
        if (
            not self._is_vast(record)
            and (whole := self.show_as(record, plain(record.message))).tokens <= self._budget
        ):
            return whole
        return self.squeezed(record, self._share)

    def _shrunk(self, record: Record) -> Shown:
        if record.role == "tool":
            return self.squeezed(record, self._share, min(REFERENCE_CHARS, self._clip_chars))
        full = self.show(record)
        return full if full.tokens <= self._share else self.squeezed(record, self._share)

    def _is_vast(self, record: Record) -> bool:
        most = self._clip_chars if record.role == "tool" else self._budget * CHARS_PER_TOKEN
        return record.stored is not None and record.chars > most

    def _source(self, record: Record) -> tuple[BaseMessage, Text]:
        ends = kept_ends(record)
        if ends and len(ends[0]) == record.chars:  # only an artifact lies beside the log
            return plain(record.inline), Text.whole(encodable(ends[0]))
        if ends and self._is_vast(record):
            return plain(record.inline), Text(encodable(ends[0]), encodable(ends[1]), record.chars)
        message = plain(record.message)
        return message, Text.whole(text_of(message.content))


def question_index(shown: Sequence[Shown]) -> int:
    """Where the last turn begins."""
    return next((index for index in reversed(range(len(shown))) if shown[index].record.role == "human"), 0)


def shortened(text: str, tokens: int, meter: Meter) -> str:
    """`text`, or its two ends if it is larger than `tokens`."""
    whole, chars = Text.whole(text), len(text)
    while text and (size := meter.count_text(text)) > tokens:
        chars = int(chars * min(tokens / size, 0.95))
        text = whole.clipped(chars) if chars > 0 else ""
    return text


def _up_to_break(head: str) -> str:
    for mark in _BREAKS:
        if (end := head.rfind(mark)) > len(head) // 2:
            return head[: end + len(mark.strip())]
    return head


def _from_break(tail: str) -> str:
    for mark in _BREAKS:
        if 0 <= (start := tail.find(mark)) < len(tail) // 2:
            return tail[start + len(mark) :]
    return tail


def _side_texts(message: BaseMessage) -> list[str]:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    thoughts = str(message.additional_kwargs.get("reasoning_content") or "")
    return [thoughts, *(json.dumps(call["args"], ensure_ascii=False) for call in calls)]


def _clip(
    message: BaseMessage, text: Text, chars: int, stored_as: int | None, with_media: bool
) -> BaseMessage:
    """The message with its text, its reasoning and each call's arguments within `chars` apiece."""
    changes: dict[str, Any] = {}
    content = text.clipped(chars, stored_as)
    if isinstance(message.content, str):
        changes["content"] = content
    elif with_media:
        others = [block for block in message.content if isinstance(block, dict) and block["type"] != "text"]
        changes["content"] = joined(list(others), content)
    else:
        changes["content"] = joined(
            content, "[An attachment did not fit.]" if message.type == "human" else ""
        )
    thoughts, *arguments = _side_texts(message)
    if len(thoughts) > chars:
        clipped = Text.whole(thoughts).clipped(chars)
        changes["additional_kwargs"] = message.additional_kwargs | {"reasoning_content": clipped}
    if isinstance(message, AIMessage):
        changes["tool_calls"] = [
            call
            if len(whole) <= max(chars, 2)
            else {**call, "args": {"clipped": Text.whole(whole).clipped(chars)}}
            for call, whole in zip(message.tool_calls, arguments, strict=True)
        ]
    return message.model_copy(update=changes)
