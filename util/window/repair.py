"""Any run of messages, in the one order that every provider takes.

A user message comes first, none is empty, no role follows itself, and each tool call has its result
straight after it. The repairs depend on the messages alone, so the prompt's beginning stays the same.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from longtalk.util.llm.media import media_kind
from longtalk.util.llm.target import Target
from longtalk.util.window.adapt import with_name_in_text
from longtalk.util.window.blocks import (
    CALL_BLOCKS,
    Content,
    as_blocks,
    changed,
    is_empty,
    joined,
    with_markers,
)

INTERRUPTED = "The call was interrupted, and gave no result."
OPENING = "(The conversation begins.)"
CLOSING = "(Go on.)"
UNANSWERED = "(I was interrupted before I could answer.)"
FROM_TOOLS = "(What the tools returned:)"

# LangChain gives each new object such an id.
_OBJECT_ID = re.compile(r"lc_(?!run)")


def repair(messages: Sequence[BaseMessage], target: Target) -> list[BaseMessage]:
    shaped: list[BaseMessage] = []
    used_ids: set[str] = set()
    for message, results in _paired(_without_repeats(messages)):
        if results:
            message, *answers = _with_valid_ids(message, results, used_ids, target)
        elif is_empty(message.content):
            continue
        if shaped and shaped[-1].type == message.type:
            message = _merged(shaped.pop(), message)
        elif shaped and (shaped[-1].type, message.type, target.api) == ("tool", "human", "anthropic"):
            # Anthropic would take the question for part of that tool loop, and demand the loop's thinking.
            shaped.append(AIMessage(UNANSWERED))
        shaped.append(message)
        if results:
            shaped += _with_media_apart(answers) if target.api == "chat" else answers
    if shaped and shaped[0].type != "human":
        shaped.insert(0, HumanMessage(OPENING))
    return shaped


def short_id(seed: str) -> str:
    """Nine letters and digits: the one form of tool-call id that no provider refuses."""
    return hashlib.sha256(ascii(seed).encode()).hexdigest()[:9]


def has_own_id(message: BaseMessage) -> bool:
    """Whether a caller or a provider named the message. One object added twice is something said twice."""
    return bool(message.id and not _OBJECT_ID.match(message.id))


def speaker(message: BaseMessage) -> str:
    """The role of a message that needs no repair of its own; else empty."""
    return "" if _calls(message) or is_empty(message.content) else message.type


def is_plain_dialogue(speakers: list[str], identities: set[str | int]) -> bool:
    """Whether `repair` would change nothing. That is the usual case, and far cheaper to tell than to do."""
    taking_turns = (["human", "ai"] * (len(speakers) // 2 + 1))[: len(speakers)]
    return speakers == taking_turns and len(identities) == len(speakers)


def _without_repeats(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Drop what was stored twice. Some servers give every reply one id, so an id alone proves nothing."""
    seen: dict[str, BaseMessage] = {}
    previous = ""
    for index, message in enumerate(messages):
        if message.id and has_own_id(message):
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
    message: BaseMessage, results: list[ToolMessage | None], used: set[str], target: Target
) -> list[BaseMessage]:
    calls, answers = [], list[BaseMessage]()
    for call, result in zip(_calls(message), results, strict=True):
        call_id = call["id"] or ""
        while not target.takes_call_id(call_id, call_id in used):
            call_id = short_id(f"{call_id} {len(used)}")
        used.add(call_id)
        calls.append({**call, "id": call_id})
        if result is None:
            result = ToolMessage(INTERRUPTED, tool_call_id=call_id, status="error")
        answers.append(result.model_copy(update={"tool_call_id": call_id}))
    renamed = {old["id"]: new["id"] for old, new in zip(_calls(message), calls, strict=True) if old != new}
    return [changed(message, tool_calls=calls, content=_with_ids(message.content, renamed)), *answers]


def _with_ids(content: Content, renamed: dict[Any, Any]) -> Content:
    """A reply in its provider's own form names each call in a block too."""
    if isinstance(content, str) or not renamed:
        return content
    return [
        block | {name: renamed[block[name]] for name in ("id", "call_id") if block.get(name) in renamed}
        if block.get("type") in CALL_BLOCKS
        else block
        for block in as_blocks(content)
    ]


def _with_media_apart(results: list[BaseMessage]) -> list[BaseMessage]:
    """Chat Completions takes pictures only from the user, so those of the results follow them."""
    media = [block for each in results for block in as_blocks(each.content) if media_kind(block)]
    texts = [changed(each, content=with_markers(each.content)) for each in results]
    return [*texts, HumanMessage(joined(FROM_TOOLS, list(media)))] if media else results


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
