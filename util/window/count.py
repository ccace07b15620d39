"""Counting tokens without a vocabulary, and so without a network."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

TokenCounter = Callable[[list[BaseMessage]], int]

MESSAGE_TOKENS = 4
MEDIA_TOKENS = 800
MEDIA_BLOCKS = frozenset({"image", "image_url", "audio", "input_audio", "video", "file"})
# The share of the budget that an estimate may fill; the rest is for its error.
TRUSTED_SHARE = 0.96

# Roughly the pieces that byte-pair tokenizers cut. CJK and all else fall to the last choice: one each.
_PIECE = re.compile(
    r"[A-Z]?[a-z]{1,8}|[A-Z]{1,2}|[0-9]{1,2}|[!-/:-@\[-`{-~]{1,2}|\s{2,12}|[\u0400-\u04ff]{1,2}|[^ ]"
)
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_GIBBERISH = re.compile(r"[A-Za-z0-9+/]{32,}")

# Keyed by hash, so that it keeps no text alive. A window is counted again on every turn.
_estimates: dict[int, int] = {}
_MOST_ESTIMATES = 50_000


@dataclass(frozen=True)
class Meter:
    """The counter in force: the caller's own, or our estimate times what usage reports have shown."""

    counter: TokenCounter | None
    scale: float = 1.0

    def raw(self, messages: Sequence[BaseMessage]) -> int:
        """Without the correction, for decisions that must not change from turn to turn."""
        return self.counter(list(messages)) if self.counter else estimate_tokens(messages)

    def corrected(self, raw: int) -> int:
        return raw if self.counter else math.ceil(raw * self.scale)

    def count(self, messages: Sequence[BaseMessage]) -> int:
        return self.corrected(self.raw(messages))

    def count_text(self, text: str) -> int:
        return self.count([HumanMessage(text)]) if text else 0

    def usable(self, budget: int) -> int:
        return budget if self.counter else int(budget * TRUSTED_SHARE)


def estimate_tokens(messages: Sequence[BaseMessage]) -> int:
    total = MESSAGE_TOKENS * len(messages)
    for message in messages:
        content = message.content
        total += estimate_text(content) if isinstance(content, str) else sum(map(_estimate_block, content))
        if message.name:
            total += estimate_text(message.name)
        if reasoning := message.additional_kwargs.get("reasoning_content"):
            total += estimate_text(str(reasoning))
        if message.type == "ai" and isinstance(message, AIMessage):
            for call in message.tool_calls:
                arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
                total += 3 * MESSAGE_TOKENS + estimate_text(call["name"]) + estimate_text(arguments)
    return total


def estimate_text(text: str) -> int:
    key = hash(text)
    tokens = _estimates.get(key)
    if tokens is None:
        tokens = len(_PIECE.findall(text)) + sum(len(run) // 8 for run in _GIBBERISH.findall(text))
        if not text.isascii():
            tokens += len(_ASTRAL.findall(text)) * 3 // 2
        if len(_estimates) >= _MOST_ESTIMATES:
            _estimates.clear()
        _estimates[key] = tokens
    return tokens


def _estimate_block(block: str | dict[str, object]) -> int:
    if isinstance(block, str):
        return estimate_text(block)
    if block.get("type") in MEDIA_BLOCKS:
        return MEDIA_TOKENS
    return estimate_text(str(block.get("text") or block.get("thinking") or block))
