"""A conversation in ChatGPT's export: a tree of messages, of which one branch is current."""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from longtalk.util.formats.conversation import (
    ATTACHMENT,
    EMPTY_MESSAGE,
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

# A name that ChatGPT shows as a link is wrapped like a citation, but belongs to the sentence.
_ENTITY = re.compile('\ue200entity\ue202\\["[^"\ue200]*",\\s*"([^"\ue200]*)"[^\ue200\ue201]*\ue201')
_CITATION = re.compile(" ?\ue200[^\ue200\ue201]*\ue201|[\ue203\ue204\ue206]|【[\\d:]+†[^【】]*】")
_NOT_DIALOGUE = {
    "thoughts": REASONING,
    "reasoning_recap": REASONING,
    "user_editable_context": "custom instructions",
}


def read_conversation(fields: dict[str, Any], skipped: Skipped) -> Conversation:
    key = fields.get("conversation_id") or fields.get("id")
    conversation = exported("chatgpt", key, fields.get("title"), fields.get("create_time"))
    nodes = {key: node for key, node in fields["mapping"].items() if isinstance(node, dict)}
    said = {key: node["message"] for key, node in nodes.items() if isinstance(node.get("message"), dict)}
    parents = {key: node.get("parent") for key, node in nodes.items()}
    leaf: str | None = as_text(fields.get("current_node"))
    if leaf not in nodes:
        leaf = newest_leaf(parents, {key: said.get(key, {}).get("create_time") for key in nodes})

    current = [said[key] for key in branch(parents, leaf) if key in said]
    skipped["message on an abandoned branch"] += len(said) - len(current)
    for entry in current:
        with skipping(skipped, conversation.place):
            if reason := _why_not_dialogue(entry):
                skipped[reason] += 1
            elif (text := _text(entry, skipped)).strip():
                conversation.add(_message(entry, text), entry.get("create_time"))
            else:
                skipped[EMPTY_MESSAGE] += 1
    return conversation


def _why_not_dialogue(entry: dict[str, Any]) -> str | None:
    kind = role_name(entry["content"].get("content_type", "text"))
    if kind in _NOT_DIALOGUE:
        return _NOT_DIALOGUE[kind]
    if (entry.get("metadata") or {}).get("is_visually_hidden_from_conversation"):
        return "message that ChatGPT hides"
    # Calls have no ids and any number of results, so no provider would take them as tool messages.
    if role_name(entry["author"]["role"]) == "tool" or role_name(entry.get("recipient")) not in ("", "all"):
        return "step of ChatGPT's own tools"
    return None if kind in ("text", "multimodal_text", "code") else "content that is not dialogue"


def _text(entry: dict[str, Any], skipped: Skipped) -> str:
    content = entry["content"]
    parts = content.get("parts") or [content.get("text")]
    texts = []
    for part in filter(None, parts if isinstance(parts, list) else [parts]):
        text = part if isinstance(part, str) else as_text(part.get("text"))
        if not text and "audio" not in as_text(part.get("content_type")):  # speech has its transcript
            skipped[ATTACHMENT] += 1
            text = "[image not imported]"
        texts.append(_without_citations(text))
    for file in (entry.get("metadata") or {}).get("attachments") or ():
        if not as_text(file.get("mime_type")).startswith("image/"):  # images are among the parts
            skipped[ATTACHMENT] += 1
            texts.append(f"[file not imported: {file.get('name')}]")
    return "\n\n".join(filter(None, texts))


def _without_citations(text: str) -> str:
    # Most texts have none, and looking for a character is many times quicker than the pattern.
    if not any(sign in text for sign in "\ue200\ue203\ue204\ue206†"):
        return text
    return _CITATION.sub("", _ENTITY.sub(r"\1", text))


def _message(entry: dict[str, Any], text: str) -> BaseMessage:
    role = role_name(entry["author"]["role"])
    if role == "assistant":
        model = as_text((entry.get("metadata") or {}).get("model_slug"))
        return AIMessage(text, response_metadata={"model_name": model} if model else {})
    return HumanMessage(text) if role == "user" else {"system": SystemMessage}[role](text)
