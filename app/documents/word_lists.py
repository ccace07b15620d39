"""The numbers of a Word document's list items and clauses, which the file leaves to its reader to count."""

import re
from typing import Any

_LEVELS = 9
_ROMAN_ONES = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


class Lists:
    """`numbering` holds the root of the document's part that defines its lists, if there is one."""

    def __init__(self, numbering: list[Any]) -> None:
        self._lists = {
            attribute(each, ".", "numId"): each for root in numbering for each in _all(root, "num")
        }
        self._designs = {
            attribute(design, ".", "abstractNumId"): _all(design, "lvl")
            for root in numbering
            for design in _all(root, "abstractNum")
        }
        self._begun: set[str] = set()
        # Lists of one design count together, unless one says that it starts again.
        self._counts: dict[str, dict[int, int]] = {}

    def next_label(self, list_id: str, depth: int) -> str:
        """Count one more item, and return what stands before it, such as "4.2 "; nothing outside a list."""
        design = attribute(self._lists[list_id], "abstractNumId") if list_id in self._lists else ""
        levels = self._designs.get(design, [])
        if not 0 <= depth < len(levels):
            return ""
        if attribute(levels[depth], "numFmt") == "bullet":
            return "  " * depth + "- "
        counts = self._counts.setdefault(design, {})
        if list_id not in self._begun:
            self._begun.add(list_id)
            for override in _all(self._lists[list_id], "lvlOverride"):
                if start := attribute(override, "startOverride"):
                    counts[int(attribute(override, ".", "ilvl") or 0)] = int(start) - 1
        counts[depth] = counts[depth] + 1 if depth in counts else _first(levels[depth])
        for deeper in range(depth + 1, _LEVELS):
            counts.pop(deeper, None)

        def number(found: re.Match[str]) -> str:
            level = min(int(found[1]) - 1, depth)
            return _written(counts.get(level, _first(levels[level])), attribute(levels[level], "numFmt"))

        return "  " * depth + re.sub("%([1-9])", number, attribute(levels[depth], "lvlText")) + " "


def attribute(element: Any, path: str, name: str = "val") -> str:
    """An attribute of the element at `path`, in any namespace; empty if either is missing."""
    found = element if path == "." else element.find("{*}" + path.replace("/", "/{*}"))
    pairs = () if found is None else found.items()
    return next((value for key, value in pairs if key.endswith("}" + name)), "")


def _all(parent: Any, tag: str) -> list[Any]:
    return list(parent.iterfind("{*}" + tag))


def _first(level: Any) -> int:
    return int(attribute(level, "start") or 1)


def _written(number: int, style: str) -> str:
    if style.endswith("Letter") and 0 < number <= 26:
        text = chr(ord("a") + number - 1)
    elif style.endswith("Roman") and 0 < number < 40:
        text = "x" * (number // 10) + _ROMAN_ONES[number % 10]
    else:
        text = str(number)
    return text.upper() if style.startswith("upper") else text
