"""The same memory under LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from util import flow
from util.errors import UsageError
from util.history.mirror import HistorySource, session_for
from util.history.records import MessageRecord
from util.history.session import Session
from util.history_tools import history_tools as make_history_tools
from util.limits import budget_for
from util.memory import Memory, check_options

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langgraph.config import get_config
except ImportError as error:
    raise ImportError(
        "MemoryMiddleware needs `langchain`. Install longtalk with its extra [langchain]."
    ) from error

__all__ = ["MemoryMiddleware"]

# How many records back to look for the messages of a state that has been here before.
_FARTHEST = 10_000


class MemoryMiddleware(AgentMiddleware):
    """Records an agent's messages in a history, and sends the model the window in place of its state.

    `history` is a function from `thread_id` to a history, or one history. `history_tools` gives the agent
    `read_output` and `search_history`. The other options are those of `Memory`.

    Only each append is locked, not the turn: no hook runs when the model raises, so none could free a lock.
    """

    def __init__(
        self,
        history: HistorySource,
        *,
        budget: int | None = None,
        history_tools: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        check_options(budget=budget, **options)
        self._history = history
        self._budget = budget
        self._options = options
        self.tools = make_history_tools(self._session, options.get("embeddings")) if history_tools else []

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        return flow.run(self.awrap_model_call(request, lambda windowed: flow.call(handler, windowed)))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        session = await flow.call(self._session, get_config())
        options = {"summary_model": request.model, **self._options}
        if request.system_message:
            options["system"] = request.system_message.text
        budget = budget_for(request.model, self._budget)
        memory = Memory(session, tools=request.tools, budget=budget, **options)  # type: ignore[arg-type]

        await memory.aadd(*await flow.call(_unrecorded, session, request.state["messages"]))
        window = await memory.awindow()
        history: list[Any] = window.history
        response = await handler(request.override(system_message=window.system, messages=history))
        await memory.aadd(*response.result)
        return response

    def after_agent(self, state: Any, runtime: Any) -> None:
        """Record what came after the last model call, such as the result of a tool that ends the run."""
        session = self._session(get_config())
        session.add(_unrecorded(session, state["messages"]))

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await flow.call(self.after_agent, state, runtime)

    def _session(self, config: RunnableConfig) -> Session:
        thread_id = config.get("configurable", {}).get("thread_id")
        if thread_id is None and callable(self._history):
            raise UsageError('Name the conversation: config={"configurable": {"thread_id": ...}}.')
        return session_for(self._history, str(thread_id))


def _unrecorded(session: Session, messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """The end of the agent's state that the log lacks. Hidden records count, or an undo would come back."""
    session.catch_up()
    places = {message.id: index for index, message in enumerate(messages) if message.id}
    reply = max((index for index, each in enumerate(messages) if isinstance(each, AIMessage)), default=None)
    records = (record for record in session.log.backwards() if isinstance(record, MessageRecord))
    awaits_reply = reply is not None
    # A state without a reply is a new run, or one that failed just now.
    for record in islice(records, 1 if reply is None else _FARTHEST):
        if (index := places.get(record.message["data"].get("id"))) is not None:
            return messages[index + 1 :]
        # A caller that sends the whole transcript each time gives its messages new ids.
        if awaits_reply and reply is not None and record.role == "ai":
            if record.text == messages[reply].text:
                return messages[reply + 1 :]
            awaits_reply = False
    return messages
