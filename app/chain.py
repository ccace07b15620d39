"""The agent: one turn of a conversation, as a LangChain Runnable."""

from collections.abc import Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage

from longtalk.app.agent import DEFAULT_TOOL_ROUNDS, Agent
from longtalk.app.models import configured_model
from longtalk.app.reply import calls_tools
from longtalk.app.runnable import Chain
from longtalk.app.turn import Turn
from longtalk.util.errors import ModelError
from longtalk.util.history import trim_history
from longtalk.util.history.mirror import AnyHistory, HistorySource
from longtalk.util.window.prompt import SYSTEM_PROMPT
from longtalk.util.window.tokens import TokenCounter

__all__ = ["SYSTEM_PROMPT", "create_chain", "run_agent"]


async def take_turn(turn: Turn, question: HumanMessage) -> AIMessage:
    """Written once for `invoke`, `stream` and their async twins. util._base.sync decides if an await blocks."""
    async with turn.memory.turn():  # one turn at a time, so that each answer follows its question
        await turn.memory.aadd(question)
        while True:
            window = await turn.memory.awindow(recall=turn.may_recall)  # the tail, cut by trim_messages
            request = [window.system, *window.history]  # [SystemMessage, *history]
            try:
                reply = await turn.ask(request)
            except ModelError as error:
                await turn.recover(error, window)  # waits, or shrinks the window, or raises
                continue
            await turn.memory.aadd(reply)  # the AIMessage, as it was returned
            if not calls_tools(reply):
                return reply
            await turn.run_tools(reply)  # stores a ToolMessage for each call


def create_chain(
    model: BaseChatModel,
    history: HistorySource,
    system: str | None = None,
    tools: Sequence[Any] = (),
    strategy: str = "trim",
    budget: int | None = None,
    max_messages: int | None = None,
    token_counter: TokenCounter | None = None,
    summary_model: BaseChatModel | None = None,
    embeddings: Embeddings | None = None,
    *,
    max_tool_rounds: int = DEFAULT_TOOL_ROUNDS,
    **memory_options: Any,
) -> Chain:
    """A Runnable from a question (a string or a HumanMessage) to the model's AIMessage.

    Args:
        model: Any LangChain chat model.
        history: Any chat history, or a function from a session id to one. The id then comes from
            `config={"configurable": {"session_id": ...}}`.
        system: Replaces the session's system prompt. By default that is the stored one, else a leading
            SystemMessage, else SYSTEM_PROMPT.
        tools: LangChain tools, or plain functions.
        strategy: What becomes of old turns: "trim", "summarize", "retrieve", or "auto" for all three.
        budget: The most tokens in one request. By default the model's window less room for the reply.
        max_messages: The most messages in one request, the system message included.
        token_counter: Counts a list of messages. By default an estimate, corrected by reported usage.
        summary_model: Writes the summaries. By default `model`.
        embeddings: Lets recall match by meaning as well as by words.
        max_tool_rounds: After this many rounds of tool calls the model has to answer.
        memory_options: `shared_pins`, `clip_chars`, `lock_timeout` and `auto_compact`, as for `Memory`.
    """
    memory_options |= {
        "system": system,
        "strategy": strategy,
        "max_messages": max_messages,
        "token_counter": token_counter,
        "embeddings": embeddings,
    }
    agent = Agent(model, summary_model or model, tools, budget, max_tool_rounds, memory_options)
    return Chain(take_turn, agent, history)


def run_agent(
    task: str | HumanMessage, history: AnyHistory, *, model: BaseChatModel | None = None, **options: Any
) -> AIMessage:
    """One turn, with the model that the `longtalk` command would use unless another is given.

    `options` are those of `create_chain`. A plain list is appended to, and trimmed to `max_messages`.
    """
    reply = create_chain(model or configured_model(), history, **options).invoke(task)
    if isinstance(history, list) and options.get("max_messages"):
        trim_history(history, options["max_messages"])
    return reply
