"""Reasoning and its signatures: from the wire into `additional_kwargs`, and back as they came."""

from collections.abc import Mapping
from typing import Any

from longtalk.app.settings.presets import Dialect

TEXT = "reasoning_content"
# Present only if the text came in another field: "reasoning", or "content".
WIRE_NAME = "reasoning_field"
# OpenRouter's signed blocks.
DETAILS = "reasoning_details"
# Gemini's signatures, one for each call. They go by position, since ids may be empty, repeated or renamed.
CALL_EXTRAS = "tool_call_extras"

# What Google documents for calls that another model made.
_FOREIGN_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def read_reasoning(wire: Mapping[str, Any]) -> dict[str, Any]:
    """The `additional_kwargs` for a message, or for one delta of it."""
    found: dict[str, Any] = {}
    if wire.get(TEXT) and isinstance(wire[TEXT], str):
        found[TEXT] = wire[TEXT]
    elif wire.get("reasoning") and isinstance(wire["reasoning"], str):
        found |= {TEXT: wire["reasoning"], WIRE_NAME: "reasoning"}
    elif thoughts := _chunks_text(wire.get("content"), "thinking"):
        found |= {TEXT: thoughts, WIRE_NAME: "content"}
    if wire.get(DETAILS):
        found[DETAILS] = wire[DETAILS]
    if any(extras := [call.get("extra_content") for call in wire.get("tool_calls") or ()]):
        found[CALL_EXTRAS] = extras
    return found


def without_thinking(content: Any) -> Any:
    """Mistral's content is a list of thinking and text chunks. Its text alone is the answer."""
    return _chunks_text(content, "text") if isinstance(content, list) and not _has_media(content) else content


def replay_reasoning(
    kept: Mapping[str, Any], wire: dict[str, Any], dialect: Dialect, with_tools: bool
) -> None:
    """Put what `read_reasoning` kept into the assistant message `wire`."""
    calls, thoughts, fields = wire.get("tool_calls") or [], kept.get(TEXT), dialect.reasoning_fields
    if dialect.needs_reasoning:
        if thoughts or calls or with_tools:
            wire[TEXT] = thoughts or (" " if calls else "")  # Kimi takes an empty one for a missing one
        return
    if not fields:
        return
    field = kept.get(WIRE_NAME) if kept.get(WIRE_NAME) in fields else TEXT
    if thoughts and field == "content":
        said = [{"type": "text", "text": wire[field]}] if isinstance(wire[field], str) else wire[field] or []
        wire[field] = [{"type": "thinking", "thinking": [{"type": "text", "text": thoughts}]}, *said]
    elif thoughts and field in fields:
        wire[field] = thoughts
    if kept.get(DETAILS) and DETAILS in fields:
        wire[DETAILS] = kept[DETAILS]
    for call, extra in zip(calls, kept.get(CALL_EXTRAS) or (), strict=False):
        if extra:
            call["extra_content"] = extra
    if calls and dialect.needs_signatures:
        calls[0].setdefault("extra_content", _FOREIGN_CALL)


def _chunks_text(content: object, kind: str) -> str:
    """The text of the chunks of one kind. That of a thinking chunk is a list of text chunks again."""
    chunks = content if isinstance(content, list) else []
    parts = (each.get(kind) for each in chunks if isinstance(each, dict) and each.get("type") == kind)
    return "".join(part if isinstance(part, str) else _chunks_text(part, "text") for part in parts)


def _has_media(chunks: list[Any]) -> bool:
    return not all(isinstance(each, dict) and each.get("type") in ("text", "thinking") for each in chunks)
