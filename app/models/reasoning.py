"""Reasoning and its signatures: from the wire into `additional_kwargs`, and back as they came."""

from collections.abc import Mapping
from typing import Any

from longtalk.app.settings.presets import Dialect

TEXT = "reasoning_content"
# Present only if the text came under another name.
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
    if wire.get(DETAILS):
        found[DETAILS] = wire[DETAILS]
    if any(extras := [call.get("extra_content") for call in wire.get("tool_calls") or ()]):
        found[CALL_EXTRAS] = extras
    return found


def replay_reasoning(
    kept: Mapping[str, Any], wire: dict[str, Any], dialect: Dialect, with_tools: bool
) -> None:
    """Put what `read_reasoning` kept into the assistant message `wire`."""
    if dialect.replayed_reasoning == "never":
        return
    if dialect.replayed_reasoning == "required":
        if with_tools or kept.get(TEXT):
            wire[TEXT] = kept.get(TEXT) or ""
        return
    if kept.get(TEXT):
        wire["reasoning" if kept.get(WIRE_NAME) else TEXT] = kept[TEXT]
    if kept.get(DETAILS):
        wire[DETAILS] = kept[DETAILS]
    calls = wire.get("tool_calls") or []
    for call, extra in zip(calls, kept.get(CALL_EXTRAS) or (), strict=False):
        if extra:
            call["extra_content"] = extra
    if calls and dialect.needs_signatures:
        calls[0].setdefault("extra_content", _FOREIGN_CALL)
