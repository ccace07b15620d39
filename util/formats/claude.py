"""A conversation in Claude's export. One reply there holds text, tool calls and their results."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.tool import ToolCall, tool_call

from longtalk.util._base.json import to_json
from longtalk.util.formats.branches import ABANDONED, Node, current_branch
from longtalk.util.formats.conversation import (
    ATTACHMENT,
    EMPTY_MESSAGE,
    MALFORMED_MESSAGE,
    NOT_DIALOGUE,
    REASONING,
    Conversation,
    Reading,
    Skipped,
    as_text,
    exported,
    role_name,
    skipping,
)
from longtalk.util.log.records import text_of


def read_conversation(fields: dict[str, Any], reading: Reading) -> Conversation:
    skipped = reading.skipped
    conversation = exported("claude", fields.get("uuid"), fields.get("name"), fields.get("created_at"))
    listed = fields["chat_messages"] or []
    entries = [entry for entry in listed if isinstance(entry, dict)]
    nodes = [
        Node(as_text(entry.get("uuid")), as_text(entry.get("parent_message_uuid")), entry.get("created_at"))
        for entry in entries
    ]
    current = [entries[position] for position in current_branch(nodes)]
    skipped[MALFORMED_MESSAGE] += len(listed) - len(entries)
    skipped[ABANDONED] += len(entries) - len(current)
    for entry in current:
        with skipping(skipped, conversation.place):
            sender = role_name(entry["sender"])
            if sender in ("human", "user"):
                messages = _question(entry, skipped)
            elif sender == "assistant":
                messages = _reply(entry, f"call_{len(conversation)}", skipped)
            else:
                raise ValueError("the sender is not known")
            skipped[EMPTY_MESSAGE] += not messages
            for message in messages:
                conversation.add(message, entry.get("created_at"))
    return conversation


def _blocks(entry: dict[str, Any]) -> list[Any]:
    # The top-level text has a placeholder for each tool, so it serves only where there is nothing else.
    content = entry.get("content") or entry.get("text")
    return content if isinstance(content, list) else [{"type": "text", "text": as_text(content)}]


def _question(entry: dict[str, Any], skipped: Skipped) -> list[BaseMessage]:
    texts = [text_of(_blocks(entry))]
    files = [*(entry.get("attachments") or ()), *(entry.get("files") or ())]
    extracted = {as_text(file.get("file_name")) for file in files if file.get("extracted_content")}
    for file in files:
        name = as_text(file.get("file_name"))
        if text := file.get("extracted_content"):
            texts.append(f"[file: {name or 'pasted text'}]\n{text}")
        elif name not in extracted:
            skipped[ATTACHMENT] += 1
            texts.append(f"[file not imported: {name}]")
    text = "\n\n".join(text for text in texts if text.strip())
    return [HumanMessage(text)] if text else []


def _reply(entry: dict[str, Any], id_prefix: str, skipped: Skipped) -> list[BaseMessage]:
    messages: list[BaseMessage] = []
    texts: list[str] = []
    calls: list[ToolCall] = []
    unanswered: list[ToolCall] = []

    def end_step() -> None:
        if texts or calls:
            messages.append(AIMessage("\n\n".join(texts), tool_calls=list(calls)))
        texts.clear()
        calls.clear()

    for number, block in enumerate(_blocks(entry)):
        kind = role_name(block.get("type"))
        if kind == "text":
            texts += [text for text in [as_text(block.get("text"))] if text.strip()]
        elif kind == "tool_use":
            calls.append(_call(block, f"{id_prefix}_{number}"))
            unanswered.append(calls[-1])
        elif kind == "tool_result" and unanswered:
            end_step()
            call = next(
                (call for call in unanswered if call["id"] == block.get("tool_use_id")), unanswered[0]
            )
            unanswered.remove(call)
            messages.append(_result(block, call))
        elif kind != "token_budget":
            skipped[REASONING if kind == "thinking" else NOT_DIALOGUE] += 1
    end_step()
    return messages


def _call(block: dict[str, Any], spare_id: str) -> ToolCall:
    given = block.get("input") or {}
    return tool_call(
        name=as_text(block.get("name")) or "tool",
        args=given if isinstance(given, dict) else {"input": given},
        id=as_text(block.get("id")) or spare_id,
    )


def _result(block: dict[str, Any], call: ToolCall) -> ToolMessage:
    content = block.get("content") or ""
    text = text_of(content) if isinstance(content, str | list) else ""
    return ToolMessage(
        text or (to_json(content).decode() if content else ""),  # search results are not text blocks
        tool_call_id=call["id"],
        name=call["name"],
        status="error" if block.get("is_error") else "success",
    )
