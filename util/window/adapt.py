"""One message in the form that every provider takes."""

import json
import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from longtalk.util.log.content import is_simple
from longtalk.util.window.tokens import MEDIA_BLOCKS

Content = str | list[str | dict[str, Any]]

_SURROGATE = re.compile("[\ud800-\udfff]")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_THOUGHT_BLOCKS = ("reasoning", "thinking", "redacted_thinking")
_CALL_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call")
_LEGACY_FIELDS = ("function_call", "tool_calls", "name")


def plain(message: BaseMessage) -> BaseMessage:
    """A human, AI or tool message with string content, where it can be. Mostly `message` itself."""
    if message.type in ("human", "ai") and is_simple(vars(message)):
        text = _text(message.content)
        return message if text is message.content else _with(message, content=text)
    if isinstance(message, ToolMessage):
        text = _text(message.content)
        return _with(message, content=text if text.strip() else "(no output)")
    if isinstance(message, AIMessage):
        return _named(_plain_reply(message))
    if isinstance(message, HumanMessage):
        return _named(_with(message, content=_text_beside(message.content, _is_media)))
    role = str(getattr(message, "role", message.type)).lower()
    text = _text(message.content)
    if role in ("ai", "assistant"):
        return AIMessage(text)
    # Many chat templates refuse a second system message, or any role of their own making.
    return HumanMessage(text if role in ("human", "user") or not text.strip() else _valid(f"[{role}] {text}"))


def joined(first: Content, second: Content) -> Content:
    if isinstance(first, str) and isinstance(second, str):
        return "\n\n".join(text for text in (first, second) if text.strip())
    return [*_blocks(first), *_blocks(second)]


def with_name_in_text(message: BaseMessage) -> BaseMessage:
    """The message with its speaker's name in the text, for where the `name` field can't hold it."""
    if not message.name:
        return message
    content = message.content
    if isinstance(content, str):
        return _with(
            message, name=None, content=_valid(f"{message.name}: {content}") if content.strip() else ""
        )
    return _with(message, name=None, content=joined(_valid(f"{message.name}:"), content))


def encodable(value: Any) -> Any:
    """`value` without lone surrogates, which no HTTP client can encode."""
    if isinstance(value, str):
        return _valid(value)
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    return [encodable(item) for item in value] if isinstance(value, list) else value


def _plain_reply(message: AIMessage) -> AIMessage:
    extras = {name: value for name, value in message.additional_kwargs.items() if name not in _LEGACY_FIELDS}
    if isinstance(message.content, list):
        unsigned = [block for block in message.content if _is_thought(block) and not _is_signed(block)]
        if thoughts := "".join(_thought(block) for block in unsigned):
            extras.setdefault("reasoning_content", thoughts)
    # Arguments that were cut off or malformed never ran; providers refuse to read them back.
    broken = [{**call, "args": {}} for call in message.invalid_tool_calls]
    calls = [
        ToolCall(name=_tool_name(call["name"]), args=encodable(call["args"]), id=call["id"], type="tool_call")
        for call in list[Any]([*message.tool_calls, *broken])
    ]
    return _with(  # type: ignore[return-value]
        message,
        content=_text_beside(message.content, _is_signed),
        additional_kwargs=encodable(extras),
        tool_calls=calls,
        invalid_tool_calls=[],
    )


def _tool_name(name: str | None) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name or "unknown")[:64]


def _named(message: BaseMessage) -> BaseMessage:
    return message if not message.name or _NAME.fullmatch(message.name) else with_name_in_text(message)


def _with(message: BaseMessage, **fields: Any) -> BaseMessage:
    changed = any(getattr(message, name) != value for name, value in fields.items())
    return message.model_copy(update=fields) if changed else message


def _text_beside(content: Content, must_stay: Any) -> Content:
    """A string, unless some blocks can't be said in one."""
    if isinstance(content, str) or not any(map(must_stay, content)):
        return _text(content)
    return [
        kept
        for block in content
        for kept in ([encodable(block)] if must_stay(block) else _blocks(_text([block])))
    ]


def _blocks(content: Content) -> list[str | dict[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content.strip() else []
    return content


def _text(content: Content) -> str:
    if isinstance(content, str):
        return _valid(content)
    return _valid("\n".join(filter(None, map(_block_text, content))))


def _block_text(block: str | dict[str, Any]) -> str:
    if isinstance(block, str):
        return block
    if block.get("type") in ("text", "text-plain", "input_text", "output_text"):
        return str(block.get("text") or "")
    if _is_thought(block) or block.get("type") in _CALL_BLOCKS:
        return ""
    return f"[{block['type']}]" if _is_media(block) else json.dumps(block, ensure_ascii=False)


def _valid(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _is_media(block: str | dict[str, Any]) -> bool:
    return isinstance(block, dict) and str(block.get("type")) in MEDIA_BLOCKS


def _is_thought(block: str | dict[str, Any]) -> bool:
    return isinstance(block, dict) and block.get("type") in _THOUGHT_BLOCKS


def _is_signed(block: Any) -> bool:
    """A provider checks such a block against its signature, so it goes back untouched."""
    return _is_thought(block) and any(map(block.get, ("signature", "data", "encrypted_content", "extras")))


def _thought(block: Any) -> str:
    return str(block.get("reasoning") or block.get("thinking") or "")
