"""The steps of a turn: ask the model, recover from a failure, run the tools."""

from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from longtalk.app.agent import Agent
from longtalk.app.recovery import Recovery
from longtalk.app.reply import ReplyStream, calls_tools, whole_reply
from longtalk.util._base import sync
from longtalk.util.errors import ModelError
from longtalk.util.history.history import Session
from longtalk.util.memory import Memory, Window
from longtalk.util.recall.tools import in_session


class Turn:
    """With `emit`, the reply is streamed to it."""

    def __init__(
        self, agent: Agent, session: Session, config: RunnableConfig, emit: sync.Emit[AIMessageChunk] | None
    ) -> None:
        self._agent = agent
        self._recovery = Recovery(agent, session)
        self._config = in_session(config, session)
        self._emit = emit
        self._stream: ReplyStream | None = None
        self._rounds = 0

    @property
    def memory(self) -> Memory:
        return self._recovery.memory

    @property
    def may_recall(self) -> bool:
        return self._recovery.may_recall

    async def ask(self, request: list[BaseMessage]) -> AIMessage:
        """The model's whole, usable reply, or a ModelError."""
        model = (None if self._out_of_rounds else self._agent.model_with_tools) or self._agent.model
        if self._emit:
            reply = await self._streamed(model, request, self._emit)
        else:
            reply = await whole_reply(model, self._agent.model, request, self._config)
        await self._recovery.succeeded()
        return await self._stop(reply) if self._out_of_rounds and calls_tools(reply) else reply

    async def recover(self, error: ModelError, window: Window) -> None:
        if self._stream and self._stream.has_text:  # the reader would see the answer begin twice
            await self._recovery.give_up(error)
        await self._recovery.after(error, window)

    async def run_tools(self, reply: AIMessage) -> None:
        self._rounds += 1
        if self._emit and reply.text.strip():
            await self._emit(AIMessageChunk(content="\n\n"))  # or the next round's text would run on
        if self._out_of_rounds:
            await self.memory.aadd(*self._agent.toolbox.decline(reply))
        else:
            await self._agent.toolbox.run(reply, self._config, self.memory.aadd)

    @property
    def _out_of_rounds(self) -> bool:
        return self._rounds > self._agent.max_tool_rounds

    async def _streamed(
        self, model: Runnable[Any, Any], request: list[BaseMessage], emit: sync.Emit[AIMessageChunk]
    ) -> AIMessage:
        stream = self._stream = ReplyStream(emit)
        try:
            return await stream.receive(model, self._agent.model, request, self._config)
        except BaseException as stop:
            # Ctrl-C, a cancellation or a reader that left is no failure, so what was said is kept.
            if not isinstance(stop, Exception) and (partial := stream.so_far()):
                await self.memory.aadd(partial)
            raise

    async def _stop(self, reply: AIMessage) -> AIMessage:
        """End the turn for a model that still calls tools, with none on offer."""
        text = reply.text.strip() or f"I stopped after {self._agent.max_tool_rounds} rounds of tool calls."
        if self._emit and not reply.text.strip():
            await self._emit(AIMessageChunk(content=text, chunk_position="last"))
        metadata = {"finish_reason": "max_tool_rounds"}
        return AIMessage(text, response_metadata=metadata, usage_metadata=reply.usage_metadata)
