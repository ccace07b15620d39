"""The agent: one turn of a conversation, as a LangChain Runnable."""

from collections.abc import Sequence
from typing import Any, Unpack

from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage

from longtalk.app.answerer import Answerer, TurnModel
from longtalk.app.models import configured_model
from longtalk.app.reply import calls_tools
from longtalk.app.runnable import ChainRunnable
from longtalk.app.tool_calls import DEFAULT_TOOL_ROUNDS
from longtalk.util.errors import ModelError
from longtalk.util.history import trim_history
from longtalk.util.history.mirror import AnyHistory
from longtalk.util.llm.models import Model
from longtalk.util.memory import Memory, Strategy
from longtalk.util.turn.source import HistorySource
from longtalk.util.turn.tools import tools_under
from longtalk.util.window.context import Template
from longtalk.util.window.options import KeywordOptions, Options, WindowOptions
from longtalk.util.window.prompt import SYSTEM_PROMPT
from longtalk.util.window.tokens import TokenCounter

__all__ = ["SYSTEM_PROMPT", "Chain", "create_chain", "run_agent"]


class Chain(ChainRunnable):
    """Memory, a model and its tools, as a Runnable from a question to an AIMessage.

    `create_chain` makes one. Call it with `invoke`, `stream`, `batch` or `regenerate`, or their async twins.
    """

    async def _take_turn(self, memory: Memory, question: HumanMessage | None, model: TurnModel) -> AIMessage:
        """Written once for every way to call. Under `invoke` and `stream`, each await simply blocks."""
        if question:  # it is stored already when an answer is regenerated
            await memory.aadd(question)
        while True:
            reply = await self._ask(memory, model)
            await memory.aadd(reply)  # the AIMessage, as it was returned
            if not calls_tools(reply):
                return reply
            if direct := await model.run_tools(reply, memory.aadd):  # stores the ToolMessages
                await memory.aadd(direct)
                return direct

    async def _ask(self, memory: Memory, model: TurnModel) -> AIMessage:
        while True:
            window = await memory.awindow()  # the history's tail, cut by trim_messages
            request = [window.system, *window.history]  # [SystemMessage, *history]
            try:
                return await model.ask(request, window.without, memory.aadd)
            except ModelError as error:
                await memory.arecover(error)  # waits, or makes the next window smaller, or raises


def create_chain(
    model: Model,
    history: HistorySource,
    system: "str | Template | None" = None,
    tools: Sequence[Any] = (),
    strategy: Strategy = "trim",
    budget: int | None = None,
    max_messages: int | None = None,
    token_counter: TokenCounter | None = None,
    summary_model: Model | None = None,
    embeddings: Embeddings | None = None,
    *,
    max_tool_rounds: int = DEFAULT_TOOL_ROUNDS,
    response_format: Any = None,
    **memory_options: Unpack[KeywordOptions],
) -> Chain:
    """Make a Runnable from a question to the model's AIMessage.

        chain = create_chain(model, open_store("file", "chats"), strategy="auto", scope="user")
        config = {"configurable": {"user_id": "ann", "session_id": "dinner"}}
        print(chain.invoke("What am I allergic to?", config).text)

    The question is a string, a HumanMessage, or a dict with one under "input". That dict's "context" (text or
    Documents) is sent with this turn only, and its other keys fill the system template. Neither is stored.

    Args:
        model: Any LangChain chat model, or what its `bind` returns. Given what its `with_structured_output`
            returns, the chain returns what that does, and stores the JSON.
        history: Any chat history; a Store; or a function from a session id to a history. The id comes from
            `config={"configurable": {"session_id": ...}}`, and for a Store so does `user_id`.
        system: Replaces the session's system prompt. By default that is the stored one, else a leading
            SystemMessage, else SYSTEM_PROMPT. A PromptTemplate is filled for each turn.
        tools: LangChain tools, or plain functions.
        strategy: What becomes of old turns: "trim", "summarize", "retrieve", or "auto" for all three.
        budget: The most tokens in one request. By default the model's window less room for the reply.
        max_messages: The most messages in one request, the system message included.
        token_counter: Counts a list of messages. By default an estimate, corrected by reported usage.
        summary_model: Writes the summaries. By default `model`.
        embeddings: Lets recall match by meaning as well as by words.
        max_tool_rounds: After this many rounds of tool calls the model has to answer.
        response_format: A pydantic class or a JSON schema. The answer's text is then JSON, and its
            `additional_kwargs["parsed"]` the object.
        memory_options: `scope`, `clock`, `shared_pins`, `clip_chars`, `lock_timeout` and `auto_compact`,
            as for `Memory`.
    """
    usable = tools_under(memory_options.get("scope", "session"), tools)
    answerer = Answerer.of(model, usable, max_tool_rounds, response_format)
    options = Options(
        model=answerer.model,
        system=system,
        tools=answerer.counted,
        strategy=strategy,
        budget=budget,
        max_messages=max_messages,
        token_counter=token_counter,
        summary_model=summary_model or answerer.model,
        embeddings=embeddings,
        **memory_options,
    )
    return Chain(history, options, answerer)


class ChainOptions(WindowOptions, total=False):
    """For type checkers: the options that `run_agent` passes on."""

    tools: Sequence[Any]
    budget: int | None
    max_tool_rounds: int
    response_format: Any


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
