"""The chain that the settings describe, with as many tools as its model and its budget allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from longtalk import BudgetError, UsageError
from longtalk.app.cli.chat.models import Models
from longtalk.app.models.endpoint import EMBEDDED
from longtalk.app.settings import Settings

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

    from longtalk import Chain, History


@dataclass(frozen=True)
class Recipe:
    """All that a chain is made from. A chain serves for as long as its recipe stays equal."""

    settings: Settings
    models: Models
    history: History
    system: str | None  # None keeps the session's own
    pins: Sequence[str]
    budget: int | None  # the user's, or one that holds a large attachment
    scope: Literal["user", "session"]
    clock: bool
    schema: dict[str, Any] | None

    @property
    def skips_summaries(self) -> bool:
        """A tiny model's summaries spoil its later answers, so it writes them only if the user says so."""
        models = self.models.get()
        can = (models.chat.metadata or {}).get("can_summarise", True)
        return not (can or models.summary) and self.settings.sources["strategy"] == "default"

    def build(self, warn: Callable[[str], None]) -> Chain:
        """Raises BudgetError if the system prompt can't fit."""
        from longtalk import file_tools, memory_tools

        chain = self._chain(())
        budget = chain.memory().preview(recall=False).budget
        if not self.settings.tools or self.schema:  # with both, each question would cost two requests
            return chain
        if (self.models.get().chat.profile or {}).get("tool_calling") is False:
            if self.models.endpoints[0].label != EMBEDDED:  # the stand-in has said so as it started
                warn(f"{self.models.label} can't use tools, so it gets none.")
            return chain
        closed = filter(None, [self.settings.location])
        with_tools = self._chain([*file_tools(closed=closed), *memory_tools()])
        try:
            if with_tools.memory().preview(recall=False).parts["tools"] <= budget / 2:
                return with_tools
        except BudgetError:
            pass
        warn(f"A budget of {budget:,} tokens has no room for tools, so the model gets none.")
        return chain

    def _chain(self, tools: Sequence[Any]) -> Chain:
        models, settings = self.models.get(), self.settings
        from longtalk import create_chain

        return create_chain(
            models.chat,
            self.history,
            system=self.system,
            tools=tools,
            strategy=settings.strategy,
            budget=self.budget,
            max_messages=settings.max_messages,
            summary_model=self.models.summariser(),
            embeddings=models.embeddings or self._default_embeddings(),
            scope=self.scope,
            clock=self.clock,
            response_format=self.schema,
            shared_pins=self.pins,
            clip_chars=settings.clip_chars,
            auto_compact=not self.skips_summaries,
        )

    def _default_embeddings(self) -> Embeddings | None:
        """Across many chats, words alone miss too much. The local model serves if its extra is installed."""
        from longtalk import local_embeddings

        if self.scope == "user" and self.settings.sources["embeddings"] == "default":
            with suppress(UsageError):
                return local_embeddings()
        return None
