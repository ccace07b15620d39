"""The agent: one turn of a conversation, as a LangChain Runnable."""

from collections.abc import Sequence
from itertools import count
from typing import Any, Unpack

from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig

from longtalk.app.models import configured_model
from longtalk.app.reply import Emit, ask, calls_tools
from longtalk.app.runnable import ChainRunnable
from longtalk.app.tool_calls import DEFAULT_TOOL_ROUNDS, Toolbox
from longtalk.util.errors import ModelError
from longtalk.util.history import trim_history
from longtalk.util.history.mirror import AnyHistory, HistorySource
from longtalk.util.llm.models import Model
from longtalk.util.memory import Memory, Strategy
from longtalk.util.window.options import KeywordOptions, Options, WindowOptions
from longtalk.util.window.prompt import SYSTEM_PROMPT
from longtalk.util.window.tokens import TokenCounter

__all__ = ["SYSTEM_PROMPT", "Chain", "create_chain", "run_agent"]


class Chain(ChainRunnable):
    """Memory, a model and its tools, as a Runnable from a question to an AIMessage.

    `create_chain` makes one. Call it with `invoke`, `stream` or `batch`, or with their async twins.
    """

    async def _take_turn(
        self, memory: Memory, question: HumanMessage, config: RunnableConfig, emit: Emit | None
    ) -> AIMessage:
        """Written once for every way to call. Under `invoke` and `stream`, each await simply blocks."""
        async with memory.turn():  # one turn at a time, so that each answer follows its question
            await memory.aadd(question)
            for rounds in count():
                reply = await self._ask(memory, rounds, config, emit)
                await memory.aadd(reply)  # the AIMessage, as it was returned
                if not calls_tools(reply):
                    break
                await self._tools.run(reply, rounds, config, memory.aadd, emit)  # stores the ToolMessages
        return reply

    async def _ask(self, memory: Memory, rounds: int, config: RunnableConfig, emit: Emit | None) -> AIMessage:
        while True:
            window = await memory.awindow()  # the history's tail, cut by trim_messages
            request = [window.system, *window.history]  # [SystemMessage, *history]
            try:
                reply = await ask(self._tools.model_for(window, rounds), request, config, emit, memory.aadd)
            except ModelError as error:
                await memory.arecover(error)  # waits, or makes the next window smaller, or raises
            else:
                return await self._tools.within_limit(reply, rounds, emit)


def create_chain(
    model: Model,
    history: HistorySource,
    system: str | None = None,
    tools: Sequence[Any] = (),
    strategy: Strategy = "trim",
    budget: int | None = None,
    max_messages: int | None = None,
    token_counter: TokenCounter | None = None,
    summary_model: Model | None = None,
    embeddings: Embeddings | None = None,
    *,
    max_tool_rounds: int = DEFAULT_TOOL_ROUNDS,
    **memory_options: Unpack[KeywordOptions],
) -> Chain:
    """Make a Runnable from a question (a string or a HumanMessage) to the model's AIMessage.

        chain = create_chain(model, open_history("file", "dinner"), strategy="auto")
        print(chain.invoke("What am I allergic to?").text)

    Args:
        model: Any LangChain chat model, or what its `bind` returns.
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
    toolbox = Toolbox(model, tools, max_tool_rounds)
    options = Options(
        model=model,
        system=system,
        tools=toolbox.offered,
        strategy=strategy,
        budget=budget,
        max_messages=max_messages,
        token_counter=token_counter,
        summary_model=summary_model or model,
        embeddings=embeddings,
        **memory_options,
    )
    return Chain(history, options, toolbox)


class ChainOptions(WindowOptions, total=False):
    """For type checkers: the options that `run_agent` passes on."""

    tools: Sequence[Any]
    budget: int | None
    max_tool_rounds: int


def run_agent(
    task: str | HumanMessage,
    history: AnyHistory,
    *,
    model: Model | None = None,
    **options: Unpack[ChainOptions],
) -> AIMessage:
    """Take one turn, and return the answer.

        history = []
        run_agent("How do I braise pork belly?", history, max_messages=20)

    Args:
        task: The question.
        history: Any chat history. A plain list is appended to, and trimmed to `max_messages`.
        model: By default the one that the `longtalk` command would use.
        options: Those of `create_chain`.
    """
    reply = create_chain(model or configured_model(), history, **options).invoke(task)
    if isinstance(history, list) and (most := options.get("max_messages")):
        trim_history(history, most)
    return reply
