"""A plain list of messages, in OpenAI's form or LangChain's."""

import json
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import BaseMessage

from longtalk.util.formats.conversation import Conversation, Skipped, role_name, skipping
from longtalk.util.history.messages import read_messages, read_stored_message

_ROLES = {"model": "assistant", "bot": "assistant", "ai": "assistant", "human": "user"}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_KEPT_FIELDS = ("name", "tool_call_id", "function_call", "reasoning_content", "refusal")
_TIME_FIELDS = ("time", "timestamp", "created_at")


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_body = any(name in value for name in ("content", "data", "text", "tool_calls", "function_call"))
    return has_body and ("role" in value or "type" in value)


def add_messages(conversation: Conversation, forms: Iterable[Any], skipped: Skipped) -> Conversation:
    for form in forms:
        with skipping(skipped, conversation.place):
            is_langchain = "type" in form and ("data" in form or "text" in form)
            message = read_stored_message(form) if is_langchain else _read_openai(form)
            conversation.add(message, next(filter(None, map(form.get, _TIME_FIELDS)), None))
    return conversation


def _read_openai(form: dict[str, Any]) -> BaseMessage:
    if not is_message(form):
        raise ValueError("not a message")
    role = role_name(form.get("role") or form["type"])
    role = _ROLES.get(role, role)
    content = form.get("content", form.get("text"))
    seed = {name: form[name] for name in _KEPT_FIELDS if form.get(name) is not None}
    seed |= {"role": role, "content": _content(content)}
    if role not in _KNOWN_ROLES:
        seed["type"] = "chat"
    elif role == "assistant":
        calls = [_call(call) for call in form.get("tool_calls") or ()]
        seed["tool_calls"] = [call for call in calls if isinstance(call["args"], dict)]
        seed["invalid_tool_calls"] = [call for call in calls if not isinstance(call["args"], dict)]
    return read_messages([seed])[0][0]


def _content(content: Any) -> str | list[Any]:
    if isinstance(content, list):
        return [_block(block) for block in content]
    if content is None or isinstance(content, str):
        return content or ""
    return json.dumps(content, ensure_ascii=False)  # a tool's result that was never made text


def _block(block: Any) -> Any:
    """Some training sets write `value` for `text`, and the Responses API has its own names for the type."""
    if isinstance(block, dict) and "text" not in block and isinstance(block.get("value"), str):
        return {"type": "text", "text": block["value"]}
    if isinstance(block, dict) and block.get("type") in ("input_text", "output_text"):
        return {"type": "text", "text": block["text"]}
    return block


def _call(call: dict[str, Any]) -> dict[str, Any]:
    """Arguments that are not a JSON object stay as the text they were."""
    function = call.get("function", call)
    arguments = function.get("arguments", function.get("args")) or {}
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = None
    args = parsed if isinstance(parsed, dict) else str(arguments)
    return {"id": call.get("id"), "name": function["name"], "args": args}
