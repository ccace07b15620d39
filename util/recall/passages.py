"""Cutting a long message into passages, so that one good paragraph isn't lost among twenty others."""

from collections.abc import Iterator

from util.recall.terms import UNSPACED

PASSAGE_TOKENS = 200
MOST_CHARACTERS = 4_000_000
"""Of a longer message, only this much is indexed: half from its start, half from its end."""

_BREAKS = (("\n\n",), ("\n",), (". ", "? ", "! ", "。", "？", "！"), (" ", "，", "、"))


def passages(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each passage."""
    if len(text) <= MOST_CHARACTERS:
        yield from _cut(text, 0, len(text))
    else:
        yield from _cut(text, 0, MOST_CHARACTERS // 2)
        yield from _cut(text, len(text) - MOST_CHARACTERS // 2, len(text))


def rough_tokens(text: str) -> int:
    """A size that is good enough for ranking. What has to fit is measured by the caller's counter."""
    dense = 0 if text.isascii() else sum(map(len, UNSPACED.findall(text)))
    return dense + (len(text) - dense + 3) // 4


def _cut(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        ahead = text[start : min(end, start + 4 * PASSAGE_TOKENS)]
        longest = len(ahead) * PASSAGE_TOKENS // rough_tokens(ahead)
        length = end - start if start + longest >= end else _last_break(ahead[:longest])
        yield start, start + length
        start += length


def _last_break(text: str) -> int:
    for marks in _BREAKS:
        found, mark = max((text.rfind(mark, len(text) // 2), mark) for mark in marks)
        if found >= 0:
            return found + len(mark)
    return len(text)
