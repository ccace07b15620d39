"""Tool calls read strictly. LangChain completes arguments that were cut off, and those must never run."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call


def set_calls(message: AIMessage, calls: Iterable[Mapping[str, Any]], finish: object) -> None:
    """Give the message these calls, each a `name`, an `id` and `args` as they came."""
    message.tool_calls, message.invalid_tool_calls = [], []
    # No arguments at all are fine, unless the reply ran out of room before them.
    if_empty = "" if finish == "length" else "{}"
    for call in calls:
        text = argument_text(call["args"])
        try:
            arguments = json.loads(text or if_empty, strict=False)
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            message.tool_calls.append(tool_call(name=call["name"] or "", args=arguments, id=call["id"]))
        else:
            message.invalid_tool_calls.append(invalid_tool_call(name=call["name"], args=text, id=call["id"]))


def argument_text(arguments: object) -> str | None:
    """Some servers send the value itself, where JSON text belongs."""
    return arguments if isinstance(arguments, str | None) else json.dumps(arguments, ensure_ascii=False)
