"""Any run of plain messages, in the one shape that every provider takes.

A user message comes first, none is empty, no role follows itself, and each tool call has its result
straight after it. The repairs depend on the messages alone, so the prompt's beginning stays the same.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage, HumanMessage, ToolCall, ToolMessage

from longtalk.util.window.adapt import Content, joined, with_name_in_text

INTERRUPTED = "The call was interrupted, and gave no result."
OPENING = "(The conversation begins.)"

# LangChain gives each new object such an id. One object added twice is something said twice.
_OBJECT_ID = re.compile(r"lc_(?!run)")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def repair(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    shaped: list[BaseMessage] = []
    used_ids: set[str] = set()
    for message, results in _paired(_without_repeats(messages)):
        if results:
            message, *answers = _with_valid_ids(message, results, used_ids)
        elif _is_empty(message.content):
            continue
        if shaped and shaped[-1].type == message.type:
            message = _merged(shaped.pop(), message)
        shaped.append(message)
        if results:
            shaped += answers
    if shaped and shaped[0].type != "human":
        shaped.insert(0, HumanMessage(OPENING))
    return shaped


def short_id(seed: str) -> str:
    """Nine letters and digits: the one form of tool-call id that no provider refuses."""
    return hashlib.sha256(ascii(seed).encode()).hexdigest()[:9]


def speaker(message: BaseMessage) -> str:
    """The role of a message that needs no repair of its own; else empty."""
    return "" if _calls(message) or _is_empty(message.content) else message.type


def is_plain_dialogue(speakers: list[str], identities: set[str | int]) -> bool:
    """Whether `repair` would change nothing. That is the usual case, and far cheaper to tell than to do."""
    taking_turns = (["human", "ai"] * (len(speakers) // 2 + 1))[: len(speakers)]
    return speakers == taking_turns and len(identities) == len(speakers)


def _is_empty(content: Content) -> bool:
    return not content or (isinstance(content, str) and content.isspace())


def _without_repeats(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Drop what was stored twice. Some servers give every reply one id, so an id alone proves nothing."""
    seen: dict[str, BaseMessage] = {}
    previous = ""
    for index, message in enumerate(messages):
        if message.id and not _OBJECT_ID.match(message.id):
            is_repeat = message.id in seen and seen[message.id] == message
            if is_repeat and not _is_needed(message, previous, messages[index + 1 :]):
                continue
            seen[message.id] = message
        previous = message.type
        yield message


def _is_needed(repeat: BaseMessage, previous: str, later: Sequence[BaseMessage]) -> bool:
    if repeat.type == "human":
        return not any(message.type == "human" for message in later)
    return repeat.type == "tool" or previous == "human"


def _paired(messages: Iterator[BaseMessage]) -> list[tuple[BaseMessage, list[ToolMessage | None]]]:
    """Each message but the tool results, which go with the latest call of their id, or nowhere."""
    pairs: list[tuple[BaseMessage, list[ToolMessage | None]]] = []
    waiting: dict[str, list[tuple[list[ToolMessage | None], int]]] = {}
    for message in messages:
        if message.type == "tool" and isinstance(message, ToolMessage):
            if slots := waiting.get(message.tool_call_id):
                results, index = slots.pop()
                results[index] = message
            continue
        calls = _calls(message)
        results = [None] * len(calls)
        for index in reversed(range(len(calls))):
            waiting.setdefault(calls[index]["id"] or "", []).append((results, index))
        pairs.append((message, results))
    return pairs


def _calls(message: BaseMessage) -> list[ToolCall]:
    calls: list[ToolCall] = vars(message).get("tool_calls", [])
    return calls


def _with_valid_ids(
    message: BaseMessage, results: list[ToolMessage | None], used: set[str]
) -> list[BaseMessage]:
    calls, answers = [], list[BaseMessage]()
    for call, result in zip(_calls(message), results, strict=True):
        call_id = call["id"] or ""
        while call_id in used or not _CALL_ID.fullmatch(call_id):
            call_id = short_id(f"{call_id} {len(used)}")
        used.add(call_id)
        calls.append({**call, "id": call_id})
        if result is None:
            result = ToolMessage(INTERRUPTED, tool_call_id=call_id, status="error")
        answers.append(result.model_copy(update={"tool_call_id": call_id}))
    return [message.model_copy(update={"tool_calls": calls}), *answers]


def _merged(first: BaseMessage, second: BaseMessage) -> BaseMessage:
    if first.name != second.name:
        first, second = with_name_in_text(first), with_name_in_text(second)
    extras = first.additional_kwargs | second.additional_kwargs
    for name in ("reasoning_content", "reasoning_details"):
        thoughts = first.additional_kwargs.get(name), second.additional_kwargs.get(name)
        if isinstance(thoughts[0], str | list) and isinstance(thoughts[1], type(thoughts[0])):
            extras[name] = joined(thoughts[0], thoughts[1])
    content = joined(first.content, second.content)
    return second.model_copy(update={"content": content, "additional_kwargs": extras})
