"""History + options → window. The one place that decides what the model sees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from langchain_core.messages import AIMessage, BaseMessage

from longtalk.util._base import sync
from longtalk.util.errors import BudgetError, ContentRefusedError, StorageError, UsageError
from longtalk.util.history.mirror import AnyHistory, as_history
from longtalk.util.llm.failures import explain
from longtalk.util.llm.models import Model
from longtalk.util.log.records import NO_RECEIPT, Receipt, text_of
from longtalk.util.log.state import State, Summary
from longtalk.util.log.turn_lock import DEFAULT_WAIT_SECONDS, TurnLock, between_turns
from longtalk.util.window.build import WindowBuilder, system_prompt
from longtalk.util.window.clip import DEFAULT_CLIP_CHARS, notify_if_clipped
from longtalk.util.window.excerpts import with_excerpts
from longtalk.util.window.options import Options
from longtalk.util.window.prompt import pins_section
from longtalk.util.window.recovery import Recovery, known_workaround
from longtalk.util.window.storing import store_after_failure
from longtalk.util.window.strategy import Strategy
from longtalk.util.window.summary import CALLS_PER_TURN, Summariser
from longtalk.util.window.tokens import TokenCounter
from longtalk.util.window.turn import TurnState, begin_turn, turn_state
from longtalk.util.window.window import Stats, Window

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.tools import BaseTool

__all__ = ["Memory", "Stats", "Strategy", "TurnLock", "Window"]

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
            SystemMessage, else SYSTEM_PROMPT.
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
        auto_compact: With False, only `compact` writes a summary, so no turn waits for one.
        model: The model that gets the windows. It is never called; it tells how large they may be, and
            whose refusals `recover` has learned from.
    """

    def __init__(
        self,
        history: AnyHistory,
        *,
        system: str | None = None,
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
        auto_compact: bool = True,
        model: Model | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "history")}
        self._options = Options(**given)
        self._history = as_history(history)

    @classmethod
    def with_options(cls, history: AnyHistory, options: Options) -> Self:
        """For the chain and the middleware, whose options are checked already."""
        memory = cls.__new__(cls)
        memory._history, memory._options = as_history(history), options
        return memory

    def turn(self) -> TurnLock:
        """Hold the session, in `with` or `async with`, so that each answer follows its question."""
        return TurnLock(self._history.log, self._options.lock_timeout)

    def add(self, *messages: BaseMessage) -> None:
        """Append to the history. A reply also tells that the last window was accepted, and its size.

        A reply or a tool's result outlasts a short outage of the store. After a longer one, the
        StorageError has the answer in its attribute `reply`.
        """
        if failed := self._try_to_add(messages):
            sync.run(store_after_failure(self._history, messages, *failed))

    async def aadd(self, *messages: BaseMessage) -> None:
        """`add`, without blocking the event loop."""
        if failed := await sync.call(self._try_to_add, messages):
            await store_after_failure(self._history, messages, *failed)

    def window(self, *, recall: bool = True) -> Window:
        """Return the request to send now. If it is full, this moves its start, and may write a summary.

        Args:
            recall: With False, no old messages are quoted, whatever the strategy.
        """
        return sync.run(self.awindow(recall=recall))

    async def awindow(self, *, recall: bool = True) -> Window:
        """`window`, without blocking the event loop."""
        turn, builder, window = await sync.call(self._advance)
        if self._should_summarise(turn, window) and (summariser := self._summariser(builder)):
            spent = await summariser.summarise_before(window.first_id, CALLS_PER_TURN - turn.summary_calls)
            if spent:
                turn.summary_calls += spent
                turn, builder, window = await sync.call(self._advance)
        if recall and builder.recall_tokens(window) > 0:
            embeddings = self._options.embeddings
            window, turn.excerpts = await sync.call(
                with_excerpts,
                *(self._history, builder, window, embeddings, turn.excerpts),
                waits_for_model=embeddings is not None,
            )
        turn.waiting = window
        return window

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
            turn.recovery = turn.recovery or await sync.call(Recovery, self._history, self._options)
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
            return with_excerpts(self._history, builder, window, self._options.embeddings, [])[0]
        return window

    def stats(self) -> Stats:
        """Count the session's messages, and the tokens that providers reported for it."""
        window, state = self.preview(recall=False), self._history.state()
        usage = state.usage
        spent = usage.input, usage.output, usage.cached, usage.summary_input, usage.summary_output
        return Stats(dict(state.counts), *spent, window)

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
            summariser = self._summariser(self._builder())
            if summariser is None:
                raise UsageError("There is no model to write the summary. Give a summary_model.")
            turn = self._history.last_turn()
            folded = sync.run(summariser.compact(turn[0].id, focus, rebuild)) if turn else 0
            if folded:
                self.restart_window()
            return folded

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
        most = int((builder.room + builder.meter.count_text(builder.pins)) * PIN_SHARE)
        if size > most:
            raise BudgetError(
                f"Pins would take {size:,} tokens of every request, and the budget leaves them {most:,}. "
                "Shorten this one, forget another, or raise the budget."
            )

    def history_tools(self) -> list["BaseTool"]:
        """Return `read_output` and `search_history`, which let a model reach what its window leaves out.

        In a chain they read the session of the turn that calls them.
        """
        from longtalk.util.recall.tools import history_tools

        return history_tools(lambda _: self._history)

    def _try_to_add(self, messages: Sequence[BaseMessage]) -> tuple[Receipt, StorageError] | None:
        """Returns what another try needs, if the store failed on something that can't be had again."""
        if not messages:
            return None
        history, turn = self._history, turn_state(self._history, self._options)
        is_question = any(message.type == "human" for message in messages)
        if is_question:
            history.refresh()
            self._keep_system()
        receipt = turn.answered(history, messages[0]) if isinstance(messages[0], AIMessage) else NO_RECEIPT
        turn.must_reply = not isinstance(messages[-1], AIMessage)
        try:
            history.append(messages, receipt=receipt)
        except StorageError as error:
            if is_question:
                raise
            return receipt, error
        return None

    def _state(self) -> State:
        self._history.refresh()
        return self._history.state()

    def _builder(self) -> WindowBuilder:
        return WindowBuilder(self._history, self._options, known_workaround(self._state(), self._options))

    def _keep_system(self) -> None:
        system = self._options.system
        if system is not None and (system or None) != self._history.state().system:
            self._builder()  # a prompt that can't fit must not be stored
            self._history.set_state(system=system or None)

    def _advance(self) -> tuple[TurnState, WindowBuilder, Window]:
        """Build the window, and store its start if that has moved."""
        history, state = self._history, self._state()
        turn = turn_state(history, self._options)
        asked = history.last_question()
        question = asked and (asked.id, asked.time, state.floor)  # ids alone begin again after clear()
        if is_new := question != turn.question:
            turn = begin_turn(history, turn, question)
        builder = WindowBuilder(history, self._options, turn.workaround(state), turn.must_reply)
        window = builder.build()
        if not (turn.recovery and turn.recovery.is_guessing):
            limits = builder.limits if window.start or window.shrunk else ""
            if (window.start, window.shrunk, limits) != (state.start, state.shrunk, state.limits):
                history.set_state("checkpoint", start=window.start, shrunk=window.shrunk, limits=limits)
        if is_new and window.sent:
            notify_if_clipped(window.turn[0])
        return turn, builder, window

    def _should_summarise(self, turn: TurnState, window: Window) -> bool:
        is_guess = turn.recovery is not None and turn.recovery.is_guessing
        return (
            bool(window.absent)
            and self._options.auto_compact
            and not is_guess
            and "summary" not in window.without
        )

    def _summariser(self, builder: WindowBuilder) -> Summariser | None:
        shares, model = self._options.shares, self._options.summary_model
        if not shares.summarises or model is None:
            return None
        return Summariser(
            self._history, model, builder.meter, builder.clipper, builder.limit, builder.summary_size
        )

    def _require_summaries(self) -> None:
        if not self._options.shares.summarises:
            raise UsageError("This strategy sends no summary. Use the strategy 'summarize' or 'auto'.")
