"""The steps of a turn: ask the model, recover from a failure, run the tools."""

import random
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from app.reply import Explained, ReplyStream, checked
from app.toolbox import Toolbox
from util import flow, limits
from util.errors import (
    BudgetError,
    ContentRefusedError,
    ContextOverflowError,
    ModelError,
    ToolsRefusedError,
    TransientModelError,
    UsageError,
)
from util.history.session import Session
from util.memory import Memory, Window, check_options
from util.notices import logger

DEFAULT_TOOL_ROUNDS = 32
MOST_WAITS = 3
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 60.0
MOST_SHRINKS = 6
SHRINK_TO = 0.7


class Agent:
    """What all turns of a chain share: its settings, and what it has learned of the model."""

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
        check_options(budget=budget, **memory_options)
        self.model = model
        self.toolbox = Toolbox(tools)
        self.max_tool_rounds = max_tool_rounds
        self.ceiling: int | None = None  # guessed from an overflow that named no limit
        self._budget = budget
        self._memory_options = {"summary_model": Explained(summary_model), **memory_options}
        self.model_with_tools = self._bind_tools()

    def memory(self, session: Session, most: int | None = None, **changes: Any) -> Memory:
        budget = min(filter(None, (limits.budget_for(self.model, self._budget), self.ceiling, most)))
        tools = self.toolbox.schemas if self.model_with_tools else ()
        return Memory(session, tools=tools, budget=budget, **self._memory_options | changes)  # type: ignore[arg-type]

    def give_up_tools(self) -> None:
        self.model_with_tools = None
        logger.warning("This model can't use tools, so it gets none.")

    def _bind_tools(self) -> Runnable[Any, Any] | None:
        if not self.toolbox.schemas:
            return None
        try:
            if (getattr(self.model, "profile", None) or {}).get("tool_calling") is not False:
                return self.model.bind_tools(self.toolbox.tools)
        except (NotImplementedError, AttributeError):
            pass
        self.give_up_tools()
        return None


class Turn:
    def __init__(
        self, agent: Agent, session: Session, config: RunnableConfig, emit: flow.Emit[AIMessageChunk] | None
    ) -> None:
        self.memory = agent.memory(session)
        self._agent = agent
        self._session = session
        self._config = config
        self._emit = emit
        self._rounds = self._waits = self._shrinks = 0
        self._answer_begun = False
        self._isolated = False
        self._ceiling: int | None = None

    async def ask(self, request: list[BaseMessage]) -> AIMessage:
        """The model's whole, usable reply, or a ModelError."""
        out_of_rounds = self._rounds > self._agent.max_tool_rounds
        model = (None if out_of_rounds else self._agent.model_with_tools) or self._agent.model
        if self._emit:
            reply = await self._stream(model, request, self._emit)
        else:
            reply = checked(await flow.invoke(Explained(model, self._agent.model), request, self._config))
        if self._ceiling:  # only an answer proves that size was the trouble
            self._agent.ceiling = self._ceiling
        if self._isolated:  # the cause did lie earlier, so later turns must not go back there
            await flow.call(self._agent.memory(self._session).restart_window)
        if out_of_rounds and (reply.tool_calls or reply.invalid_tool_calls):
            return await self._stop(reply)
        return reply

    async def run_tools(self, reply: AIMessage) -> None:
        self._rounds += 1
        self._waits = 0
        if self._rounds > self._agent.max_tool_rounds:
            await self.memory.aadd(*self._agent.toolbox.decline(reply))
        else:
            await self._agent.toolbox.run(reply, self._config, self.memory.aadd)

    async def recover(self, error: ModelError, window: Window) -> None:
        """Return if the request is worth another try; raise if not."""
        if isinstance(error, ContentRefusedError):
            await flow.call(self._after_refusal, error)
        elif self._answer_begun:
            raise error  # the reader would see the answer begin twice
        elif isinstance(error, ContextOverflowError):
            await flow.call(self._shrink, error, window)
        elif isinstance(error, TransientModelError):
            await self._wait(error)
        elif isinstance(error, ToolsRefusedError) and self._agent.model_with_tools:
            self._agent.give_up_tools()
            self.memory = self._agent.memory(self._session, window.budget)
        else:
            raise error

    async def _stream(
        self, model: Runnable[Any, Any], request: list[BaseMessage], emit: flow.Emit[AIMessageChunk]
    ) -> AIMessage:
        stream = ReplyStream(emit)
        try:
            return await stream.receive(model, self._agent.model, request, self._config)
        except ModelError:
            self._answer_begun = stream.has_text
            raise
        except BaseException:  # Ctrl-C, a cancellation, or a reader that stopped
            if partial := stream.so_far():
                await self.memory.aadd(partial)
            raise

    async def _wait(self, error: TransientModelError) -> None:
        seconds = error.retry_after
        if seconds is None:
            seconds = FIRST_WAIT_SECONDS * 2**self._waits * random.uniform(0.8, 1.2)
        self._waits += 1
        if self._waits > MOST_WAITS or seconds > LONGEST_WAIT_SECONDS:
            raise error
        cause = str(error).rpartition(". Try again")[0] or str(error).rstrip(".")
        logger.warning("%s. Waiting %.0f s for retry %d of %d.", cause, seconds, self._waits, MOST_WAITS)
        await flow.sleep(seconds)

    def _shrink(self, error: ContextOverflowError, window: Window) -> None:
        self._shrinks += 1
        # A limit that is news may be all it takes. Otherwise our count was too low, by an unknown amount.
        known = limits.request_limit(self._agent.model) or window.tokens
        smaller = known if known < window.tokens else int(window.tokens * SHRINK_TO)
        memory = self._agent.memory(self._session, max(smaller, 1))
        try:
            memory.preview()
        except BudgetError:
            raise error from None
        if self._shrinks > MOST_SHRINKS:
            raise error
        self.memory, self._ceiling = memory, None if error.limit else smaller
        logger.info("The request was too large; trying again within %d tokens", smaller)

    def _after_refusal(self, error: ContentRefusedError) -> None:
        """Keep the question out of later requests. After two refusals in a row, suspect older messages."""
        session = self._session
        question = session.last_turn()[0]
        before = session.last_turn(question.id)
        if (
            self._isolated
            or self._answer_begun
            or not (before and session.head().view.withholds(before[0].id))
        ):
            session.withhold_last_turn()
            raise error
        logger.warning("Refused again, so the cause may lie earlier. Trying without the earlier messages.")
        self._isolated = True
        self.memory = self._agent.memory(session, strategy="trim", max_messages=1)

    async def _stop(self, reply: AIMessage) -> AIMessage:
        """End the turn for a model that still calls tools, with none on offer."""
        text = reply.text.strip() or f"I stopped after {self._agent.max_tool_rounds} rounds of tool calls."
        if self._emit and not reply.text.strip():
            await self._emit(AIMessageChunk(content=text, chunk_position="last"))
        metadata = {"finish_reason": "max_tool_rounds"}
        return AIMessage(text, response_metadata=metadata, usage_metadata=reply.usage_metadata)
