"""Cutting a long message into passages, so that one good paragraph isn't lost among twenty others."""

from collections.abc import Iterator

from longtalk.util.recall.terms import UNSPACED

PASSAGE_TOKENS = 200
MOST_TOKENS = 1_000_000
"""Of a longer message, only this much is indexed: half from its start, half from its end."""

_BREAKS = (("\n\n",), ("\n",), (". ", "? ", "! ", "。", "？", "！"), (" ", "，", "、"))


def passages(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each passage."""
    head = _characters_for(MOST_TOKENS // 2, text[: 2 * MOST_TOKENS])
    if len(text) <= 2 * head:
        yield from _cut(text, 0, len(text))
    else:
        tail = _characters_for(MOST_TOKENS // 2, text[-2 * MOST_TOKENS :])
        yield from _cut(text, 0, head)
        yield from _cut(text, max(head, len(text) - tail), len(text))


def rough_tokens(text: str) -> int:
    """A size that is good enough for ranking. What has to fit is measured by the caller's counter."""
    dense = 0 if text.isascii() else sum(map(len, UNSPACED.findall(text)))
    return dense + (len(text) - dense + 3) // 4


def _characters_for(tokens: int, sample: str) -> int:
    return len(sample) * tokens // max(rough_tokens(sample), 1)


def _cut(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        ahead = text[start : min(end, start + 4 * PASSAGE_TOKENS)]
        longest = _characters_for(PASSAGE_TOKENS, ahead)
        length = end - start if start + longest >= end else _last_break(ahead[:longest])
        yield start, start + length
        start += length


def _last_break(text: str) -> int:
    for marks in _BREAKS:
        found, mark = max((text.rfind(mark, len(text) // 2), mark) for mark in marks)
        if found >= 0:
            return found + len(mark)
    return len(text)
