"""Where the window starts.

A window that slid with every turn would change the prompt's beginning every time, and lose the provider's
cache. So the start stays put until the window is full, and then jumps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, SystemMessage, trim_messages

from longtalk.util.errors import BudgetError
from longtalk.util.log.records import Record
from longtalk.util.window.clip import Clipper, Shown, question_index
from longtalk.util.window.repair import is_plain_dialogue, repair
from longtalk.util.window.tokens import Meter
from longtalk.util.window.window import Window

FILL_AFTER_JUMP = 0.6
# A jump by count leaves at least this many messages, or a small max_messages would leave no memory at all.
FEWEST_AFTER_JUMP = 6


@dataclass
class Cutter:
    """Fits the tail of a history under one system message. All sizes are those of the whole request."""

    system: SystemMessage
    tool_tokens: int  # raw
    meter: Meter
    clipper: Clipper
    limit: int
    max_messages: int | None

    def measure(self, shown: list[Shown], shrunk_below: int = 0) -> Window:
        messages = [each.message for each in shown]
        as_it_is = is_plain_dialogue([each.speaker for each in shown], {each.identity for each in shown})
        history = messages if as_it_is else repair(messages)
        if as_it_is and not self.meter.counter:  # our estimate adds up; a caller's counter may not
            tokens = self.meter.raw([self.system]) + sum([each.tokens for each in shown])
        else:
            tokens = self.meter.raw([self.system, *history])
        estimate = tokens + self.tool_tokens
        size = self.meter.corrected(estimate)
        return Window(self.system, history, size, sent=shown, estimate=estimate, shrunk=shrunk_below)

    def fits(self, window: Window, limit: int) -> bool:
        return window.tokens <= limit and len(window.history) < (self.max_messages or math.inf)

    def hold(self, records: Sequence[Record], shrunk_below: int, limit: int) -> Window | None:
        """All the records within `limit`, with old large ones shortened if need be; else None."""
        window = self._show(records, shrunk_below)
        if not records or self.fits(window, limit):
            return window
        window = self._shrink(records, shrunk_below)
        return window if self.fits(window, limit) else None

    def jump(
        self, records: Sequence[Record], shrunk_below: int, allowance: int, keep_previous: bool
    ) -> Window:
        """Drop the oldest turns, down to a part of `allowance`.

        The current turn may go past that, up to the limit; with `keep_previous` so may the turn before it.
        """
        window = self._shrink(records, shrunk_below)
        question = question_index(window.sent)
        earlier, turn = window.sent[:question], self._fit_turn(window.sent[question:])
        spare = self._after_jump(allowance) - self.measure(turn).tokens
        kept = _newest(earlier, spare, self.meter.count, "human")
        if self.max_messages:
            most = max(
                math.ceil(self.max_messages * FILL_AFTER_JUMP), min(self.max_messages, FEWEST_AFTER_JUMP)
            )
            kept = _newest(kept, most - 1 - len(turn), len, "human")
        if not kept and earlier:
            previous = earlier[question_index(earlier) :]
            # If its tool steps don't fit, its question and answer are still what a follow-up refers to.
            choices = (previous, previous[:1] + previous[1:][-1:])
            limit = self.limit if keep_previous else allowance
            kept = next((each for each in choices if self.fits(self.measure(each + turn), limit)), [])
        # Repairs and a caller's counter can make the whole larger than its parts.
        while not self.fits(cut := self.measure(kept + turn, window.shrunk), self.limit) and kept:
            kept = _newest(kept, len(kept) - 1, len, "human")
        return cut

    def _show(self, records: Sequence[Record], shrunk_below: int) -> Window:
        """The records, the older ones in their short form. The question is never shortened."""
        question, show = next(iter(last_turn(records)), None), self.clipper.show
        shown = [show(record, record.id < shrunk_below and record is not question) for record in records]
        return self.measure(shown, shrunk_below)

    def _shrink(self, records: Sequence[Record], shrunk_below: int) -> Window:
        """Shorten what is large and old. Of the current turn, only as much as will let it go on."""
        turn = last_turn(records)
        shrunk_below = max(shrunk_below, turn[0].id)
        for record in turn:
            if record.role == "ai" and record.id > shrunk_below:
                if self._show(turn, shrunk_below).tokens <= self._after_jump(self.limit):
                    break
                shrunk_below = record.id
        return self._show(records, shrunk_below)

    def _after_jump(self, limit: int) -> int:
        fixed = self.measure([]).tokens
        return fixed + int((limit - fixed) * FILL_AFTER_JUMP)

    def _fit_turn(self, turn: list[Shown]) -> list[Shown]:
        """The current turn within the limit, at any cost: the question first, then the latest steps."""
        if self._within(turn, self.limit):
            return turn
        question, steps = turn[:1], turn[1:]
        # The question leaves room for the steps that answer it.
        most = self._after_jump(self.limit)
        if not self._within(question, most):
            squeezed = self._squeeze([], question, most) or self._squeeze([], question, self.limit)
            if not squeezed:
                raise BudgetError(
                    "The budget leaves no room for the question. Raise it, or shorten the prompt."
                )
            question = squeezed

        spare = self.limit - self.measure(question).tokens
        kept = _newest(steps, spare, self.meter.count, "ai")
        while kept and not self._within(question + kept, self.limit):
            kept = _newest(kept, len(kept) - 1, len, "ai")
        if steps and not kept:
            last = max((index for index, step in enumerate(steps) if step.record.role == "ai"), default=0)
            kept = self._squeeze(question, steps[last:], self.limit)
        return question + kept

    def _squeeze(self, fixed: list[Shown], shown: list[Shown], limit: int) -> list[Shown]:
        """`shown`, each clipped alike until they fit after `fixed`; nothing if they never do."""
        tokens = max(each.tokens for each in shown)
        while (tokens := int(tokens * 0.8)) > 0:
            shown = [
                each if each.tokens <= tokens else self.clipper.squeezed(each.record, tokens)
                for each in shown
            ]
            if self._within(fixed + shown, limit):
                return shown
        return []

    def _within(self, shown: list[Shown], limit: int) -> bool:
        return self.measure(shown).tokens <= limit


def _newest(
    shown: list[Shown], room: int, counter: Callable[[list[BaseMessage]], int], start_on: str
) -> list[Shown]:
    """The end of `shown` that fits in `room`, and starts with the role `start_on`."""
    messages = [each.message for each in shown]
    kept = trim_messages(
        messages, max_tokens=max(room, 0), token_counter=counter, strategy="last", start_on=start_on
    )
    return shown[len(shown) - len(kept) :]


def last_turn(records: Sequence[Record]) -> Sequence[Record]:
    """The records from the last question on."""
    questions = (index for index in reversed(range(len(records))) if records[index].role == "human")
    return records[next(questions, 0) :]
