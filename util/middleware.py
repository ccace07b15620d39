"""The same memory under LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any, NotRequired, Unpack

from langchain_core.runnables import RunnableConfig

from longtalk.util._base import sync
from longtalk.util.errors import UsageError
from longtalk.util.history.history import History
from longtalk.util.history.transcript import new_messages
from longtalk.util.llm.models import configured
from longtalk.util.log.records import Receipt
from longtalk.util.memory import Memory, Window
from longtalk.util.recall.tools import history_tools as make_history_tools
from longtalk.util.turn.source import HistorySource, Sessions
from longtalk.util.turn.state import turn_state
from longtalk.util.window.options import Options, WindowOptions

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
    from langchain.agents.structured_output import ToolStrategy
    from langgraph.config import get_config
    from langgraph.types import Command
except ImportError as error:
    raise ImportError(
        "MemoryMiddleware needs `langchain`. Install longtalk with its extra [langchain]."
    ) from error

__all__ = ["MemoryMiddleware"]


class _State(AgentState[Any]):
    # The id of the last message recorded. Without it, a checkpointer would undo `clear()`.
    longtalk_recorded: NotRequired[Annotated[str | None, PrivateStateAttr]]
    # What to store with the next message about the request that it answers.
    longtalk_receipt: NotRequired[Annotated[list[Any] | None, PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[_State]):
    """Records an agent's messages in a history, and sends the model the window in place of its state.

        memory = MemoryMiddleware(lambda thread_id: open_history("file", thread_id), strategy="auto")
        agent = create_agent(model, tools, middleware=[memory])

    Put it before any middleware that edits messages. A reply is recorded from the state at the next step,
    so that it is stored as other middleware left it. Only each append is locked, not the turn: no hook runs
    when the model raises, so none could free a lock.

    Args:
        history: A function from `thread_id` to a history, or one history.
        budget: The most tokens in one request. By default the model's window less room for the reply.
        history_tools: Give the agent `read_output` and `search_history`.
        options: The other options of `Memory`. By default the agent's model writes the summaries.
    """

    state_schema = _State

    def __init__(
        self,
        history: HistorySource,
        *,
        budget: int | None = None,
        history_tools: bool = False,
        **options: Unpack[WindowOptions],
    ) -> None:
        super().__init__()
        self._options = Options(budget=budget, **options)
        self._sessions = Sessions(history, self._options.scope, "thread_id")
        self._agent_summarises = "summary_model" not in options
        self.tools = make_history_tools(self._open) if history_tools else []

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ExtendedModelResponse:
        """Record what the state has gained, and call the model with the window until it takes one."""
        return sync.run(self.awrap_model_call(request, lambda windowed: sync.call(handler, windowed)))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ExtendedModelResponse:
        """`wrap_model_call`, without blocking the event loop."""
        if request.messages != request.state["messages"]:
            # Sending the window would silently drop the edit, which may be a redaction.
            raise UsageError(
                "Another middleware edited the messages. Put MemoryMiddleware before it in the list."
            )
        history = await sync.call(self._open, get_config())
        options = self._options_for(request)
        memory = Memory.with_options(history, options)
        recorded = await sync.call(_record, history, request.state, memory.add)
        while True:
            window = await memory.awindow()
            try:
                response = await handler(_windowed(request, window))
            except Exception as error:
                # Waiting is left to the client and to ModelRetryMiddleware, or a fallback would come late.
                await memory.arecover(error, wait=False)
            else:
                break
        receipt = await sync.call(turn_state(history, options).answered, history, response.result[0])
        return ExtendedModelResponse(response, Command(update=recorded | {"longtalk_receipt": list(receipt)}))

    def after_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """Record the last reply, and the result of a tool that ends the run."""
        history = self._open(get_config())
        return _record(history, state, lambda *messages: history.append(messages))

    async def aafter_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """`after_agent`, without blocking the event loop."""
        return await sync.call(self.after_agent, state, runtime)

    def _options_for(self, request: ModelRequest) -> Options:
        model = configured(request.model, get_config())
        summary_model = model if self._agent_summarises else self._options.summary_model
        if request.messages and request.messages[-1].type == "tool":
            summary_model = None  # only a turn's first call summarises, which bounds the cost
        prompts = [request.system_message, *(each for each in request.messages if each.type == "system")]
        system = "\n\n".join(dict.fromkeys(each.text for each in prompts if each)) or self._options.system
        tools = [*request.tools, *_answer_schemas(request)]
        return replace(self._options, model=model, summary_model=summary_model, system=system, tools=tools)

    def _open(self, config: RunnableConfig) -> History:
        given = config.get("configurable", {})
        return self._sessions.open(given.get("thread_id"), given.get("user_id"))


def _windowed(request: ModelRequest, window: Window) -> ModelRequest:
    messages: list[Any] = window.history
    tools = [] if "tools" in window.without else request.tools
    return request.override(system_message=window.system, messages=messages, tools=tools)


def _record(history: History, state: Any, add: Callable[..., None]) -> dict[str, Any]:
    """Store what the state has gained, and return the update that says so."""
    messages = new_messages(history, state["messages"], state.get("longtalk_recorded"))
    if messages and messages[0].type == "ai":
        history.append([messages.pop(0)], receipt=Receipt(*state.get("longtalk_receipt") or ()))
    add(*messages)
    return {
        "longtalk_recorded": state["messages"][-1].id if state["messages"] else None,
        "longtalk_receipt": None,
    }


def _answer_schemas(request: ModelRequest) -> list[dict[str, Any]]:
    """A structured answer's schemas are sent too, as tools or beside them."""
    specs = ToolStrategy(request.response_format.schema).schema_specs if request.response_format else []
    return [
        {"name": each.name, "description": each.description, "parameters": each.json_schema} for each in specs
    ]
