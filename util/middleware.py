"""The same memory under LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from difflib import SequenceMatcher
from functools import partial
from itertools import islice
from typing import Annotated, Any, NotRequired

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from util import flow
from util.complaint import read_complaint
from util.errors import UsageError
from util.history import open_history
from util.history.mirror import HistorySource, session_for
from util.history.records import MessageRecord, text_of
from util.history.session import Session
from util.history_tools import history_tools as make_history_tools
from util.limits import budget_for, remember_limit
from util.memory import Memory
from util.overflow import Guesses, Shrinker
from util.window.rules import check_count

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import PrivateStateAttr
    from langgraph.config import get_config
except ImportError as error:
    raise ImportError(
        "MemoryMiddleware needs `langchain`. Install longtalk with its extra [langchain]."
    ) from error

__all__ = ["MemoryMiddleware"]

# How many records beyond the agent's own messages are searched for them.
_SLACK = 32


class _State(AgentState[Any]):
    # The id of the last message of the run before. Without it, a checkpointer would undo `clear()`.
    longtalk_recorded: NotRequired[Annotated[str | None, PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[_State]):
    """Records an agent's messages in a history, and sends the model the window in place of its state.

    `history` is a function from `thread_id` to a history, or one history. `history_tools` gives the agent
    `read_output` and `search_history`. The other options are those of `Memory`. Put it before any middleware
    that edits the request's messages.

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
    ) -> ModelResponse:
        return flow.run(self.awrap_model_call(request, lambda windowed: flow.call(handler, windowed)))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        if request.messages != request.state["messages"]:
            # Sending the window would silently drop the edit, which may be a redaction.
            raise UsageError(
                "Another middleware edited the messages. Put MemoryMiddleware before it in the list."
            )
        session = await flow.call(self._session, get_config())
        memory = self._memory(session, request)
        await memory.aadd(*await flow.call(_unrecorded, session, request.state))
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
                if not (smaller := await flow.call(shrinker.smaller_than, window)):
                    raise
                memory = smaller
                continue
            self._guesses.keep(session, shrinker.guess)
            await memory.aadd(*response.result)
            return response

    def after_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """Record what came after the last model call, such as the result of a tool that ends the run."""
        session = self._session(get_config())
        session.add(_unrecorded(session, state))
        return {"longtalk_recorded": state["messages"][-1].id if state["messages"] else None}

    async def aafter_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return await flow.call(self.after_agent, state, runtime)

    def _memory(self, session: Session, request: ModelRequest, most: int | None = None) -> Memory:
        options = {"summary_model": request.model, **self._options}
        if request.messages and request.messages[-1].type == "tool":
            options["summary_model"] = None  # only a turn's first call summarises, which bounds the cost
        prompts = [request.system_message, *(each for each in request.messages if each.type == "system")]
        if prompt := "\n\n".join(dict.fromkeys(each.text for each in prompts if each)):
            options["system"] = prompt
        budget = self._guesses.capped(session, budget_for(request.model, self._budget))
        return Memory(session, tools=request.tools, budget=min(budget, most or budget), **options)  # type: ignore[arg-type]

    def _session(self, config: RunnableConfig) -> Session:
        thread_id = config.get("configurable", {}).get("thread_id")
        if thread_id is None and callable(self._history):
            raise UsageError('Name the conversation: config={"configurable": {"thread_id": ...}}.')
        return session_for(self._history, str(thread_id))


def _unrecorded(session: Session, state: Any) -> list[BaseMessage]:
    """The end of the agent's state that the log lacks. System messages go into the prompt instead."""
    session.catch_up()
    ids = [message.id for message in state["messages"]]
    done = ids.index(last) + 1 if (last := state.get("longtalk_recorded")) and last in ids else 0
    messages = [message for message in state["messages"][done:] if message.type != "system"]

    # Hidden records count, or an undo would come back. With no reply yet, only a failed run was here.
    has_reply = any(message.type == "ai" for message in messages)
    records = (record for record in session.log.backwards() if isinstance(record, MessageRecord))
    places = {message.id: index for index, message in enumerate(messages) if message.id}
    for record in islice(records, len(messages) + _SLACK if has_reply else 1):
        if (index := places.get(record.message["data"].get("id"))) is not None:
            return messages[index + 1 :]
    return messages[_repeated(session, messages) :] if has_reply else messages


def _repeated(session: Session, transcript: list[BaseMessage]) -> int:
    """How many of its first messages are stored. A caller that resends them all gives them new ids."""
    given = [(message.type, text_of(message.content).strip()) for message in transcript]
    tail = islice(session.backwards(), 2 * len(given) + _SLACK)
    stored = [(entry.role, text_of(entry.message.content).strip()) for entry in tail][::-1]
    blocks = SequenceMatcher(None, given, stored, autojunk=False).get_matching_blocks()[:-1]
    if not blocks or blocks[0].a > 0:
        return 0
    end, stored_end = blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size
    # A question that is stored, but has its answer already, is being asked again.
    return end - 1 if end == len(given) and stored_end < len(stored) else end
