"""Fitting plain text into columns. Listings run to thousands of rows, too many for rich's tables."""

import re
from bisect import bisect
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

GAP = "  "
_CJK = r"\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_WORD = rf"[（「『《“]*(?:[{_CJK}][，。、；：！？）」』》”]*|[^ {_CJK}]+)"


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    if _has_emoji_sequence(text):
        from rich.cells import cell_len

        return cell_len(text)
    return sum(map(_character_width, text))


def shorten(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    room = max(width - 1, 0)
    if _has_emoji_sequence(text):
        from rich.cells import set_cell_size

        return set_cell_size(text, room).rstrip() + "…"
    end = room if text.isascii() else bisect(list(accumulate(map(_character_width, text[:room]))), room)
    return text[:end] + "…"


def row_breaks(text: str, width: int, chop: Callable[[str, int], list[str]] | None = None) -> list[int]:
    """Where rows begin: at a word, or between Chinese characters. `chop` divides too wide a word."""
    breaks: list[int] = []
    used = position = 0
    # The first pattern takes milliseconds to compile, which the first prompt should not wait for.
    for word in re.finditer("[^ ]+" if text.isascii() else _WORD, text):
        used += word.start() - position
        position = word.start()
        for part in chop(word[0], width) if chop and width_of(word[0]) > width else [word[0]]:
            if used and used + width_of(part) > width:
                breaks.append(position)
                used = 0
            used += width_of(part)
            position += len(part)
    return breaks


def wrapped(line: str, width: int) -> list[str]:
    """At least one row. A word that is too wide stays whole, so that a path or a URL can be copied."""
    starts = [0, *row_breaks(line, width)]
    return [line[start:end].rstrip() for start, end in zip(starts, [*starts[1:], None], strict=True)]


def squeeze(widths: Sequence[int], room: int) -> list[int]:
    """Take from the widest columns until all of them fit in `room`, gaps included."""
    room -= len(GAP) * (len(widths) - 1)
    fitted = [min(width, max(room, 1)) for width in widths]
    while sum(fitted) > max(room, len(fitted)):
        fitted[fitted.index(max(fitted))] -= 1
    return fitted


def align(rows: Sequence[Sequence[str]], room: int) -> list[str]:
    """One line for each row, none wider than `room`."""
    widths = squeeze([max(map(width_of, column)) for column in zip(*rows, strict=True)], room)
    return [GAP.join(map(_fill, row, widths)).rstrip() for row in rows]


def _fill(cell: str, width: int) -> str:
    cell = shorten(cell, width)
    return cell + " " * (width - width_of(cell))


def _has_emoji_sequence(text: str) -> bool:
    """Only with a joiner or an emoji selector does a character's width depend on its neighbours."""
    return "\u200d" in text or "\ufe0f" in text


@cache
def _character_width(character: str) -> int:
    from rich.cells import cell_len

    return cell_len(character)
