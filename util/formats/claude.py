"""A conversation in Claude's export. One reply there holds text, tool calls and their results."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.tool import ToolCall, tool_call

from longtalk.util._base.json import to_json
from longtalk.util.formats.conversation import (
    ATTACHMENT,
    EMPTY_MESSAGE,
    MALFORMED_MESSAGE,
    REASONING,
    Conversation,
    Skipped,
    as_text,
    branch,
    exported,
    newest_leaf,
    role_name,
    skipping,
)
from longtalk.util.log.records import text_of


def read_conversation(fields: dict[str, Any], skipped: Skipped) -> Conversation:
    conversation = exported("claude", fields.get("uuid"), fields.get("name"), fields.get("created_at"))
    listed = fields["chat_messages"] or []
    entries = [entry for entry in listed if isinstance(entry, dict)]
    current = _newest_branch(entries)
    skipped[MALFORMED_MESSAGE] += len(listed) - len(entries)
    skipped["message on an abandoned branch"] += len(entries) - len(current)
    for entry in current:
        with skipping(skipped, conversation.place):
            if role_name(entry["sender"]) in ("human", "user"):
                messages = _question(entry, skipped)
            else:
                messages = _reply(entry, f"call_{len(conversation)}", skipped)
            skipped[EMPTY_MESSAGE] += not messages
            for message in messages:
                conversation.add(message, entry.get("created_at"))
    return conversation


def _newest_branch(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    by_key = {as_text(entry.get("uuid")): entry for entry in entries}
    parents = {key: as_text(entry.get("parent_message_uuid")) for key, entry in by_key.items()}
    if len(by_key) < len(entries) or not any(parent in by_key for parent in filter(None, parents.values())):
        return entries  # older exports are a plain list
    for previous, key in zip(by_key, list(by_key)[1:], strict=False):
        parents[key] = parents[key] or previous
    leaf = newest_leaf(parents, {key: entry.get("created_at") for key, entry in by_key.items()})
    return [by_key[key] for key in branch(parents, leaf)]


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
            skipped[REASONING if kind == "thinking" else "content that is not dialogue"] += 1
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
