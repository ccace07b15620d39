"""Files and piped input, as parts of a question."""

import base64
import codecs
import io
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from longtalk.util._base.encoding import decode, find_encoding
from longtalk.util.errors import LongtalkError, UsageError

LARGEST_INPUT = 64 * 1024 * 1024
LARGEST_IMAGE = 20 * 1024 * 1024

_IMAGE_STARTS = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str = ""
    image_url: str = ""


def read_attachment(name: str) -> Attachment:
    try:
        with Path(name).expanduser().open("rb") as file:
            data = _read_within_limit(file, name)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"Can't attach {name}: {getattr(error, 'strerror', error)}. Check the path."
        ) from error
    for kind, start in _IMAGE_STARTS.items():
        if re.match(start, data):
            if len(data) > LARGEST_IMAGE:
                raise LongtalkError(
                    f"{name} is over {LARGEST_IMAGE >> 20} MB, the limit for an image. Scale it down."
                )
            return Attachment(name, image_url=f"data:{kind};base64,{base64.b64encode(data).decode()}")
    return Attachment(name, text=decode(data, name))


def read_piped() -> str:
    if sys.stdin.isatty():
        return ""
    return decode(_read_within_limit(sys.stdin.buffer, "The piped input"), "The piped input").rstrip("\n")


def piped_lines() -> Iterator[str]:
    """Each line as soon as it is there, since the writer may be waiting for the answer to the last."""
    source: Any = sys.stdin.buffer
    start = source.peek()
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:2]:
        # Here a newline is more than one byte, so bytes can't be split first.
        text = io.TextIOWrapper(source, find_encoding(start, "The piped input"), errors="replace")
        lines = iter(lambda: text.readline(LARGEST_INPUT + 1), "")
    else:
        lines = _decoded(iter(lambda: source.readline(LARGEST_INPUT + 1), b""), start)
    for line in lines:
        _check_size(len(line), "A line of the piped input")
        yield line.rstrip("\r\n")


def compose(question: str, attachments: Sequence[Attachment]) -> str | list[str | dict[str, Any]]:
    """A message's content. The question comes first, where clipping and titles both look."""
    files = [f'<file name="{each.name}">\n{each.text}\n</file>' for each in attachments if not each.image_url]
    text = "\n\n".join(filter(None, [question, *files]))
    _check_size(len(text), "The message")
    urls = [each.image_url for each in attachments if each.image_url]
    images: list[str | dict[str, Any]] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": text}, *images] if images else text


def _decoded(lines: Iterator[bytes], start: bytes) -> Iterator[str]:
    """One encoding for all lines, once any shows which: a short GBK line can pass for UTF-8."""
    encoding = find_encoding(start.replace(b"\0", b""), "The piped input")
    for line in lines:
        _check_size(len(line), "A line of the piped input")
        if encoding == "utf-8":
            encoding = find_encoding(line.replace(b"\0", b""), "The piped input")
        yield line.decode(encoding, errors="replace")


def _read_within_limit(file: BinaryIO, name: str) -> bytes:
    data = file.read(LARGEST_INPUT + 1)
    _check_size(len(data), name)
    return data


def _check_size(size: int, name: str) -> None:
    if size > LARGEST_INPUT:
        raise LongtalkError(f"{name} is over the limit of {LARGEST_INPUT >> 20} MB. Send a part of it.")
