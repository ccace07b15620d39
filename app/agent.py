"""What all turns of a chain share: its settings, and what it has learned of the model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding

from longtalk.app.reply import Explained
from longtalk.app.tool_calls import Toolbox
from longtalk.util._base.logging import logger
from longtalk.util.errors import UsageError
from longtalk.util.history import open_history
from longtalk.util.history.history import Session
from longtalk.util.llm import limits
from longtalk.util.memory import Memory
from longtalk.util.window.options import check_count
from longtalk.util.window.recovery import Guesses

DEFAULT_TOOL_ROUNDS = 32


class Agent:
    def __init__(
        self,
        model: BaseChatModel,
        summary_model: BaseChatModel,
        tools: Sequence[Any],
        budget: int | None,
        max_tool_rounds: int,
        memory_options: dict[str, Any],
    ) -> None:
        if not isinstance(model, Runnable):
            raise UsageError(f"The model is a {type(model).__name__}. Give a LangChain chat model.")
        check_count("budget", budget)
        check_count("max_tool_rounds", max_tool_rounds)
        Memory(open_history(), **memory_options)  # so that a wrong option fails now, not in a turn
        self.model = model
        self.toolbox = Toolbox(tools)
        self.max_tool_rounds = max_tool_rounds
        self.model_with_tools = self._bind_tools()
        self.guesses = Guesses()
        self._budget = budget
        self._memory_options = {"summary_model": Explained(summary_model), **memory_options}

    def memory(self, session: Session, most: int | None = None, **changes: Any) -> Memory:
        budget = self.guesses.capped(session, limits.budget_for(self.model, self._budget), most)
        tools = self.toolbox.schemas if self.model_with_tools else ()
        options = self._memory_options | changes
        return Memory(session, tools=tools, budget=budget, **options)  # type: ignore[arg-type]

    def give_up_tools(self) -> None:
        self.model_with_tools = None
        logger.warning("This model can't use tools, so it gets none.")

    def _bind_tools(self) -> Runnable[Any, Any] | None:
        if not self.toolbox.schemas:
            return None
        if not hasattr(self.model, "bind_tools"):
            raise UsageError(
                f"A {type(self.model).__name__} can't be given tools. Give the chat model itself; "
                "the chain does its own retries."
            )
        if (getattr(self.model, "profile", None) or {}).get("tool_calling") is not False:
            with suppress(NotImplementedError):
                bound = self.model.bind_tools(self.toolbox.tools)
                # bind_tools forgets what `model.bind(temperature=0)` had set.
                earlier = self.model.kwargs if isinstance(self.model, RunnableBinding) else {}
                return bound.bind(**{**earlier, **getattr(bound, "kwargs", {})}) if earlier else bound
        self.give_up_tools()
        return None
