"""LangChain's Runnable interface around a turn."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config, get_config_list
from langchain_core.runnables.utils import ConfigurableFieldSpec

from longtalk.app.reply import Emit
from longtalk.app.tool_calls import Toolbox
from longtalk.util._base import sync
from longtalk.util._base.logging import logger
from longtalk.util.errors import UsageError
from longtalk.util.history.history import History
from longtalk.util.history.mirror import HistorySource, as_history, history_for
from longtalk.util.llm.models import configured
from longtalk.util.memory import Memory
from longtalk.util.recall.tools import with_history
from longtalk.util.window.options import Options

Question = str | HumanMessage | PromptValue
Configs = RunnableConfig | Sequence[RunnableConfig] | None

DEFAULT_CONCURRENCY = 16


class ChainRunnable(Runnable[Question, AIMessage]):
    """All of a chain but the turn itself: which session a call means, and the ways to call."""

    name = "longtalk"

    def __init__(self, history: HistorySource, options: Options, tools: Toolbox) -> None:
        self._history = history
        self._options = options
        self._tools = tools
        self._fixed = None if callable(history) else as_history(history)
        self._ignored_ids: set[str] = set()

    @abstractmethod
    async def _take_turn(
        self, memory: Memory, question: HumanMessage, config: RunnableConfig, emit: Emit | None
    ) -> AIMessage: ...

    def memory(self, session_id: str | None = None) -> Memory:
        """Return the memory that a turn would use: for its window, stats, pins and summary.

        Args:
            session_id: Needed only if the chain was given a function from ids to histories.
        """
        return Memory.with_options(self._open(session_id), self._options)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return [] if self._fixed else [ConfigurableFieldSpec("session_id", str, is_shared=True)]

    def invoke(self, input: Question, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        """Take one turn, and return the answer. The input is a string, or one user message."""
        _refuse(kwargs)

        def answer(question: Question, config: RunnableConfig) -> AIMessage:
            return sync.run(self._answer(question, config))

        return self._call_with_config(answer, input, config)  # type: ignore[arg-type]

    async def ainvoke(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """`invoke`, without blocking the event loop."""
        _refuse(kwargs)
        return await self._acall_with_config(self._answer, input, config)  # type: ignore[arg-type]

    def stream(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        """Take one turn, and yield the answer's chunks. Close the stream if you leave it early."""
        _refuse(kwargs)
        # LangChain leaves an abandoned stream to the garbage collector, and ours holds the turn lock.
        with ExitStack() as stack:

            def chunks(_: Any, config: RunnableConfig) -> Iterator[Any]:
                return stack.enter_context(closing(sync.iterate(partial(self._answer, input, config))))

            yield from self._transform_stream_with_config(iter([input]), chunks, config)  # type: ignore[arg-type, misc]

    async def astream(
        self, input: Question, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """`stream`, without blocking the event loop."""
        _refuse(kwargs)

        async def question() -> AsyncIterator[Question]:
            yield input

        async with AsyncExitStack() as stack:

            def chunks(_: Any, config: RunnableConfig) -> AsyncIterator[Any]:
                inner = sync.aiterate(partial(self._answer, input, config))
                stack.push_async_callback(inner.aclose)
                return inner

            traced: Any = self._atransform_stream_with_config(question(), chunks, config)  # type: ignore[arg-type]
            async for chunk in await stack.enter_async_context(aclosing(traced)):
                yield chunk

    def batch(
        self,
        inputs: list[Question],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[AIMessage]:
        """Take a turn for each input. Sessions run side by side; the questions of one run in order."""
        return sync.run(self.abatch(inputs, config, return_exceptions=return_exceptions, **kwargs))

    async def abatch(
        self,
        inputs: list[Question],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[AIMessage]:
        """`batch`, without blocking the event loop."""
        _refuse(kwargs)
        configs = get_config_list(config, len(inputs))
        width = (configs and configs[0].get("max_concurrency")) or DEFAULT_CONCURRENCY
        lanes: dict[int, list[int]] = {}
        sessions: dict[str | None, int] = {}
        for index, each in enumerate(configs):
            lane = sessions.setdefault(None if self._fixed else _session_id(each), len(sessions) % width)
            lanes.setdefault(lane, []).append(index)
        replies: list[Any] = [None] * len(inputs)

        async def answer_in_order(indexes: list[int]) -> None:
            for index in indexes:
                try:
                    replies[index] = await sync.invoke(self, inputs[index], configs[index])
                except Exception as error:
                    replies[index] = error
                    if not return_exceptions:
                        return

        await sync.in_parallel(answer_in_order, list(lanes.values()))
        # Raised only now, so that no other session is still being written when the caller hears of it.
        if not return_exceptions and (errors := [each for each in replies if isinstance(each, Exception)]):
            raise errors[0]
        return replies

    async def _answer(
        self, question: Question, config: RunnableConfig, emit: Emit | None = None
    ) -> AIMessage:
        message = _as_message(question)
        if self._fixed:
            self._note_ignored(_session_id(config))
        history = self._fixed or await sync.call(self._open, _session_id(config))
        options = self._options
        if options.model and (chosen := configured(options.model, config)) is not options.model:
            options = replace(options, model=chosen)
        memory = Memory.with_options(history, options)
        return await self._take_turn(memory, message, with_history(config, history), emit)

    def _note_ignored(self, session_id: str | None) -> None:
        """One id may be meant for another Runnable. A second suggests users who must not share a history."""
        if session_id is not None and len(self._ignored_ids) < 2:
            self._ignored_ids.add(session_id)
            if len(self._ignored_ids) == 2:
                logger.warning(
                    "This chain has one history, so all session ids share it. "
                    "To keep them apart, give create_chain a function from the id to a history."
                )

    def _open(self, session_id: str | None) -> History:
        if self._fixed:
            return self._fixed
        if session_id is None:
            raise UsageError('Name the session: config={"configurable": {"session_id": ...}}.')
        return history_for(self._history, session_id)


def _refuse(keywords: dict[str, Any]) -> None:
    """A `session_id=` that was passed over would put the question into another conversation."""
    if keywords:
        raise UsageError(
            f"The chain takes no {', '.join(keywords)}. Set a model's options on the model, and a session "
            'with config={"configurable": {"session_id": ...}}.'
        )


def _session_id(config: RunnableConfig) -> str | None:
    session_id = ensure_config(config).get("configurable", {}).get("session_id")
    return None if session_id is None else str(session_id)


def _as_message(question: object) -> HumanMessage:
    """Whatever a chat model takes, so that a prompt template can come first, if it is one user message."""
    given: Any = question.to_messages() if isinstance(question, PromptValue) else question
    try:
        [message] = convert_to_messages(given if isinstance(given, list) else [given])
    except (ValueError, NotImplementedError):
        message = None
    if not isinstance(message, HumanMessage):
        raise UsageError(
            f"The question is a {type(question).__name__}, and not one user message. Give a string or a "
            "HumanMessage; the chain adds the system prompt and the history itself."
        )
    blocks = [message.content] if isinstance(message.content, str) else message.content
    if not message.text.strip() and all(
        isinstance(each, str) or each.get("type") == "text" for each in blocks
    ):
        raise UsageError("The question is empty. Give some text.")
    return message
