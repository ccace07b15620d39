"""One message as the model in use can take it. That is the message as it came, unless a rule forbids it."""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from longtalk.util.llm import media
from longtalk.util.llm.target import Target
from longtalk.util.log.content import is_simple
from longtalk.util.window import signatures
from longtalk.util.window.blocks import (
    CALL_BLOCKS,
    TEXT_BLOCKS,
    THOUGHT_BLOCKS,
    Content,
    as_blocks,
    as_text,
    changed,
    encodable,
    is_bare_text,
    joined,
)

MOST_MEDIA_BYTES = 20 * 1000 * 1000  # Gemini's limit on a request; Anthropic's is 32 MB
SMALL_SIDE = 768  # pixels, for a server that has refused a request's size

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_LEGACY_FIELDS = ("function_call", "tool_calls", "name")
_KEEPS_BLOCKS = ("anthropic", "responses")
# The blocks of a question or a tool's result that each API takes, or that its LangChain client converts.
_TAKES = {
    "chat": ("text", "image_url", "image", "file", "audio", "input_audio", "audio_url", "video_url"),
    "ollama": ("text", "image_url"),
}
_REFUSES = {
    "anthropic": ("input_text", "input_image", "input_file", "audio", "input_audio", "video"),
    "responses": ("document", "search_result", "text-plain", "audio", "input_audio", "video"),
}


def adapt(message: BaseMessage, target: Target, receipt: str | None = None) -> BaseMessage:
    """A human, AI or tool message. `receipt` is the record's `request`, which tells whose reply it is."""
    if message.type in ("human", "ai") and is_simple(vars(message)):
        text = encodable(message.content)
        return message if text is message.content else changed(message, content=text)
    if isinstance(message, ToolMessage):
        content = _input(message.content, target)
        return changed(message, content=content if as_text(content).strip() else "(no output)")
    if isinstance(message, AIMessage):
        return _named(_reply(message, target, signatures.is_from(message, receipt, target)))
    if isinstance(message, HumanMessage):
        return _named(changed(message, content=_input(message.content, target)))
    role, text = str(getattr(message, "role", message.type)).lower(), as_text(message.content)
    if role in ("ai", "assistant"):
        return AIMessage(text)
    # Many chat templates refuse a second system message, or any role of their own making.
    return HumanMessage(
        text if role in ("human", "user") or not text.strip() else encodable(f"[{role}] {text}")
    )


def flattened(reply: BaseMessage) -> BaseMessage:
    """A reply as its text and its calls, which any provider takes. Unsigned thoughts go beside the text."""
    extras = signatures.unsigned_fields(reply.additional_kwargs)
    blocks = as_blocks(reply.content)
    unsigned = (
        block for block in blocks if block.get("type") in THOUGHT_BLOCKS and not signatures.is_signed(block)
    )
    if thoughts := "".join(map(_thought, unsigned)):
        extras.setdefault("reasoning_content", thoughts)
    # The steps of a provider's own tools mean nothing elsewhere, and the text says what came of them.
    said = [block for block in blocks if block.get("type") in TEXT_BLOCKS or media.media_kind(block)]
    metadata = {name: value for name, value in reply.response_metadata.items() if name != "output_version"}
    text = as_text(reply.content if isinstance(reply.content, str) else list(said))
    return changed(reply, content=text, additional_kwargs=extras, response_metadata=metadata)


def with_name_in_text(message: BaseMessage) -> BaseMessage:
    """The message with its speaker's name in the text, for where the `name` field can't hold it."""
    if not message.name:
        return message
    content = message.content
    if isinstance(content, str):
        return changed(
            message, name=None, content=encodable(f"{message.name}: {content}") if content.strip() else ""
        )
    return changed(message, name=None, content=joined(encodable(f"{message.name}:"), content))


def _input(content: Content, target: Target) -> Content:
    """The content of a question or of a tool's result."""
    if isinstance(content, str):
        return as_text(content)
    blocks = [
        each if _takes(target, each) else _portable(each, target) for each in as_blocks(encodable(content))
    ]
    blocks = as_blocks(list(_within_bytes(blocks, target)))
    # Servers that only resemble OpenAI want a string wherever one will do.
    keeps_blocks = target.api in _KEEPS_BLOCKS and "blocks" not in target.without
    return (
        as_text(list(blocks))
        if not blocks or (all(map(is_bare_text, blocks)) and not keeps_blocks)
        else list(blocks)
    )


def _takes(target: Target, block: dict[str, Any]) -> bool:
    kind = block.get("type")
    if "blocks" in target.without or (target.api == "anthropic" and isinstance(block.get("file"), dict)):
        return False
    if kind == "text" and target.api in _TAKES:
        return target.api == "chat" and "cache_control" in block
    if "cache_control" in block and target.api == "responses":
        return False
    return kind in _TAKES[target.api] if target.api in _TAKES else kind not in _REFUSES.get(target.api, ())


def _portable(block: dict[str, Any], target: Target) -> dict[str, Any]:
    """The block in a form that every client converts, or else as text."""
    kind, found = media.media_kind(block), media.payload(block) if media.media_kind(block) else None
    url = f"data:{found[0]};base64,{found[1]}" if found else media.field_of(block, "url", "image_url")
    if kind == "picture" and url:
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "document" and found and target.api != "ollama":
        name = media.field_of(block, "filename", "title") or "document.pdf"
        return {
            "type": "file",
            "base64": found[1],
            "mime_type": found[0] or "application/pdf",
            "filename": name,
        }
    return {"type": "text", "text": as_text([block])}


def _within_bytes(blocks: list[dict[str, Any]], target: Target) -> list[dict[str, Any]]:
    """Pictures scaled to what models use. What is still too much for one request becomes a marker."""
    sides = (SMALL_SIDE,) if "large pictures" in target.without else (media.LONGEST_SIDE, SMALL_SIDE)
    for side in sides:
        smaller = [media.scaled(block, side) for block in blocks]
        if sum(media.media_bytes(block) for block in smaller if media.media_kind(block)) <= MOST_MEDIA_BYTES:
            return smaller
    room = MOST_MEDIA_BYTES
    for index, block in enumerate(smaller):
        size = media.media_bytes(block) if media.media_kind(block) else 0
        if size > room:
            smaller[index] = {"type": "text", "text": media.marker(block)}
        else:
            room -= size
    return smaller


def _reply(message: AIMessage, target: Target, is_own: bool) -> BaseMessage:
    # Arguments that were cut off or malformed never ran; providers refuse to read them back.
    broken = [{**call, "args": {}} for call in message.invalid_tool_calls]
    calls = [
        ToolCall(name=_tool_name(call["name"]), args=encodable(call["args"]), id=call["id"], type="tool_call")
        for call in list[Any]([*message.tool_calls, *broken])
    ]
    extras = {name: value for name, value in message.additional_kwargs.items() if name not in _LEGACY_FIELDS}
    fields = {"additional_kwargs": encodable(extras), "tool_calls": calls, "invalid_tool_calls": []}
    reply = changed(message, content=encodable(message.content), **fields)

    if not is_own or "blocks" in target.without:
        reply = flattened(reply)
    elif _stays_in_blocks(reply.content, target):
        broken_ids = {call["id"] for call in broken}
        blocks = [_with_valid_arguments(block, broken_ids) for block in as_blocks(reply.content)]
        has_answer = any(block.get("type") not in THOUGHT_BLOCKS for block in blocks) or calls
        reply = signatures.with_whole_items(changed(reply, content=blocks if has_answer else ""))
    else:  # the signatures beside the content are still the model's own
        flat = flattened(reply)
        reply = changed(flat, additional_kwargs=flat.additional_kwargs | reply.additional_kwargs)
    return signatures.without_reasoning(reply) if "reasoning" in target.without else reply


def _stays_in_blocks(content: Content, target: Target) -> bool:
    if isinstance(content, str) or target.api == "ollama":
        return False
    blocks = as_blocks(content)
    if target.api == "chat":
        return all(block.get("type") == "text" for block in blocks) and any(
            "cache_control" in each for each in blocks
        )
    if target.api in _KEEPS_BLOCKS:
        return True
    return any(
        signatures.is_signed(block)
        or not (is_bare_text(block) or block.get("type") in (*THOUGHT_BLOCKS, *CALL_BLOCKS))
        for block in blocks
    )


def _with_valid_arguments(block: dict[str, Any], broken_ids: set[Any]) -> dict[str, Any]:
    is_broken = block.get("type") == "function_call" and block.get("call_id") in broken_ids
    return block | {"arguments": "{}"} if is_broken else block


def _tool_name(name: str | None) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name or "unknown")[:64]


def _named(message: BaseMessage) -> BaseMessage:
    return message if not message.name or _NAME.fullmatch(message.name) else with_name_in_text(message)


def _thought(block: dict[str, Any]) -> str:
    """Mistral nests a list of texts in its block."""
    return as_text(block.get("reasoning") or block.get("thinking") or "")
