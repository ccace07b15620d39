"""Running the tools that a reply calls. Whatever goes wrong goes back to the model, to correct."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig
from langchain_core.tools import BaseTool, tool
from pydantic import ValidationError

from longtalk.app.reply import Emit, calls_tools
from longtalk.util._base import sync
from longtalk.util._base.logging import logger
from longtalk.util.errors import UsageError
from longtalk.util.llm.models import Model
from longtalk.util.memory import Window
from longtalk.util.window.options import check_count

Call = ToolCall | InvalidToolCall


DEFAULT_TOOL_ROUNDS = 32


class Toolbox:
    """A model's tools, and the limit on how many rounds of calls one turn may make."""

    def __init__(self, model: Model, tools: Sequence[Any], most_rounds: int) -> None:
        if not isinstance(model, Runnable):
            raise UsageError(f"The model is a {type(model).__name__}. Give a LangChain chat model.")
        check_count("max_tool_rounds", most_rounds)
        self._most_rounds = most_rounds
        made = [_as_tool(each) for each in tools]
        self._named = {each.name: each for each in made}
        if len(self._named) < len(made):
            raise UsageError("Two tools have the same name. Rename one.")
        self._model = model
        self._with_tools = _bind_tools(model, made) if made else None
        self.offered = made if self._with_tools else []

    def model_for(self, window: Window, rounds: int) -> Model:
        """The model with its tools, unless it has refused them, or has used up its rounds and must answer."""
        offers = rounds <= self._most_rounds and "tools" not in window.without
        return self._with_tools if offers and self._with_tools else self._model

    async def within_limit(self, reply: AIMessage, rounds: int, emit: Emit | None) -> AIMessage:
        """The reply; or one that ends the turn, if the model still calls tools with none on offer."""
        if rounds <= self._most_rounds or not calls_tools(reply):
            return reply
        text = reply.text.strip() or f"I stopped after {self._most_rounds} rounds of tool calls."
        if emit and not reply.text.strip():
            await emit(AIMessageChunk(content=text, chunk_position="last"))
        metadata = {"finish_reason": "max_tool_rounds"}
        return AIMessage(text, response_metadata=metadata, usage_metadata=reply.usage_metadata)

    async def run(
        self,
        reply: AIMessage,
        rounds: int,
        config: RunnableConfig,
        store: sync.Emit[ToolMessage],
        emit: Emit | None,
    ) -> None:
        """Run the reply's calls side by side, and store each result as it comes."""
        if emit and reply.text.strip():
            await emit(AIMessageChunk(content="\n\n"))  # or the next round's text would run on

        async def run_one(call: Call) -> ToolMessage:
            if rounds >= self._most_rounds:
                return _failure(
                    call, "Not run: this turn has used up its tool calls. Answer now, with what you have."
                )
            return await self._run_one(call, config)

        calls: list[Call] = [*reply.tool_calls, *reply.invalid_tool_calls]
        await sync.in_parallel(run_one, calls, store)

    async def _run_one(self, call: Call, config: RunnableConfig) -> ToolMessage:
        chosen = self._named.get(call["name"] or "")
        if chosen is None or not isinstance(call["args"], dict):
            reason = (
                "Its arguments were not a whole JSON object. Call it again."
                if chosen
                else f"There is no such tool. The tools are: {', '.join(self._named) or 'none'}."
            )
            # No tool starts, so no callback would tell of it.
            fault = "its arguments were malformed" if chosen else "there is no such tool"
            logger.warning("The model's call to %r was not run, as %s. It was told so.", call["name"], fault)
            return _failure(call, reason)
        try:
            result = await _invoke(chosen, {**call, "id": call["id"] or "", "type": "tool_call"}, config)
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return _failure(call, f"Wrong arguments ({faults}). Correct them and call it again.")
        except Exception as error:
            return _failure(call, f"{type(error).__name__}: {error}")
        if isinstance(result, ToolMessage):
            return result
        return ToolMessage(str(result), tool_call_id=call["id"] or "", name=chosen.name)


async def _invoke(chosen: BaseTool, call: dict[str, Any], config: RunnableConfig) -> Any:
    if getattr(chosen, "func", True) is None:  # it is only async
        return await sync.wait_for(chosen.ainvoke(call, config))
    return await sync.invoke(chosen, call, config)


def _as_tool(given: Any) -> BaseTool:
    if isinstance(given, BaseTool):
        return given
    try:
        made = tool(given) if callable(given) else None
    except ValueError as error:
        raise UsageError(f"{given!r} can't be a tool: {error}") from error
    if not isinstance(made, BaseTool):
        raise UsageError(f"{given!r} is no tool. Give a LangChain tool, or a function with a docstring.")
    return made


def _bind_tools(model: Model, tools: list[BaseTool]) -> Model | None:
    """None if the model can't use tools."""
    if not hasattr(model, "bind_tools"):
        raise UsageError(
            f"A {type(model).__name__} can't be given tools. Give the chat model itself; "
            "the chain does its own retries."
        )
    if (getattr(model, "profile", None) or {}).get("tool_calling") is not False:
        with suppress(NotImplementedError):
            bound: Model = model.bind_tools(tools)
            # bind_tools forgets what `model.bind(temperature=0)` had set.
            earlier = model.kwargs if isinstance(model, RunnableBinding) else {}
            return bound.bind(**{**earlier, **getattr(bound, "kwargs", {})}) if earlier else bound
    logger.warning("This model can't use tools, so it gets none.")
    return None


def _failure(call: Call, reason: str) -> ToolMessage:
    return ToolMessage(f"Error: {reason}", tool_call_id=call["id"] or "", name=call["name"], status="error")
