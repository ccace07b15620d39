"""Bytes to text, for files as people save them."""

import codecs
from collections.abc import Iterator
from itertools import chain

from util.errors import FormatError

SAMPLE_BYTES = 256 * 1024

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes, name: str) -> str:
    """The text in `data`, with Unix line ends. `name` says in an error where it came from."""
    return data.decode(find_encoding(data, name), errors="replace").replace("\r\n", "\n")


def decode_pieces(pieces: Iterator[bytes], name: str) -> Iterator[str]:
    """The text of a file that is too large to hold, with its line ends as they are."""
    for piece in pieces:
        if piece.isascii() and b"\0" not in piece:
            yield piece.decode()  # the same in every encoding, so the choice can wait
            continue
        # The first telling byte may be this piece's last.
        sample = piece + next(pieces, b"")
        yield from codecs.iterdecode(chain([sample], pieces), find_encoding(sample, name), "replace")


def find_encoding(data: bytes, name: str) -> str:
    """The encoding of `data`, which may be only the beginning of a file."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:8192]:
        return _unmarked_utf16(data[:8192], name)
    if _is_mostly_utf8(data):
        return "utf-8"
    return _legacy_encoding(_telling_sample(data))


def _unmarked_utf16(start: bytes, name: str) -> str:
    even, odd = start[0::2].count(0), start[1::2].count(0)
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    text = start.decode(encoding, errors="replace")
    readable = sum(char.isprintable() or char in "\r\n\t" for char in text)
    if min(even, odd) * 4 > max(even, odd) or readable < len(text) * 0.99:
        raise FormatError(f"{name} is binary, not text. Convert it to text first.")
    return encoding


def _is_mostly_utf8(data: bytes) -> bool:
    """True also for UTF-8 with a few broken bytes, as in a log that was cut."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
    broken = text.count("\ufffd")
    return not broken or broken * 5 < len(text) - len(text.encode("ascii", "ignore"))


def _telling_sample(data: bytes) -> bytes:
    """Only bytes outside ASCII tell encodings apart, and they may come late."""
    first = data.decode("ascii", "replace").index("\ufffd")
    start = max(0, first - 200)
    return data[start : start + SAMPLE_BYTES]


def _legacy_encoding(sample: bytes) -> str:
    # Statistics misjudge short texts, so the two common cases are recognised outright.
    if _reads_as(sample, "gbk", then="gb2312") and not _reads_as_western(sample):
        return "gb18030"
    if _reads_as_western(sample):
        return "cp1252"
    from charset_normalizer import from_bytes

    whole_lines = sample[: sample.rfind(b"\n") + 1] if len(sample) == SAMPLE_BYTES else sample
    best = from_bytes(whole_lines or sample).best()
    return best.encoding if best else "utf-8"


def _reads_as(sample: bytes, encoding: str, then: str) -> bool:
    """Whether `sample` decodes, and nearly all to characters of the everyday set `then`."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample)
    except UnicodeDecodeError:
        return False
    wide = [char for char in text if not char.isascii()]
    return bool(wide) and sum(not char.encode(then, "ignore") for char in wide) <= len(wide) * 0.1


def _reads_as_western(sample: bytes) -> bool:
    """Accented letters mostly stand alone between ASCII ones; other scripts come in runs."""
    runs = [len(run) for run in sample.translate(b" " * 128 + b"x" * 128).split()]
    return runs.count(1) >= len(runs) * 0.7
