"""What the model sees for one call, and an account of every message that it doesn't."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from langchain_core.messages import BaseMessage, SystemMessage

# Told apart with any kind of colour vision, on a light page or a dark one.
_COLOURS = {
    "system": "#0072b2",
    "pins": "#cc79a7",
    "summary": "#e69f00",
    "recalled": "#d55e00",
    "recent": "#009e73",
    "tools": "#56b4e9",
    "free": "#b8b8b8",
}


@dataclass(frozen=True)
class Window:
    """One request. Each message of the history is counted once: `shown`, `summarised` or `left_out`.

    Later windows share its message objects, so copy one before changing it.
    """

    system: SystemMessage = field(repr=False)
    history: list[BaseMessage] = field(repr=False)
    tokens: int
    budget: int
    shown: int
    summarised: int
    left_out: int
    ids: tuple[int, ...] = field(repr=False)  # of the messages shown
    recalled: tuple[int, ...]  # ids of older messages that are quoted with the question
    _measure_parts: Callable[[], dict[str, int]] = field(repr=False, compare=False)

    @property
    def messages(self) -> list[BaseMessage]:
        return [self.system, *self.history]

    @cached_property
    def parts(self) -> dict[str, int]:
        """Tokens for system, pins, summary, recalled, recent, tools and free. They add up to the budget."""
        parts = self._measure_parts()
        parts["recent"] = max(0, self.tokens - sum(parts.values()))
        parts["free"] = max(0, self.budget - sum(parts.values()))
        return {name: parts[name] for name in _COLOURS}

    def __str__(self) -> str:
        recalled = f" {len(self.recalled):,} of the older ones are recalled." if self.recalled else ""
        return (
            f"{self.tokens:,} of {self.budget:,} tokens. Messages: {self.shown:,} in the window, "
            f"{self.summarised:,} summarised, {self.left_out:,} left out.{recalled}"
        )

    def _repr_html_(self) -> str:
        bar = "".join(
            f'<span style="display:inline-block;height:22px;width:{tokens / self.budget * 99.9:.2f}%;'
            f'background:{_COLOURS[name]}" title="{name}"></span>'
            for name, tokens in self.parts.items()
            if tokens
        )
        legend = " &ensp; ".join(
            f'<span style="color:{_COLOURS[name]}">■</span> {name} {tokens:,}'
            for name, tokens in self.parts.items()
        )
        return f'<div style="max-width:720px"><div>{bar}</div>{legend}<br>{html.escape(str(self))}</div>'


@dataclass(frozen=True)
class Stats:
    """A session's messages by role, the tokens that providers reported for it, and its window."""

    messages: dict[str, int]
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    summary_input_tokens: int
    summary_output_tokens: int
    window: Window
