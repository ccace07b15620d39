"""The options by which windows are made. `Memory`, the chain and the middleware all use this class."""

import copy
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from langchain_core.messages import BaseMessage, message_to_dict

from longtalk.util.errors import UsageError
from longtalk.util.llm.limits import budget_for
from longtalk.util.llm.models import Model, invoke_unstreamed
from longtalk.util.llm.target import Target, target_of
from longtalk.util.log.records import Record
from longtalk.util.log.turn_lock import DEFAULT_WAIT_SECONDS
from longtalk.util.window.clip import DEFAULT_CLIP_CHARS
from longtalk.util.window.context import Context, Template, check_template, check_variables, context_text
from longtalk.util.window.strategy import STRATEGIES, Shares, Strategy
from longtalk.util.window.tokens import TokenCounter

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.runnables import RunnableConfig


Scope = Literal["session", "user"]
"""How far memory reaches: one session, or all sessions of its user."""

# Sends a request for a summary to a model.
Sender = Callable[[Model, list[BaseMessage], "RunnableConfig"], Awaitable[Any]]


@dataclass(frozen=True)
class Options:
    """`Memory` documents each field. A wrong value is refused here, before any turn begins."""

    system: "str | Template | None" = None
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
    auto_compact: bool | Literal["after"] = True
    model: Model | None = None
    scope: Scope = "session"
    clock: bool | None = None

    # These hold for one turn, and are never stored.
    context: str = ""
    variables: Mapping[str, Any] = field(default_factory=dict)
    # What is sent in the place of stored messages, by their ids, since another middleware changed them.
    edits: Mapping[int, Sequence[BaseMessage]] = field(default_factory=dict)
    system_blocks: Sequence[Any] = ()  # `system`, where an agent gave it as content blocks
    reserved: int = 0  # tokens that later middleware adds
    send_summary: Sender = invoke_unstreamed

    def __post_init__(self) -> None:
        if not isinstance(self.system, str | None):
            check_template(self.system)
        if self.scope not in ("session", "user"):
            raise UsageError(f"There is no scope {self.scope!r}. Use 'session' or 'user'.")
        if isinstance(self.auto_compact, str) and self.auto_compact != "after":
            raise UsageError(f"auto_compact is {self.auto_compact!r}. Give True, False or 'after'.")
        if self.strategy not in STRATEGIES:
            raise UsageError(f"There is no strategy {self.strategy!r}. Use one of: {', '.join(STRATEGIES)}.")
        for name in ("budget", "max_messages", "clip_chars"):
            check_count(name, getattr(self, name))
        if isinstance(self.shared_pins, str):
            raise UsageError("shared_pins is one string. Give a list of them.")

    def for_turn(self, context: Context, variables: Mapping[str, Any]) -> "Options":
        """These options with what a caller gave beside the question."""
        if self.template:
            check_variables(self.template, {**self.variables, **variables})
        elif variables:
            raise UsageError(
                f"Nothing takes {', '.join(variables)}: only a system template has variables. "
                "Give `system` as a PromptTemplate, or send the text as `context`."
            )
        if not (context or variables):
            return self
        options = copy.copy(self)  # which keeps the tools' schemas, as `replace` would not
        vars(options).update(context=context_text(context), variables=variables)
        return options

    def edited(self, records: Iterable[Record]) -> list[Record]:
        """The records as a model may see them."""
        if not self.edits:
            return list(records)
        return [each for record in records for each in _in_place_of(record, self.edits.get(record.id))]

    @property
    def template(self) -> "Template | None":
        return None if isinstance(self.system, str) else self.system

    @property
    def has_clock(self) -> bool:
        return self.scope == "user" if self.clock is None else self.clock

    @property
    def shares(self) -> Shares:
        shares = STRATEGIES[self.strategy]
        return shares.across_sessions() if self.scope == "user" else shares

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

    @property
    def target(self) -> Target:
        """Never cached, since a client may learn from a refusal to use another API."""
        return target_of(self.model, self.tool_schemas)

    def has_tool(self, name: str) -> bool:
        return any(schema.get("function", schema).get("name") == name for schema in self.tool_schemas)


class KeywordOptions(TypedDict, total=False):
    """For type checkers: the options that `create_chain` takes by keyword only."""

    shared_pins: Sequence[str]
    clip_chars: int
    lock_timeout: float
    auto_compact: bool | Literal["after"]
    scope: Scope
    clock: bool | None


class WindowOptions(KeywordOptions, total=False):
    """For type checkers: those, and the rest of the options that the middleware takes."""

    system: "str | Template | None"
    strategy: Strategy
    max_messages: int | None
    token_counter: TokenCounter | None
    summary_model: Model | None
    embeddings: "Embeddings | None"


def check_count(name: str, value: int | None) -> None:
    if value is not None and (not isinstance(value, int) or value < 1):
        raise UsageError(f"{name} is {value!r}. Give a whole number, 1 or more.")


def _in_place_of(record: Record, messages: Sequence[BaseMessage] | None) -> list[Record]:
    if messages is None or record.redacted:  # the edit was made from words that are erased
        return [record]
    return [replace(record, form=message_to_dict(message), stored=None) for message in messages]
