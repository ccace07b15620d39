"""LangChain's Runnable interface around a turn."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config, get_config_list
from langchain_core.runnables.utils import ConfigurableFieldSpec

from longtalk.app.answerer import Answerer, TurnModel
from longtalk.app.question import Input, Question, read_question
from longtalk.app.reply import Emit
from longtalk.util._base import sync
from longtalk.util._base.logging import logger
from longtalk.util.errors import UsageError
from longtalk.util.history.base import is_answered
from longtalk.util.history.history import History
from longtalk.util.memory import Memory
from longtalk.util.turn.again import answering_again, earlier_try, turn_to_replace
from longtalk.util.turn.current import HeldTurn
from longtalk.util.turn.notices import notices_to
from longtalk.util.turn.source import HistorySource, Sessions, as_id
from longtalk.util.window.context import Context
from longtalk.util.window.options import Options
from longtalk.util.window.repair import has_own_id

Configs = RunnableConfig | Sequence[RunnableConfig] | None

DEFAULT_CONCURRENCY = 16


class ChainRunnable(Runnable[Input, AIMessage]):
    """All of a chain but the turn itself: which session a call means, and the ways to call."""

    name = "longtalk"

    def __init__(self, history: HistorySource, options: Options, answerer: Answerer) -> None:
        self._sessions = Sessions(history, options.scope, "session_id")
        self._options = options
        self._answerer = answerer
        self._ignored_ids: set[str] = set()

    @abstractmethod
    async def _take_turn(
        self, memory: Memory, question: HumanMessage | None, model: TurnModel
    ) -> AIMessage: ...

    def memory(self, session_id: str | None = None, user_id: str | None = None) -> Memory:
        """Return the memory that a turn would use: for its window, stats, pins and summary.

        Args:
            session_id: Needed unless the chain was given one history.
            user_id: Whose session it is, if the chain was given the root Store.
        """
        return Memory.with_options(self._sessions.open(session_id, user_id), self._options)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        specs = [] if self._sessions.fixed else [ConfigurableFieldSpec("session_id", str, is_shared=True)]
        user = ConfigurableFieldSpec("user_id", str | None, is_shared=True)
        return [*specs, user] if self._sessions.is_store else specs

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        """Take one turn, and return the answer. `create_chain` tells what the input may be."""
        _refuse(kwargs)

        def answer(question: Input, config: RunnableConfig) -> AIMessage:
            reply: AIMessage = sync.run(self._answer(question, config))
            return reply

        return self._call_with_config(answer, input, config)  # type: ignore[arg-type]

    async def ainvoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        """`invoke`, without blocking the event loop."""
        _refuse(kwargs)
        return await self._acall_with_config(self._answer, input, config)  # type: ignore[arg-type]

    def stream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        """Take one turn, and yield the answer's chunks. Close the stream if you leave it early."""
        _refuse(kwargs)
        # LangChain leaves an abandoned stream to the garbage collector, and ours holds the turn lock.
        with ExitStack() as stack:

            def chunks(_: Any, config: RunnableConfig) -> Iterator[Any]:
                return stack.enter_context(closing(sync.iterate(partial(self._answer, input, config))))

            yield from self._transform_stream_with_config(iter([input]), chunks, config)  # type: ignore[arg-type, misc]

    async def astream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """`stream`, without blocking the event loop."""
        _refuse(kwargs)

        async def question() -> AsyncIterator[Input]:
            yield input

        async with AsyncExitStack() as stack:

            def chunks(_: Any, config: RunnableConfig) -> AsyncIterator[Any]:
                inner = sync.aiterate(partial(self._answer, input, config))
                stack.push_async_callback(inner.aclose)
                return inner

            traced: Any = self._atransform_stream_with_config(question(), chunks, config)  # type: ignore[arg-type]
            async for chunk in await stack.enter_async_context(aclosing(traced)):
                yield chunk

    def regenerate(
        self, config: RunnableConfig | None = None, *, context: Context = None, **variables: Any
    ) -> AIMessage:
        """Answer the session's last question again. The old answer is hidden, unless the new one fails.

        Args:
            config: Names the session, as for `invoke`.
            context: The turn's context. It was not stored, so give it again.
            variables: Values for the system template.
        """
        return self.invoke(Question(None, context, variables), config)

    async def aregenerate(
        self, config: RunnableConfig | None = None, *, context: Context = None, **variables: Any
    ) -> AIMessage:
        """`regenerate`, without blocking the event loop."""
        return await self.ainvoke(Question(None, context, variables), config)

    def stream_regenerate(
        self, config: RunnableConfig | None = None, *, context: Context = None, **variables: Any
    ) -> Iterator[AIMessageChunk]:
        """`regenerate`, which yields the answer's chunks."""
        return self.stream(Question(None, context, variables), config)

    def astream_regenerate(
        self, config: RunnableConfig | None = None, *, context: Context = None, **variables: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """`stream_regenerate`, without blocking the event loop."""
        return self.astream(Question(None, context, variables), config)

    def batch(
        self,
        inputs: list[Input],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[AIMessage]:
        """Take a turn for each input. Sessions run side by side; the questions of one run in order."""
        return sync.run(self.abatch(inputs, config, return_exceptions=return_exceptions, **kwargs))

    async def abatch(
        self,
        inputs: list[Input],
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
        sessions: dict[object, int] = {}
        for index, each in enumerate(configs):
            lane = sessions.setdefault(
                self._named_by(each) if not self._sessions.fixed else None, len(sessions) % width
            )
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

    async def _answer(self, given: Input, config: RunnableConfig, emit: Emit | None = None) -> Any:
        question, (session_id, user_id) = read_question(given), self._named_by(config)
        if history := self._sessions.fixed:
            self._note_ignored(session_id)
        else:
            history = await sync.call(self._sessions.open, session_id, user_id)
        answerer = self._answerer.under(config)
        options = self._options_for(question, answerer)
        model = TurnModel(answerer, config, emit)
        # One turn at a time, so that each answer follows its question.
        async with notices_to(config), HeldTurn(history, options):
            return model.result(await self._answer_once(history, options, question.message, model))

    async def _answer_once(
        self, history: History, options: Options, question: HumanMessage | None, model: TurnModel
    ) -> AIMessage:
        """A question that is stored already, as when a client sends it twice, isn't stored again."""
        if question is None:
            turn = await sync.call(turn_to_replace, history)
            replaced = turn[1:]
        else:
            turn = await sync.call(earlier_try, history, question) if has_own_id(question) else []
            if turn and is_answered(turn):
                return await model.repeat(turn[-1].message)
            if not turn:
                return await self._take_turn(Memory.with_options(history, options), question, model)
            # Tools that have run stay as they are. Only an answer that was cut is written again.
            is_cut = turn[-1].role == "ai" and not turn[-1].form["data"].get("tool_calls")
            replaced = turn[-1:] if is_cut and history.backend else []
        async with answering_again(history, options, turn, replaced, bool(question)) as before:
            return await self._take_turn(Memory.with_options(before, options), None, model)

    def _options_for(self, question: Question, answerer: Answerer) -> Options:
        options, variables = self._options, question.variables
        if answerer is not self._answerer:
            summariser = answerer.model if options.summary_model is options.model else options.summary_model
            options = replace(options, model=answerer.model, summary_model=summariser, tools=answerer.counted)
        if not options.template:
            if unused := variables.keys() - {"input"}:  # a step before the chain may pass on keys of its own
                logger.warning(
                    "The chain has no system template, so it ignores %s.", ", ".join(sorted(unused))
                )
            variables = {}
        return options.for_turn(question.context, variables)

    def _named_by(self, config: RunnableConfig) -> tuple[str | None, str | None]:
        """The ids of the session and, if the chain has a Store, of the user."""
        given = ensure_config(config).get("configurable", {})
        session, user = given.get("session_id"), given.get("user_id") if self._sessions.is_store else None
        return None if session is None else as_id(session), None if user is None else as_id(user)

    def _note_ignored(self, session_id: str | None) -> None:
        """One id may be meant for another Runnable. A second suggests users who must not share a history."""
        if session_id is not None and len(self._ignored_ids) < 2:
            self._ignored_ids.add(session_id)
            if len(self._ignored_ids) == 2:
                logger.warning(
                    "This chain has one history, so all session ids share it. "
                    "To keep them apart, give create_chain a Store, or a function from the id to a history."
                )


def _refuse(keywords: dict[str, Any]) -> None:
    """A `session_id=` that was passed over would put the question into another conversation."""
    if keywords:
        raise UsageError(
            f"The chain takes no {', '.join(keywords)}. Set a model's options on the model, and a session "
            'with config={"configurable": {"session_id": ...}}.'
        )
