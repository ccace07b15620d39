"""The same memory under LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Annotated, Any, NotRequired, Unpack

from langchain_core.messages import AIMessage

from longtalk.util._base import sync
from longtalk.util.errors import ContentRefusedError, ContextOverflowError, ModelError, UsageError
from longtalk.util.graph.edits import Edits
from longtalk.util.graph.ledger import GONE, Ledger
from longtalk.util.graph.recording import record_state, said
from longtalk.util.history.history import History
from longtalk.util.llm.failures import check_reply
from longtalk.util.llm.models import configured
from longtalk.util.memory import Memory
from longtalk.util.store import open_store
from longtalk.util.turn.adding import hear_question
from longtalk.util.turn.current import CurrentTurn, acting_for, current_turn
from longtalk.util.turn.notices import notices_to
from longtalk.util.turn.source import HistorySource, Sessions
from longtalk.util.turn.state import turn_state
from longtalk.util.turn.tools import reading_tools, tools_under
from longtalk.util.window.blocks import joined
from longtalk.util.window.options import Options, WindowOptions

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
    from langchain.agents.structured_output import ToolStrategy
    from langgraph.channels import UntrackedValue
    from langgraph.config import get_config
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command

    from longtalk.util.graph.request import Handler, PromptOutgrown, summary_sender, windowed
except ImportError as error:
    raise ImportError(
        "MemoryMiddleware needs `langchain`. Install longtalk with its extra [langchain]."
    ) from error

__all__ = ["MemoryMiddleware"]


class _State(AgentState[Any]):
    longtalk_ledger: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]
    # The id of the last reply, and what to store with it about the request that it answers.
    longtalk_receipt: NotRequired[Annotated[list[Any] | None, PrivateStateAttr]]
    # The record that the run's caller sent. No other message may write facts.
    longtalk_question: NotRequired[Annotated[int | None, PrivateStateAttr]]
    longtalk_running: NotRequired[Annotated[bool, UntrackedValue, PrivateStateAttr]]
    # What checkpoints of release 1 have in place of a ledger: the id of the last message stored.
    longtalk_recorded: NotRequired[Annotated[str | None, PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[_State]):
    """Records an agent's messages in a history, and sends the model the window in place of its state.

        memory = MemoryMiddleware(open_store("file", "chats"), strategy="auto")
        agent = create_agent(model, tools, middleware=[memory])

    A reply is recorded from the state at the next step, so that it is stored as other middleware left it.
    Only each append is locked, not the turn: no hook runs when the model raises, so none could free a lock.

    Args:
        history: A Store, a function from `thread_id` to a history, or one history. For a Store, the config
            may also give a `user_id`.
        budget: The most tokens in one request. By default the model's window less room for the reply.
        history_tools: Give the agent `read_output` and `search_history`.
        follow_state: Hide what the graph drops or edits, as by RemoveMessage or a run from an earlier
            checkpoint. Facts outlast the dropping of the oldest messages. Give False if you prune the
            state only to keep checkpoints small.
        options: The other options of `Memory`. By default the agent's model writes the summaries.
    """

    state_schema = _State

    def __init__(
        self,
        history: HistorySource,
        *,
        budget: int | None = None,
        history_tools: bool = False,
        follow_state: bool = True,
        **options: Unpack[WindowOptions],
    ) -> None:
        super().__init__()
        self._options = Options(budget=budget, **options).for_turn(None, {})
        if self._options.auto_compact == "after":
            raise UsageError(
                "A summary written after the run would bypass the agent's other middleware. "
                "Give auto_compact=False, and call Memory.summarise once you have sent the reply."
            )
        self._sessions = Sessions(history, self._options.scope, "thread_id")
        self._follows = follow_state
        self._agent_summarises = "summary_model" not in options
        self.tools = reading_tools() if history_tools else []

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ExtendedModelResponse:
        """Bring the history in step with the state, and call the model with the window until it takes one."""
        return sync.run(self.awrap_model_call(request, partial(sync.call, handler)))

    async def awrap_model_call(self, request: ModelRequest, handler: Handler) -> ExtendedModelResponse:
        """`wrap_model_call`, without blocking the event loop."""
        state: Any = request.state
        history, options = await sync.call(self._open), self._options_for(request, handler)
        if _is_nested_in(history):
            # The session is the outer agent's. This one gets a window over its own messages, and no more.
            history, state = open_store().history(), {"messages": request.state["messages"]}
            options = replace(options, scope="session", summary_model=None)
        async with notices_to(get_config()):
            edits = Edits(said(state["messages"]), said(request.messages))
            ledger = await record_state(history, options, state, edits, self._follows, _has_checkpoints())
            await sync.call(_refuse_if_deleted, history, state, ledger)
            question = await sync.call(_hear, history, options, state, ledger)
            options = replace(options, edits=edits.by_record(ledger))
            response, options = await _ask(history, options, request, handler)
            reply = response.result[0]
            receipt = await sync.call(turn_state(history, options).answered, history, reply)
        update = {
            "longtalk_ledger": vars(ledger),
            "longtalk_receipt": [reply.id, receipt.estimate, receipt.request],
            "longtalk_question": question,
            "longtalk_running": True,
        }
        return ExtendedModelResponse(response, Command(update=update))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Let the memory's tools act on this run's user and session."""
        return sync.run(self.awrap_tool_call(request, partial(sync.call, handler)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        """`wrap_tool_call`, without blocking the event loop."""
        history = await sync.call(self._open)
        question = None if _is_nested_in(history) else request.state.get("longtalk_question")
        with acting_for(CurrentTurn(history, self._options, question)):
            async with notices_to(get_config()):
                return await handler(request)

    def after_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """Record the last reply, and the result of a tool that ends the run."""
        return sync.run(self.aafter_agent(state, runtime))

    async def aafter_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        """`after_agent`, without blocking the event loop."""
        history = await sync.call(self._open)
        if _is_nested_in(history):
            return {}
        options = replace(self._options, system=None)
        ledger = await record_state(history, options, state, Edits((), ()), self._follows, _has_checkpoints())
        return {"longtalk_ledger": vars(ledger), "longtalk_receipt": None, "longtalk_question": None}

    def _options_for(self, request: ModelRequest, handler: Handler) -> Options:
        model = configured(request.model, get_config())
        summary_model = model if self._agent_summarises else self._options.summary_model
        if request.messages and request.messages[-1].type == "tool":
            summary_model = None  # only a turn's first call summarises, which bounds the cost
        prompts = [request.system_message, *(each for each in request.messages if each.type == "system")]
        contents = {each.text: each.content for each in prompts if each}
        prompt = reduce(joined, contents.values()) if contents else ""
        return replace(
            self._options,
            model=model,
            summary_model=summary_model,
            system="\n\n".join(contents) or self._options.system,
            system_blocks=() if isinstance(prompt, str) else prompt,
            tools=[*tools_under(self._options.scope, request.tools), *_answer_schemas(request)],
            send_summary=summary_sender(request, handler),
        )

    def _open(self) -> History:
        given = get_config().get("configurable", {})
        return self._sessions.open(given.get("thread_id"), given.get("user_id"))


async def _ask(
    history: History, options: Options, request: ModelRequest, handler: Handler
) -> tuple[ModelResponse, Options]:
    request = request.override(tools=tools_under(options.scope, request.tools))
    while True:
        memory = Memory.with_options(history, options)
        window = await memory.awindow()
        try:
            response = await handler(windowed(request, window, options))
        except PromptOutgrown as outgrown:
            options = replace(options, reserved=outgrown.tokens)
        except Exception as error:
            # Waiting is left to the client and to ModelRetryMiddleware, or a fallback would come late.
            await memory.arecover(error, wait=False)
        else:
            if not await _tries_again(memory, response):
                return response, options


async def _tries_again(memory: Memory, response: ModelResponse) -> bool:
    """Some providers refuse in an empty reply. If nothing else works, that goes to the graph as it came."""
    reply = response.result[0]
    try:
        if isinstance(reply, AIMessage) and not reply.text.strip():
            check_reply(reply)
    except (ContentRefusedError, ContextOverflowError) as refusal:
        with suppress(ModelError):
            await memory.arecover(refusal, wait=False)
            return True
    except ModelError:
        pass
    return False


def _refuse_if_deleted(history: History, state: Any, ledger: Ledger) -> None:
    """The window would hold nothing to answer."""
    if state["messages"] and ledger.record_of(state["messages"][-1]) == GONE and not history.state().total:
        raise UsageError(
            f"The session {history.session_id!r} was deleted during this run. Ask the question again."
        )


def _hear(history: History, options: Options, state: Any, ledger: Ledger) -> int | None:
    """The id of the run's question. A user's message that a tool or a guard adds later is not the user's."""
    messages = said(state["messages"])
    if state.get("longtalk_running") or not messages or messages[-1].type != "human":
        return state.get("longtalk_question")  # type: ignore[no-any-return]
    if (record_id := ledger.record_of(messages[-1])) and options.scope == "user":
        for record in history.log.pick([record_id]):
            hear_question(history, options, record.message, record_id)
    return record_id


def _is_nested_in(history: History) -> bool:
    """Whether this agent runs inside a tool of a turn in the same session."""
    turn = current_turn()
    return turn is not None and turn.history.log.place == history.log.place


def _has_checkpoints() -> bool:
    return get_config().get("configurable", {}).get("__pregel_checkpointer") is not None


def _answer_schemas(request: ModelRequest) -> list[dict[str, Any]]:
    """A structured answer's schemas are sent too, as tools or beside them."""
    specs = ToolStrategy(request.response_format.schema).schema_specs if request.response_format else []
    return [
        {"name": each.name, "description": each.description, "parameters": each.json_schema} for each in specs
    ]
