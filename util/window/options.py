"""The rules by which windows are made: the caller's options, checked."""

import json
from collections.abc import Sequence
from typing import Any

from longtalk.util.errors import UsageError
from longtalk.util.window.clip import Clipper
from longtalk.util.window.strategy import strategy_named
from longtalk.util.window.tokens import Meter, TokenCounter


class Rules:
    def __init__(
        self,
        *,
        tools: Sequence[Any],
        strategy: str,
        budget: int,
        max_messages: int | None,
        token_counter: TokenCounter | None,
        shared_pins: Sequence[str],
        clip_chars: int,
    ) -> None:
        for name, value in (("budget", budget), ("max_messages", max_messages), ("clip_chars", clip_chars)):
            check_count(name, value)
        if isinstance(shared_pins, str):
            raise UsageError("shared_pins is one string. Give a list of them.")
        self.strategy = strategy_named(strategy)
        self.budget = budget
        self.max_messages = max_messages
        self.token_counter = token_counter
        self.shared_pins = tuple(shared_pins)
        schemas = tool_schemas(tools)
        self.tools = json.dumps(schemas, ensure_ascii=False, default=str) if schemas else ""
        readable = any(schema.get("function", schema).get("name") == "read_output" for schema in schemas)
        self.clipper = Clipper(Meter(token_counter), budget, clip_chars, readable)
        # Stored with the window's start, which means nothing under other limits.
        self.limits = f"{budget}/{max_messages or '-'}/{self.strategy.largest_recall}"


def check_count(name: str, value: int | None) -> None:
    if value is not None and (not isinstance(value, int) or value < 1):
        raise UsageError(f"{name} is {value!r}. Give a whole number, 1 or more.")


def tool_schemas(tools: Sequence[Any]) -> list[dict[str, Any]]:
    if not tools:
        return []
    from langchain_core.utils.function_calling import convert_to_openai_tool  # slow to import

    return [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in tools]
