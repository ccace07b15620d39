"""History + options → window. The one place that decides what the model sees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from langchain_core.messages import BaseMessage

from longtalk.util._base import sync
from longtalk.util.errors import BudgetError, ContentRefusedError, UsageError
from longtalk.util.history.history import History
from longtalk.util.history.mirror import AnyHistory
from longtalk.util.llm.failures import explain
from longtalk.util.llm.models import Model
from longtalk.util.log.records import text_of
from longtalk.util.log.state import State, Summary
from longtalk.util.log.turn_lock import DEFAULT_WAIT_SECONDS, TurnLock, between_turns
from longtalk.util.turn.adding import add_messages, hear_question
from longtalk.util.turn.current import CurrentTurn, HeldTurn
from longtalk.util.turn.preparing import (
    builder_for,
    next_window,
    summarise_ahead,
    summarise_in_background,
    summariser_for,
)
from longtalk.util.turn.recovery import Recovery
from longtalk.util.turn.source import checked_history
from longtalk.util.turn.state import turn_state
from longtalk.util.window.build import WindowBuilder
from longtalk.util.window.clip import DEFAULT_CLIP_CHARS
from longtalk.util.window.context import Context, Template
from longtalk.util.window.excerpts import recall_for, with_excerpts
from longtalk.util.window.options import Options, Scope
from longtalk.util.window.prompt import pins_section
from longtalk.util.window.strategy import Strategy
from longtalk.util.window.system import system_prompt
from longtalk.util.window.tokens import TokenCounter
from longtalk.util.window.window import Stats, Window

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.tools import BaseTool

__all__ = ["Memory", "Scope", "Stats", "Strategy", "TurnLock", "Window", "memory_tools"]

PIN_SHARE = 0.25


class Memory:
    """The window over a history, for a loop of your own.

        memory = Memory(history, model=model, strategy="retrieve")
        with memory.turn():
            memory.add(HumanMessage(question))
            while True:
                try:
                    reply = model.invoke(memory.window().messages)
                    break
                except Exception as error:
                    memory.recover(error)  # waits, or makes the next window smaller, or raises
            memory.add(reply)

    It is cheap to build, and holds no state: all that lasts is kept with the history.

    Args:
        history: Any LangChain chat history, or a list of messages.
        system: Replaces the session's system prompt. By default that is the stored one, else a leading
            SystemMessage, else SYSTEM_PROMPT. A PromptTemplate is filled for each window, and never stored.
        tools: The tools that you bind to the model. They are only counted.
        strategy: What becomes of old turns: "trim", "summarize", "retrieve", or "auto" for all three.
        budget: The most tokens in one request. By default what `model` takes, or else 16,000.
        max_messages: The most messages in one request, the system message included.
        token_counter: Counts a list of messages. By default an estimate, corrected by reported usage.
        summary_model: Writes the summaries. Without it, none is written.
        embeddings: Lets recall match by meaning as well as by words.
        shared_pins: Facts for every request, beside the session's own pins.
        clip_chars: Longer tool results are clipped in the window.
        lock_timeout: Seconds to wait for another turn in the session.
        auto_compact: When a summary is written: True, in the turn that needs it; "after", in a thread
            once the reply is stored, so that no user waits; False, only by `summarise` and `compact`.
        model: The model that gets the windows. It is never called; it tells how large they may be, and
            whose refusals `recover` has learned from.
        scope: "user" adds the user's facts, recall from their other sessions, and the clock.
        clock: Whether the model is told when questions were sent. By default it is under scope "user".
    """

    def __init__(
        self,
        history: AnyHistory,
        *,
        system: "str | Template | None" = None,
        tools: Sequence[Any] = (),
        strategy: Strategy = "trim",
        budget: int | None = None,
        max_messages: int | None = None,
        token_counter: TokenCounter | None = None,
        summary_model: Model | None = None,
        embeddings: "Embeddings | None" = None,
        shared_pins: Sequence[str] = (),
        clip_chars: int = DEFAULT_CLIP_CHARS,
        lock_timeout: float = DEFAULT_WAIT_SECONDS,
        auto_compact: bool | Literal["after"] = True,
        model: Model | None = None,
        scope: Scope = "session",
        clock: bool | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "history")}
        self._options = Options(**given)
        self._history = checked_history(history, scope)

    @classmethod
    def with_options(cls, history: History, options: Options) -> Self:
        """For the chain and the middleware, whose options are checked already."""
        memory = cls.__new__(cls)
        memory._history, memory._options = history, options
        return memory

    def turn(self) -> TurnLock:
        """Hold the session, in `with` or `async with`, so that each answer follows its question."""
        return HeldTurn(self._history, self._options)

    def add(self, *messages: BaseMessage) -> None:
        """Append to the history. A reply also tells that the last window was accepted, and its size.

        A reply or a tool's result outlasts a short outage of the store. After a longer one, the
        StorageError has the answer in its attribute `reply`. A user's message that comes last counts as
        typed by them, so under scope "user" it may become a fact.
        """
        sync.run(self.aadd(*messages))

    async def aadd(self, *messages: BaseMessage) -> None:
        """`add`, without blocking the event loop."""
        history, options = self._history, self._options
        await add_messages(history, options, messages)
        last = messages[-1] if messages else None
        if last and last.type == "human" and options.scope == "user":
            if question := await sync.call(history.last_question):
                await sync.call(hear_question, history, options, last, question.id)
        elif last and options.auto_compact == "after" and last.type == "ai" and not vars(last)["tool_calls"]:
            summarise_in_background(history, options)

    def window(self, *, recall: bool = True, context: Context = None, **variables: Any) -> Window:
        """Return the request to send now. If it is full, this moves its start, and may write a summary.

        Args:
            recall: With False, no old messages are quoted, whatever the strategy.
            context: Text or Documents for this request only, such as a retriever's. What is too large for
                the budget is clipped, keeping its beginning.
            variables: Values for the system template.
        """
        return sync.run(self.awindow(recall=recall, context=context, **variables))

    async def awindow(self, *, recall: bool = True, context: Context = None, **variables: Any) -> Window:
        """`window`, without blocking the event loop."""
        return await next_window(self._history, self._options.for_turn(context, variables), recall)

    def recover(self, error: Exception, *, wait: bool = True) -> None:
        """Prepare another try after the model failed on the last window, or raise `error` again.

        It waits out a rate limit, or makes the next `window` go without what the model may have refused.
        The tries are bounded. A question that the provider refuses is kept out of later requests.

        Args:
            error: What the model's client raised.
            wait: With False, a rate limit or a server's fault is raised at once, for your own retries.
        """
        sync.run(self.arecover(error, wait=wait))

    async def arecover(self, error: Exception, *, wait: bool = True) -> None:
        """`recover`, without blocking the event loop."""
        failure, turn = explain(error, self._options.model), turn_state(self._history, self._options)
        window, turn.waiting = turn.waiting, None
        if window:
            options = turn.asked_with or self._options
            turn.recovery = turn.recovery or await sync.call(Recovery, self._history, options)
            if await turn.recovery.after(failure, window, wait):
                return
        if isinstance(failure, ContentRefusedError) and (refused := await sync.call(self._history.last_turn)):
            await sync.call(self._history.withhold, (refused[0].id, refused[-1].id + 1))
        raise error

    def preview(self, question: str = "", *, recall: bool = True) -> Window:
        """Return the window as it stands. Nothing is stored, and no chat model is called.

        Args:
            question: Show the window that this question would get. Without one, what is recalled is what
                bears on the last question.
            recall: With False, no old messages are quoted.
        """
        builder = self._builder()
        window = builder.build(question)
        if recall and builder.recall_tokens(window) > 0:
            return with_excerpts(self._history, builder, window, [])[0]
        return window

    def stats(self) -> Stats:
        """Count the session's messages, and the tokens that providers reported for it."""
        window, state = self.preview(recall=False), self._history.state()
        usage = state.usage
        spent = usage.input, usage.output, usage.cached, usage.summary_input, usage.summary_output
        return Stats(dict(state.counts), *spent, window, usage.cost)

    @property
    def system(self) -> str:
        """The system prompt in force."""
        return text_of(system_prompt(self._history, self._options, self._state()))

    @property
    def summary(self) -> str:
        """The running summary. Assign to it to correct it; one that is too long raises BudgetError."""
        state = self._state()
        return (self._builder().summary if state.short_summary.text else state.summary).text

    @summary.setter
    def summary(self, text: str) -> None:
        self._require_summaries()
        builder = self._builder()
        size, most = builder.meter.count_text(text), builder.summary_size
        if size > most:
            raise BudgetError(f"That summary has {size:,} tokens, and {most:,} fit. Shorten it.")
        with between_turns(self._history.log, self._options.lock_timeout):
            corrected = replace(self._builder().summary, text=text, size=most)
            self._history.set_state("checkpoint", summary=corrected, short_summary=Summary())

    def compact(self, focus: str = "", *, rebuild: bool = False) -> int:
        """Summarise all but the last turn now, any backlog too, and return how many messages that was.

        Args:
            focus: What the summary should keep above all, such as "the recipes".
            rebuild: Write it afresh from all messages. The old summary stands until the new one is whole.
        """
        self._require_summaries()
        with between_turns(self._history.log, self._options.lock_timeout):
            summariser = summariser_for(self._history, self._options, self._builder())
            if summariser is None:
                raise UsageError("There is no model to write the summary. Give a summary_model.")
            turn = self._history.last_turn()
            folded = sync.run(summariser.compact(turn[0].id, focus, rebuild)) if turn else 0
            if folded:
                self.restart_window()
            return folded

    def summarise(self) -> None:
        """Write the summary that the next turn would need, if any. It holds no lock, so turns go on."""
        sync.run(self.asummarise())

    async def asummarise(self) -> None:
        """`summarise`, without blocking the event loop."""
        await summarise_ahead(self._history, self._options)

    def reindex(self) -> None:
        """Bring the index and the vectors up to date now, waiting for any download."""
        recall_for(self._history, self._options).reindex()

    async def areindex(self) -> None:
        """`reindex`, without blocking the event loop."""
        await sync.call(self.reindex, waits_for_model=True)

    def restart_window(self) -> None:
        """Start the window at the last turn. What lies before is left to the summary and to recall."""
        if turn := self._history.last_turn():
            limits = self._builder().limits
            self._history.set_state("checkpoint", start=turn[0].id, shrunk=turn[0].id, limits=limits)

    @property
    def pins(self) -> tuple[str, ...]:
        """This session's pinned facts, in the order in which they were added."""
        return self._state().pins

    def remember(self, fact: str) -> None:
        """Pin a fact into every request of this session. Raises BudgetError if there is no room for it."""
        fact = " ".join(fact.split())
        if not fact:
            raise UsageError("There is nothing to remember. Give the fact as text.")
        if fact not in self.pins:
            self.check_pin(fact)
            self._history.amend("state", lambda state: replace(state, pins=(*state.pins, fact)))

    def forget(self, number: int) -> str:
        """Remove the pin with this number, counted from 1, and return it."""
        pins = self.pins
        if not 1 <= number <= len(pins):
            raise UsageError(f"There is no pin {number}: this session has {len(pins)}.")
        fact = pins[number - 1]
        self._history.amend("state", lambda now: replace(now, pins=tuple(p for p in now.pins if p != fact)))
        return fact

    def check_pin(self, fact: str) -> None:
        """Raise BudgetError if, with this fact, the pins would take over a quarter of the room."""
        builder = self._builder()
        size = builder.meter.count_text(pins_section([*self._options.shared_pins, *self.pins, fact]))
        most = int((builder.room + builder.meter.count_text(builder.system.pins)) * PIN_SHARE)
        if size > most:
            raise BudgetError(
                f"Pins would take {size:,} tokens of every request, and the budget leaves them {most:,}. "
                "Shorten this one, forget another, or raise the budget."
            )

    def history_tools(self) -> list["BaseTool"]:
        """Return `read_output` and `search_history`, which let a model reach what its window leaves out.

        In a chain they read the session of the turn that calls them.
        """
        from longtalk.util.turn.tools import reading_tools

        return reading_tools(CurrentTurn(self._history, self._options))

    def _state(self) -> State:
        self._history.refresh()
        return self._history.state()

    def _builder(self) -> WindowBuilder:
        return builder_for(self._history, self._options)

    def _require_summaries(self) -> None:
        if not self._options.shares.summarises:
            raise UsageError("This strategy sends no summary. Use the strategy 'summarize' or 'auto'.")


def memory_tools() -> list["BaseTool"]:
    """Return `read_output`, `search_history` and `remember`. They act on the turn's own user and session.

        chain = create_chain(model, store, scope="user", tools=memory_tools())

    `remember(quote, replaces)` saves the sentence that holds the quote, if the user typed it in this turn.
    It is offered only under scope "user". In a loop of your own, call the tools under `with memory.turn()`.
    """
    from longtalk.util.turn.tools import all_tools  # LangChain's tools are slow to import

    return all_tools()
