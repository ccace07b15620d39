"""Cutting a long message into passages, so that one good paragraph isn't lost among twenty others."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from longtalk.util.recall.terms import UNSPACED

PASSAGE_TOKENS = 200
PAGE_PASSAGES = 8  # a dense page has fewer
MOST_TOKENS = 1_000_000
"""Of a longer message, only this much is indexed: half from its start, half from its end."""

_BREAKS = (("\n\n",), ("\n",), (". ", "? ", "! ", "。", "？", "！"), (" ", "，", "、"))
# These are the lines that the command puts around an attachment, and between the pages of a document.
_FILE, _FILE_END = '<file name="', "\n</file>"
_PAGE = re.compile(r"^\[(page \d+|sheet .{1,100})\]$", re.MULTILINE)


def passages(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each passage."""
    head = _characters_for(MOST_TOKENS // 2, text[: 2 * MOST_TOKENS])
    if len(text) <= 2 * head:
        yield from _cut(text, 0, len(text))
    else:
        tail = _characters_for(MOST_TOKENS // 2, text[-2 * MOST_TOKENS :])
        yield from _cut(text, 0, head)
        yield from _cut(text, max(head, len(text) - tail), len(text))


def typed_part(text: str) -> str:
    """A message without its attachments, unless it has nothing else."""
    before, opening, rest = text.partition(f"\n{_FILE}")
    _, closing, after = rest.rpartition(_FILE_END)
    return (before + after).strip() or text if opening and closing else text


def place_of(text: str, position: int) -> str:
    """The file and the page in which a position lies, as far as the text marks them: "bill.pdf, page 3"."""
    start, names = text.rfind(_FILE, 0, position), []
    if start < 0 or text.find(_FILE_END, start, position) >= 0:
        start = max(text.rfind(_FILE_END, 0, position), 0)
    else:
        names.append(text[start + len(_FILE) : start + 200].partition('">')[0])
    marks = (text.rfind(mark, start, position + len(mark)) for mark in ("[page ", "[sheet "))
    if page := _PAGE.match(text, max(*marks, 0)):
        names.append(page[1])
    return ", ".join(names)


def passages_of_pages(text: str, numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The first passages of each of these pages that the text has."""
    for number in numbers:
        if (start := text.find(f"[page {number}]\n")) >= 0:
            following = _PAGE.search(text, start + 1)
            yield from islice(_cut(text, start, following.start() if following else len(text)), PAGE_PASSAGES)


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
