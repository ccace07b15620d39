"""What lasts from a question to its answer. It is kept with the history, so `Memory` holds no state."""

from contextlib import suppress
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage

from longtalk.util.errors import StorageError
from longtalk.util.history.history import History
from longtalk.util.llm.models import model_key
from longtalk.util.log.records import NO_RECEIPT, Receipt
from longtalk.util.log.state import State, Workaround
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.turn.recovery import Recovery, known_workaround
from longtalk.util.turn.silent_cuts import tokens_read_if_cut
from longtalk.util.window.options import Options
from longtalk.util.window.signatures import receipt_for
from longtalk.util.window.window import Window


@dataclass
class TurnState:
    options: Options
    question: object = None  # tells this turn from the next
    summary_calls: int = 0
    # The same for all rounds of a turn, so that each request begins like the last.
    excerpts: list[Excerpt] = field(default_factory=list)
    must_reply: bool = False  # the last message that the turn added was a question or a result
    waiting: Window | None = None  # the request that has neither been answered nor failed
    asked_with: Options | None = None  # that request's options, with the context that it had
    recovery: Recovery | None = None
    announced: set[str] = field(default_factory=set)

    def is_first(self, subject: str) -> bool:
        """True only once in a turn for each subject of a notice."""
        is_first = subject not in self.announced
        self.announced.add(subject)
        return is_first

    def workaround(self, state: State) -> Workaround:
        return self.recovery.workaround if self.recovery else known_workaround(state, self.options)

    def answered(self, history: History, reply: BaseMessage) -> Receipt:
        """Note that the model took the request. Returns what to store with its reply."""
        window, self.waiting = self.waiting, None
        if window is None:
            return NO_RECEIPT
        read = tokens_read_if_cut(window, reply)
        with suppress(StorageError):  # the reply matters more than what was learned on the way to it
            if self.recovery:
                self.recovery.succeeded(window)
            if read:
                self.recovery = self.recovery or Recovery(history, self.asked_with or self.options)
                self.recovery.was_cut(window, read)
        estimate = None if read or self.options.token_counter else window.estimate
        return Receipt(estimate, receipt_for(reply, window.messages, window.tools, self.options.target))


def turn_state(history: History, options: Options) -> TurnState:
    """The state of the turn under way. Another model or another kind of window starts with none."""
    turn: TurnState | None = history.cache.get(TurnState)
    if turn is None or (turn.options is not options and _kind(turn.options) != _kind(options)):
        turn = history.cache[TurnState] = TurnState(options)
    turn.options = options
    return turn


def begin_turn(history: History, last: TurnState, question: object) -> TurnState:
    turn = history.cache[TurnState] = TurnState(last.options, question, must_reply=last.must_reply)
    return turn


def _kind(options: Options) -> object:
    return (
        model_key(options.model),
        options.strategy,
        options.scope,
        options.budget,
        options.max_messages,
        id(options.embeddings),
    )
