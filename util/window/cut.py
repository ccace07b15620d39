"""Where the window starts.

A window that slid with every turn would change the prompt's beginning every time, and lose the provider's
cache. So the start stays put until the window is full, and then jumps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import BaseMessage, SystemMessage, trim_messages

from longtalk.util.errors import BudgetError
from longtalk.util.history.entry import Entry
from longtalk.util.window.clip import Clipper, Shown
from longtalk.util.window.repair import is_plain_dialogue, repair
from longtalk.util.window.tokens import Meter

FILL_AFTER_JUMP = 0.6
# A jump by count leaves at least this many messages, or a small max_messages would leave no memory at all.
FEWEST_AFTER_JUMP = 6


class Fit(NamedTuple):
    shown: list[Shown]
    history: list[BaseMessage]  # `shown`, repaired
    raw_tokens: int  # of the whole request
    shrunk_below: int

    @property
    def start(self) -> int:
        return self.shown[0].entry.id if self.shown else 0


@dataclass
class Cutter:
    """Fits the tail of a history under one system message. All sizes are those of the whole request."""

    system: SystemMessage
    tool_tokens: int  # raw
    meter: Meter
    clipper: Clipper
    limit: int
    max_messages: int | None

    def measure(self, shown: list[Shown], shrunk_below: int = 0) -> Fit:
        messages = [each.message for each in shown]
        as_it_is = is_plain_dialogue([each.speaker for each in shown], {each.identity for each in shown})
        history = messages if as_it_is else repair(messages)
        if as_it_is and not self.meter.counter:  # our estimate adds up; a caller's counter may not
            tokens = self.meter.raw([self.system]) + sum([each.tokens for each in shown])
        else:
            tokens = self.meter.raw([self.system, *history])
        return Fit(shown, history, tokens + self.tool_tokens, shrunk_below)

    def size(self, fit: Fit) -> int:
        return self.meter.corrected(fit.raw_tokens)

    def fits(self, fit: Fit, limit: int) -> bool:
        return self.size(fit) <= limit and len(fit.history) < (self.max_messages or math.inf)

    def hold(self, entries: Sequence[Entry], shrunk_below: int, limit: int) -> Fit | None:
        """All the entries within `limit`, with old large ones shortened if need be; else None."""
        fit = self._show(entries, shrunk_below)
        if not entries or self.fits(fit, limit):
            return fit
        fit = self._shrink(entries, shrunk_below)
        return fit if self.fits(fit, limit) else None

    def jump(self, entries: Sequence[Entry], shrunk_below: int, allowance: int, keep_previous: bool) -> Fit:
        """Drop the oldest turns, down to a part of `allowance`.

        The current turn may go past that, up to the limit; with `keep_previous` so may the turn before it.
        """
        fit = self._shrink(entries, shrunk_below)
        question = question_index(fit.shown)
        earlier, turn = fit.shown[:question], self._fit_turn(fit.shown[question:])
        spare = self._after_jump(allowance) - self.size(self.measure(turn))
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
        while not self.fits(cut := self.measure(kept + turn, fit.shrunk_below), self.limit) and kept:
            kept = _newest(kept, len(kept) - 1, len, "human")
        return cut

    def _show(self, entries: Sequence[Entry], shrunk_below: int) -> Fit:
        """The entries, the older ones in their short form. The question is never shortened."""
        question, show = last_turn(entries)[:1], self.clipper.show
        shown = [show(entry, entry.id < shrunk_below and entry not in question) for entry in entries]
        return self.measure(shown, shrunk_below)

    def _shrink(self, entries: Sequence[Entry], shrunk_below: int) -> Fit:
        """Shorten what is large and old. Of the current turn, only as much as will let it go on."""
        turn = last_turn(entries)
        shrunk_below = max(shrunk_below, turn[0].id)
        for entry in turn:
            if entry.role == "ai" and entry.id > shrunk_below:
                if self.size(self._show(turn, shrunk_below)) <= self._after_jump(self.limit):
                    break
                shrunk_below = entry.id
        return self._show(entries, shrunk_below)

    def _after_jump(self, limit: int) -> int:
        fixed = self.size(self.measure([]))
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

        spare = self.limit - self.size(self.measure(question))
        kept = _newest(steps, spare, self.meter.count, "ai")
        while kept and not self._within(question + kept, self.limit):
            kept = _newest(kept, len(kept) - 1, len, "ai")
        if steps and not kept:
            last = max((index for index, step in enumerate(steps) if step.entry.role == "ai"), default=0)
            kept = self._squeeze(question, steps[last:], self.limit)
        return question + kept

    def _squeeze(self, fixed: list[Shown], shown: list[Shown], limit: int) -> list[Shown]:
        """`shown`, each clipped alike until they fit after `fixed`; nothing if they never do."""
        tokens = max(each.tokens for each in shown)
        while (tokens := int(tokens * 0.8)) > 0:
            shown = [
                each if each.tokens <= tokens else self.clipper.squeezed(each.entry, tokens) for each in shown
            ]
            if self._within(fixed + shown, limit):
                return shown
        return []

    def _within(self, shown: list[Shown], limit: int) -> bool:
        return self.size(self.measure(shown)) <= limit


def _newest(
    shown: list[Shown], room: int, counter: Callable[[list[BaseMessage]], int], start_on: str
) -> list[Shown]:
    """The end of `shown` that fits in `room`, and starts with the role `start_on`."""
    messages = [each.message for each in shown]
    kept = trim_messages(
        messages, max_tokens=max(room, 0), token_counter=counter, strategy="last", start_on=start_on
    )
    return shown[len(shown) - len(kept) :]


def question_index(shown: Sequence[Shown]) -> int:
    """Where the last turn begins."""
    return _turn_start(len(shown), lambda index: shown[index].entry)


def last_turn(entries: Sequence[Entry]) -> Sequence[Entry]:
    return entries[_turn_start(len(entries), entries.__getitem__) :]


def _turn_start(length: int, entry_at: Callable[[int], Entry]) -> int:
    return next((index for index in reversed(range(length)) if entry_at(index).role == "human"), 0)
