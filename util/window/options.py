"""The options by which windows are made. `Memory`, the chain and the middleware all use this class."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict

from longtalk.util.errors import UsageError
from longtalk.util.llm.limits import budget_for
from longtalk.util.llm.models import Model
from longtalk.util.llm.target import Target, target_of
from longtalk.util.log.turn_lock import DEFAULT_WAIT_SECONDS
from longtalk.util.window.clip import DEFAULT_CLIP_CHARS
from longtalk.util.window.strategy import STRATEGIES, Shares, Strategy
from longtalk.util.window.tokens import TokenCounter

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings


@dataclass(frozen=True)
class Options:
    """`Memory` documents each field. A wrong value is refused here, before any turn begins."""

    system: str | None = None
    tools: Sequence[Any] = ()
    strategy: Strategy = "trim"
    budget: int | None = None
    max_messages: int | None = None
    token_counter: TokenCounter | None = None
    summary_model: Model | None = None
    embeddings: "Embeddings | None" = None
    shared_pins: Sequence[str] = ()
    clip_chars: int = DEFAULT_CLIP_CHARS
    lock_timeout: float = DEFAULT_WAIT_SECONDS
    auto_compact: bool = True
    model: Model | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.system, str | None):
            raise UsageError(f"system is a {type(self.system).__name__}. Give the prompt as a string.")
        if self.strategy not in STRATEGIES:
            raise UsageError(f"There is no strategy {self.strategy!r}. Use one of: {', '.join(STRATEGIES)}.")
        for name in ("budget", "max_messages", "clip_chars"):
            check_count(name, getattr(self, name))
        if isinstance(self.shared_pins, str):
            raise UsageError("shared_pins is one string. Give a list of them.")

    @property
    def shares(self) -> Shares:
        return STRATEGIES[self.strategy]

    @property
    def most_tokens(self) -> int:
        """The budget that was asked for, as far as the model is known to take it."""
        return budget_for(self.model, self.budget)

    @cached_property
    def tool_schemas(self) -> list[dict[str, Any]]:
        if not self.tools:
            return []
        from langchain_core.utils.function_calling import convert_to_openai_tool  # slow to import

        return [tool if isinstance(tool, dict) else convert_to_openai_tool(tool) for tool in self.tools]

    @cached_property
    def tools_json(self) -> str:
        return json.dumps(self.tool_schemas, ensure_ascii=False, default=str) if self.tools else ""

    @cached_property
    def target(self) -> Target:
        return target_of(self.model, self.tool_schemas)

    def has_tool(self, name: str) -> bool:
        return any(schema.get("function", schema).get("name") == name for schema in self.tool_schemas)


class KeywordOptions(TypedDict, total=False):
    """For type checkers: the options that `create_chain` takes by keyword only."""

    shared_pins: Sequence[str]
    clip_chars: int
    lock_timeout: float
    auto_compact: bool


class WindowOptions(KeywordOptions, total=False):
    """For type checkers: those, and the rest of the options that the middleware takes."""

    system: str | None
    strategy: Strategy
    max_messages: int | None
    token_counter: TokenCounter | None
    summary_model: Model | None
    embeddings: "Embeddings | None"


def check_count(name: str, value: int | None) -> None:
    if value is not None and (not isinstance(value, int) or value < 1):
        raise UsageError(f"{name} is {value!r}. Give a whole number, 1 or more.")
