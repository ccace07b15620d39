"""What lasts from a question to its answer. It is kept with the history, so `Memory` holds no state."""

from dataclasses import dataclass, field

from longtalk.util.history.history import History
from longtalk.util.llm.models import model_key
from longtalk.util.log.records import Receipt
from longtalk.util.log.state import Workaround
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.window.options import Options
from longtalk.util.window.recovery import Recovery, known_workaround
from longtalk.util.window.window import Window


@dataclass
class TurnState:
    options: Options
    question: object = None  # tells this turn from the next
    summary_calls: int = 0
    # The same for all rounds of a turn, so that each request begins like the last.
    excerpts: list[Excerpt] = field(default_factory=list)
    waiting: Window | None = None  # the request that has neither been answered nor failed
    recovery: Recovery | None = None

    def workaround(self, history: History) -> Workaround:
        return self.recovery.workaround if self.recovery else known_workaround(history.state(), self.options)

    def answered(self) -> Receipt:
        """Note that the model took the request. Returns what to store with its reply."""
        window, self.waiting = self.waiting, None
        if window and self.recovery:
            self.recovery.succeeded(window)
        return Receipt(None if window is None or self.options.token_counter else window.estimate)


def turn_state(history: History, options: Options) -> TurnState:
    """The state of the turn under way. Another model or another kind of window starts with none."""
    turn: TurnState | None = history.cache.get(TurnState)
    if turn is None or (turn.options is not options and _kind(turn.options) != _kind(options)):
        turn = history.cache[TurnState] = TurnState(options)
    return turn


def begin_turn(history: History, options: Options, question: object) -> TurnState:
    turn = history.cache[TurnState] = TurnState(options, question)
    return turn


def _kind(options: Options) -> object:
    return (
        model_key(options.model),
        options.strategy,
        options.budget,
        options.max_messages,
        id(options.embeddings),
    )
