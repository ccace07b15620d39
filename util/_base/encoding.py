"""Bytes to text, for files as people save them."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

from longtalk.util.errors import FormatError

SAMPLE_BYTES = 256 * 1024

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

# A sign of Windows-1252 that stands alone, or one of the few pairs that its languages have.
_WESTERN = re.compile(
    r"(?<![^\0-\x7f])"
    r"(?:[À-ÿœŒšž¡-¿€‘’“”–—…•™\xa0]|(?<=[A-Za-z])(?:ç[ãõ]|[äöü]ß|é[éç]|ää|öö|ñ[íáó])|\xa0[»€]|«\xa0)"
    r"(?![^\0-\x7f])"
)
# Korean also decodes as Chinese, but it keeps to the low lead bytes and puts spaces between its words.
_KOREAN_WORDS = re.compile(rb"(?:(?<![\x80-\xff])(?:[\xb0-\xc8][\xa1-\xfe]){1,8}[.,?!]? ){4}")
# Each encoding to try, with the range of its everyday characters in the standard that it extends.
_EAST_ASIAN = (
    ("gb18030", "gb2312", b"\xa1\xa1", b"\xf7\xfe"),
    ("cp932", "shift_jis", b"\x81\x40", b"\x98\x72"),
    ("cp950", "big5", b"\xa1\x40", b"\xc6\x7e"),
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
    # Statistics misjudge short texts, so the common cases are recognised outright.
    if _reads_as_western(sample):
        return "cp1252"
    if _KOREAN_WORDS.search(sample) and _reads_as(sample, "cp949", "euc_kr", b"\xa1\xa1", b"\xc8\xfe"):
        return "cp949"
    for encoding, standard, first, last in _EAST_ASIAN:
        if _reads_as(sample, encoding, standard, first, last):
            return encoding
    from charset_normalizer import from_bytes

    whole_lines = sample[: sample.rfind(b"\n") + 1] if len(sample) == SAMPLE_BYTES else sample
    best = from_bytes(whole_lines or sample).best()
    return best.encoding if best else "utf-8"


def _reads_as(sample: bytes, encoding: str, standard: str, first: bytes, last: bytes) -> bool:
    """Whether `sample` decodes, and nearly all to characters from `first` to `last` of the `standard`."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(sample)
    except UnicodeDecodeError:
        return False
    codes = [char.encode(standard, "ignore") for char in text if not char.isascii()]
    return bool(codes) and sum(len(code) == 2 and first <= code <= last for code in codes) >= len(codes) * 0.9


def _reads_as_western(sample: bytes) -> bool:
    """Accented letters stand alone or in pairs, in words of ASCII ones; other scripts come in runs."""
    text = sample.decode("cp1252", "replace")
    wide = len(text) - len(text.encode("ascii", "ignore"))
    return sum(map(len, _WESTERN.findall(text))) >= wide * 0.8
