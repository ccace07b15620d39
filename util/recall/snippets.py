"""Where in a text some terms are."""

from collections.abc import Collection

from longtalk.util.recall.terms import located_terms

Range = tuple[int, int]


def snippet(text: str, terms: Collection[str], width: int) -> Range:
    """The stretch of at most `width` characters that holds the most of the terms."""
    if len(text) <= width:
        return 0, len(text)
    found = [(term, at) for term, at, _ in located_terms(text) if term in terms]
    lead = width // 4

    def variety(start: int) -> int:
        return len({term for term, at in found if start <= at < start + width - lead})

    anchor = max((at for _, at in found), key=variety, default=0)
    start = max(0, min(anchor - lead, len(text) - width))
    end = start + width
    # Begin and end between words, where there are any.
    if start > 0:
        start = text.find(" ", start, anchor) + 1 or start
    if end < len(text) and (space := text.rfind(" ", end - lead // 2, end)) > 0:
        end = space
    return start, end


def highlights(text: str, terms: Collection[str]) -> tuple[Range, ...]:
    """The terms' ranges, in order, with those that touch joined."""
    ranges: list[Range] = []
    for term, start, end in located_terms(text):
        if term in terms:
            if ranges and start <= ranges[-1][1]:
                start, earlier_end = ranges.pop()
                end = max(end, earlier_end)
            ranges.append((start, end))
    return tuple(ranges)
