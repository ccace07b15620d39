"""The same memory under LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain_core.runnables import RunnableConfig

from longtalk.util._base import sync
from longtalk.util.errors import UsageError
from longtalk.util.history import open_history
from longtalk.util.history.history import Session
from longtalk.util.history.mirror import HistorySource, session_for
from longtalk.util.history.transcript import unrecorded
from longtalk.util.llm.limits import budget_for, remember_limit
from longtalk.util.llm.provider_errors import read_complaint
from longtalk.util.memory import Memory
from longtalk.util.recall.tools import history_tools as make_history_tools
from longtalk.util.window.options import check_count
from longtalk.util.window.recovery import Guesses, Shrinker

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
    # Our count of the request that the next message answers, for its usage to correct.
    longtalk_estimate: NotRequired[Annotated[int | None, PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[_State]):
    """Records an agent's messages in a history, and sends the model the window in place of its state.

    `history` is a function from `thread_id` to a history, or one history. `history_tools` gives the agent
    `read_output` and `search_history`. The other options are those of `Memory`. Put it before any middleware
    that edits messages.

    A reply is recorded from the state at the next step, so that it is stored as other middleware left it.
    Only each append is locked, not the turn: no hook runs when the model raises, so none could free a lock.
    """

    state_schema = _State

    def __init__(
        self,
        history: HistorySource,
        *,
        budget: int | None = None,
        history_tools: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        check_count("budget", budget)
        Memory(open_history(), **options)  # so that a wrong option fails now, not in a run
        self._history = history
        self._budget = budget
        self._options = options
        self._guesses = Guesses()
        self.tools = make_history_tools(self._session) if history_tools else []

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ExtendedModelResponse:
        return sync.run(self.awrap_model_call(request, lambda windowed: sync.call(handler, windowed)))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ExtendedModelResponse:
        if request.messages != request.state["messages"]:
            # Sending the window would silently drop the edit, which may be a redaction.
            raise UsageError(
                "Another middleware edited the messages. Put MemoryMiddleware before it in the list."
            )
        session = await sync.call(self._session, get_config())
        memory = self._memory(session, request)
        recorded = await sync.call(_record, session, request.state, memory.add)
        shrinker = Shrinker(request.model, partial(self._memory, session, request))
        while True:
            window = await memory.awindow()
            history: list[Any] = window.history
            try:
                response = await handler(request.override(system_message=window.system, messages=history))
            except Exception as error:
                if not (complaint := read_complaint(error)).is_overflow:
                    raise
                if complaint.named_window:
                    remember_limit(request.model, complaint.named_window)
                if not (smaller := await sync.call(shrinker.smaller_than, window)):
                    raise
                memory = smaller
                continue
            self._guesses.keep(session, shrinker.guess)
            update = recorded | {"longtalk_estimate": memory._estimate}
            return ExtendedModelResponse(response, Command(update=update))

    def after_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """Record the last reply, and the result of a tool that ends the run."""
        session = self._session(get_config())
        return _record(session, state, Memory(session).add)  # type: ignore[arg-type]

    async def aafter_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return await sync.call(self.after_agent, state, runtime)

    def _memory(self, session: Session, request: ModelRequest, most: int | None = None) -> Memory:
        options = {"summary_model": request.model, **self._options}
        if request.messages and request.messages[-1].type == "tool":
            options["summary_model"] = None  # only a turn's first call summarises, which bounds the cost
        prompts = [request.system_message, *(each for each in request.messages if each.type == "system")]
        if prompt := "\n\n".join(dict.fromkeys(each.text for each in prompts if each)):
            options["system"] = prompt
        budget = self._guesses.capped(session, budget_for(request.model, self._budget), most)
        tools = [*request.tools, *_answer_schemas(request)]
        return Memory(session, tools=tools, budget=budget, **options)  # type: ignore[arg-type]

    def _session(self, config: RunnableConfig) -> Session:
        thread_id = config.get("configurable", {}).get("thread_id")
        if thread_id is None and callable(self._history):
            raise UsageError('Name the conversation: config={"configurable": {"thread_id": ...}}.')
        return session_for(self._history, str(thread_id))


def _record(session: Session, state: Any, add: Callable[..., None]) -> dict[str, Any]:
    """Store what the state has gained, and return the update that says so."""
    messages = unrecorded(session, state["messages"], state.get("longtalk_recorded"))
    if messages and messages[0].type == "ai":
        session.add([messages.pop(0)], estimate=state.get("longtalk_estimate"))
    add(*messages)
    return {
        "longtalk_recorded": state["messages"][-1].id if state["messages"] else None,
        "longtalk_estimate": None,
    }


def _answer_schemas(request: ModelRequest) -> list[dict[str, Any]]:
    """A structured answer's schemas are sent too, as tools or beside them."""
    specs = ToolStrategy(request.response_format.schema).schema_specs if request.response_format else []
    return [
        {"name": each.name, "description": each.description, "parameters": each.json_schema} for each in specs
    ]
