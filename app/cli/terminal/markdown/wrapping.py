"""Breaking styled text into rows. Unlike rich's wrapping, this may break between Chinese characters."""

import re

from rich.cells import cell_len, chop_cells
from rich.text import Text

_CJK = r"\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_WORD = re.compile(rf"[（「『《“]*(?:[{_CJK}][，。、；：！？）」』》”]*|[^ {_CJK}]+)")


def wrap(text: Text, width: int) -> list[Text]:
    """At least one row. The last keeps its trailing spaces, since more text may be joined to it."""
    width = max(width, 2)
    breaks: list[int] = []
    used = position = 0
    for word in _WORD.finditer(text.plain):
        used += word.start() - position
        position = word.start()
        for part in [word[0]] if cell_len(word[0]) <= width else chop_cells(word[0], width):
            if used and used + cell_len(part) > width:
                breaks.append(position)
                used = 0
            used += cell_len(part)
            position += len(part)
    rows = list(text.divide(breaks))
    for row in rows[:-1]:
        row.rstrip()
    return rows
