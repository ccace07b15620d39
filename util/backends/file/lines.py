"""Reading the lines of a large file from any place, in either direction."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

FIRST_BLOCK = 16 * 1024
LARGEST_BLOCK = 1024 * 1024
MOST_GUESSES = 8  # then plain bisection, which no layout can slow


def lines_backwards(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """(offset, line) for the lines between two offsets, last first. Only the first may lack its newline."""
    block, position, rest = FIRST_BLOCK, end, b""
    while position > start:
        size = min(max(block, len(rest)), position - start)
        position -= size
        file.seek(position)
        data = file.read(size) + rest
        line_end = len(data)
        while (line_start := data.rfind(b"\n", 0, line_end - 1) + 1) > 0:
            yield position + line_start, data[line_start:line_end]
            line_end = line_start
        rest, block = data[:line_end], min(block * 2, LARGEST_BLOCK)
    if rest:
        yield start, rest


def lines_forwards(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    file.seek(start)
    while start < end and (line := file.readline(end - start)):
        yield start, line
        start += len(line)


def find_line(file: BinaryIO, start: int, end: int, wanted: int, id_of: Callable[[bytes], int | None]) -> int:
    """The offset of the first line whose id is at least `wanted`, by bisection. `end` if there is none."""
    low, high, found = start, end, end
    guess, guesses = -1, MOST_GUESSES
    while low < high:
        middle = min(max(guess, low), high - 1) if guesses > 0 and guess >= 0 else (low + high) // 2
        guess, guesses = -1, guesses - 1
        offset = middle
        if middle > start:
            file.seek(middle - 1)
            offset += len(file.readline()) - 1
        for line_start, line in lines_forwards(file, offset, found):
            line_id = id_of(line)
            if line_id == wanted:
                return line_start
            if line_id is not None:
                # Ids grow about evenly with the offset. Aim inside the line before the wanted one.
                guess = line_start + int((wanted - line_id - 0.5) * (line_start - start) / line_id)
            if line_id is not None and line_id < wanted:
                low = line_start + len(line)
                break
            if line_id is not None:
                high, found = middle, line_start
                break
        else:
            high = middle
    return found
