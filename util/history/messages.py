"""The ways in which a caller may write a message."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage, ChatMessage, RemoveMessage, convert_to_messages

from longtalk.util.errors import UsageError

MessageLike = BaseMessage | tuple[str, Any] | Mapping[str, Any]


def read_seeds(seeds: Iterable[MessageLike]) -> tuple[list[BaseMessage], list[str | None]]:
    """The messages, and the time of each one that names it."""
    if isinstance(seeds, str | Mapping | BaseMessage):
        raise UsageError("Give a list of messages, such as [('human', 'Hello'), ('ai', 'Hi')].")
    messages, times = [], []
    for number, seed in enumerate(seeds, 1):
        try:
            messages.append(_message(seed))
            times.append(_time(seed.get("time")) if isinstance(seed, Mapping) else None)
        except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError) as error:
            raise UsageError(
                f"Message {number} can't be read: {str(error).splitlines()[0][:200].rstrip('.')}. "
                "Give a message, a (role, text) pair, or a dict with `type` or `role`, and `content`."
            ) from error
    return messages, times


def _message(seed: MessageLike) -> BaseMessage:
    if isinstance(seed, RemoveMessage):
        raise ValueError("a RemoveMessage is an instruction to LangGraph, not something said")
    if isinstance(seed, BaseMessage):
        return seed
    if isinstance(seed, Mapping):
        fields = {**seed, **seed["data"]} if isinstance(seed.get("data"), Mapping) else dict(seed)
    elif isinstance(seed, tuple | list) and len(seed) == 2:
        fields = {"role": seed[0], "content": seed[1]}
    else:
        raise TypeError(f"it is a {type(seed).__name__}")
    kind, role = fields.pop("type", None), fields.pop("role", None)
    fields = {name: value for name, value in fields.items() if name not in ("time", "data")}
    if not (role or kind) or ("content" not in fields and "tool_calls" not in fields):
        raise ValueError("it lacks a role or content")
    if kind == "chat":
        return ChatMessage(role=role, **fields)
    # LangChain would file these under additional_kwargs.
    kept = {name: fields.pop(name) for name in ("usage_metadata", "invalid_tool_calls") if name in fields}
    message = convert_to_messages([{"content": "", **fields, "role": (role or kind).strip().lower()}])[0]
    return type(message)(**{**dict(message), **kept}) if kept and message.type == "ai" else message


def _time(value: str | datetime | None) -> str | None:
    if value is None:
        return None
    time = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    return (time if time.tzinfo else time.astimezone()).isoformat(timespec="milliseconds")
