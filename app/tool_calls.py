"""Running the tools that a reply calls. Whatever goes wrong goes back to the model, to correct."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, InvalidToolCall, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, tool
from pydantic import ValidationError

from longtalk.util._base import sync
from longtalk.util._base.logging import logger
from longtalk.util.errors import UsageError
from longtalk.util.window.options import tool_schemas

Call = ToolCall | InvalidToolCall


class Toolbox:
    def __init__(self, tools: Sequence[Any]) -> None:
        self.tools = [_as_tool(each) for each in tools]
        self.schemas = tool_schemas(self.tools)
        self._named = {each.name: each for each in self.tools}
        if len(self._named) < len(self.tools):
            raise UsageError("Two tools have the same name. Rename one.")

    async def run(self, reply: AIMessage, config: RunnableConfig, store: sync.Emit[ToolMessage]) -> None:
        """Run the calls side by side, and store each result as it comes."""

        async def run_one(call: Call) -> ToolMessage:
            return await self._run_one(call, config)

        await sync.in_parallel(run_one, _calls(reply), store)

    def decline(self, reply: AIMessage) -> list[ToolMessage]:
        reason = "Not run: this turn has used up its tool calls. Answer now, with what you have."
        return [_failure(call, reason) for call in _calls(reply)]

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


def _calls(reply: AIMessage) -> list[Call]:
    return [*reply.tool_calls, *reply.invalid_tool_calls]


def _failure(call: Call, reason: str) -> ToolMessage:
    return ToolMessage(f"Error: {reason}", tool_call_id=call["id"] or "", name=call["name"], status="error")
