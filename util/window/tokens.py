"""Counting the tokens of messages."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from longtalk.util.llm.estimate import estimate_text
from longtalk.util.llm.media import media_kind, media_tokens, plain_text
from longtalk.util.window.blocks import CALL_BLOCKS, as_text

TokenCounter = Callable[[list[BaseMessage]], int]

MESSAGE_TOKENS = 4
CALL_TOKENS = 12
OPAQUE_CHARS_PER_TOKEN = 6  # of encrypted reasoning, which the model reads as the text that it was
_OPAQUE_FIELDS = ("signature", "encrypted_content", "encrypted_index", "data")
# The share of the budget that an estimate may fill; the rest is for its error.
TRUSTED_SHARE = 0.96


@dataclass(frozen=True)
class Meter:
    """The counter in force: the caller's own, or our estimate times what usage reports have shown."""

    counter: TokenCounter | None
    scale: float = 1.0

    def raw(self, messages: Sequence[BaseMessage]) -> int:
        """The size of one message or of a whole request, without the correction, which changes each turn."""
        if self.counter is None:
            return estimate_tokens(messages)
        # A counter may call a provider, which refuses a reply or a result that stands alone.
        return self.counter([_as_question(messages[0])] if len(messages) == 1 else list(messages))

    def corrected(self, raw: int) -> int:
        return raw if self.counter else math.ceil(raw * self.scale)

    def count(self, messages: Sequence[BaseMessage]) -> int:
        return self.corrected(self.raw(messages))

    def raw_text(self, text: str) -> int:
        return self.raw([HumanMessage(text)]) if text else 0

    def count_text(self, text: str) -> int:
        return self.corrected(self.raw_text(text))

    def usable(self, budget: int) -> int:
        return budget if self.counter else int(budget * TRUSTED_SHARE)


def estimate_tokens(messages: Sequence[BaseMessage]) -> int:
    total = MESSAGE_TOKENS * len(messages)
    for fields in map(vars, messages):  # twice as fast as pydantic's attributes
        content = fields["content"]
        total += estimate_text(content) if isinstance(content, str) else sum(map(_estimate_block, content))
        if fields["name"] or fields["additional_kwargs"] or fields.get("tool_calls"):
            total += _estimate_extras(fields)
    return total


def _estimate_extras(fields: dict[str, Any]) -> int:
    texts = [fields["name"] or "", str(fields["additional_kwargs"].get("reasoning_content") or "")]
    calls = fields.get("tool_calls", ())
    for call in calls:
        texts += [call["name"], json.dumps(call["args"], ensure_ascii=False, default=str)]
    return sum(map(estimate_text, texts)) + CALL_TOKENS * len(calls)


def _estimate_block(block: str | dict[str, Any]) -> int:
    if isinstance(block, str):
        return estimate_text(block)
    if media_kind(block):
        return estimate_text(text) if (text := plain_text(block)) else media_tokens(block)
    if block.get("type") in CALL_BLOCKS:
        return 0  # it is counted with the message's calls
    return estimate_text(block["text"]) if isinstance(block.get("text"), str) else _estimate_value(block)


def _estimate_value(value: Any, name: str = "") -> int:
    if isinstance(value, dict):
        return sum(_estimate_value(item, key) for key, item in value.items())
    if isinstance(value, list):
        return sum(map(_estimate_value, value))
    return len(str(value)) // OPAQUE_CHARS_PER_TOKEN if name in _OPAQUE_FIELDS else estimate_text(str(value))


def _as_question(message: BaseMessage) -> BaseMessage:
    """A user message of about the same size."""
    if message.type == "human":
        return message
    if message.type != "ai":
        return HumanMessage(message.content, name=message.name)
    calls = [
        json.dumps([call["name"], call["args"]], ensure_ascii=False) for call in vars(message)["tool_calls"]
    ]
    thoughts = str(message.additional_kwargs.get("reasoning_content") or "")
    return HumanMessage(
        " ".join(filter(None, [thoughts, as_text(message.content), *calls])) or "-", name=message.name
    )
