"""Files and piped input, as parts of a question."""

from __future__ import annotations

import codecs
import io
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longtalk import LongtalkError, UsageError
from longtalk.app.cli.file_flag import Matches
from longtalk.app.cli.wording import counted
from longtalk.app.documents.document import LARGEST_TEXT, Document, check_size
from longtalk.app.documents.reading import is_plain, read_path, read_stream
from longtalk.util.internal import find_encoding

if TYPE_CHECKING:
    from langchain_core.messages import HumanMessage

    from longtalk import Chain
    from longtalk.app.cli.chat.models import Models
    from longtalk.app.cli.terminal.screen import Screen
    from longtalk.app.settings import Settings

_PIPED = "The piped input"
_MOST_WARNINGS = 5
_SHORT_MESSAGE = 2000  # characters


def read_attachments(screen: Screen, name: str) -> list[Document]:
    """Read a file, a folder or a pattern, and say what was left out."""
    try:
        path = Path(name).expanduser()
        is_pattern = not os.path.lexists(path) and re.search(r"[*?\[]", name)
        with screen.waiting("Reading…"):
            if isinstance(name, Matches) or is_pattern or (name and path.is_dir()):
                return _read_many(screen, path, name)
            document = read_path(path, name)
    except LongtalkError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"Can't attach {name}: {cause}. Check the path.") from error
    _warn(screen, [document.warning])
    return [document]


def read_piped(screen: Screen) -> list[Document]:
    """What was piped in, if anything: text, a picture or a document."""
    if sys.stdin.isatty():
        return []
    document = read_stream(sys.stdin.buffer, _PIPED)
    _warn(screen, [document.warning])
    is_empty = not (document.text.strip() or document.image_url)
    return [] if is_empty else [replace(document, name="", text=document.text.rstrip("\n"))]


def split_piped(question: str, piped: list[Document]) -> tuple[str, list[Document]]:
    """The question and its attachments. Plain text that is piped in with no question is the question."""
    if not question.strip() and piped and _framed(piped[0]) == piped[0].text != "":
        return piped[0].text, []
    return question if question.strip() else "", piped


def piped_lines() -> Iterator[str]:
    """Each line as soon as it is there, since the writer may be waiting for the answer to the last."""
    source: Any = sys.stdin.buffer
    start = source.peek()
    if not is_plain(start):
        raise UsageError(f"{_PIPED} is a picture or a document, not lines of a chat. Attach it with -f.")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:2]:
        # Here a newline is more than one byte, so bytes can't be split first.
        text = io.TextIOWrapper(source, find_encoding(start, _PIPED), errors="replace")
        lines = iter(lambda: text.readline(LARGEST_TEXT + 1), "")
    else:
        lines = _decoded(iter(lambda: source.readline(LARGEST_TEXT + 1), b""), start)
    for line in lines:
        check_size(len(line), "A line of the piped input")
        yield line.rstrip("\r\n")


def compose(question: str, attachments: Sequence[Document]) -> HumanMessage:
    """One message. The question comes first, where clipping and titles both look.

    Only what the user typed may write to their memory, so a message that holds more marks that span.
    """
    from langchain_core.messages import HumanMessage

    unique = dict.fromkeys(attachments)
    text = "\n\n".join(filter(None, [question, *(_framed(each) for each in unique if not each.image_url)]))
    check_size(len(text), "The message")
    urls = [each.image_url for each in unique if each.image_url]
    images: list[str | dict[str, Any]] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return HumanMessage(
        [{"type": "text", "text": text}, *images] if images else text,
        additional_kwargs={"typed": [0, len(question)]} if attachments else {},
    )


def retyped(message: HumanMessage, question: str) -> HumanMessage:
    """A new message with the same attachments, and `question` in the place of what was typed."""
    from langchain_core.messages import HumanMessage

    start, end = message.additional_kwargs.get("typed") or (0, len(message.text))
    before, after = message.text[:start], message.text[end:].removeprefix("\n\n")
    text = "\n\n".join(filter(None, [before + question, after]))
    blocks = [] if isinstance(message.content, str) else message.content
    media = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
    return HumanMessage(
        [{"type": "text", "text": text}, *media] if media else text,
        additional_kwargs={"typed": [start, start + len(question)]} if before or after or media else {},
    )


def describe(attachments: Sequence[Document]) -> str:
    """Such as "bill.pdf (3 pages)" or "12 files"."""
    if len(attachments) > 1:
        return counted(len(attachments), "file")
    name = (attachments[0].name or "the piped input") if attachments else "the message"
    return f"{name} ({attachments[0].extent})" if attachments and attachments[0].extent else name


def describe_portion(
    text: str, attachments: Sequence[Document], chain: Chain, models: Models, settings: Settings
) -> str:
    """How much of a message's text is sent, and why not more. Of a short pipe there is nothing to say."""
    from longtalk.app.documents.budget import Portion

    if not (text and (attachments or len(text) > _SHORT_MESSAGE)):
        return ""
    portion = Portion.of(text, chain.memory(), models.get().chat)
    texts = [each for each in dict.fromkeys(attachments) if not each.image_url]
    size = f"about {counted(portion.tokens, 'token')}"
    if portion.share == 1:
        is_notable = any(each.name or each.extent for each in texts) or portion.is_above_default
        return f"Sending {describe(texts)} whole: {size}." if is_notable else ""
    if settings.budget and (portion.limit is None or settings.budget < portion.limit):
        why = f"your --budget of {settings.budget:,}"
    elif portion.window:
        why = f"the model's window of {portion.window:,} with a reply"
    else:
        why = f"the {portion.budget:,} that a model gets while its window is unknown (see --context-window)"
    rest = (
        "That leaves room for the chat, and for passages recalled from the rest for each question."
        if settings.strategy in ("auto", "retrieve")
        else "With --strategy auto, passages from the rest would be recalled."
    )
    share = f"{math.floor(portion.share * 100)}%" if portion.share >= 0.01 else "under 1%"
    sent = f"Sending {share} of {describe(texts)}, clipped to the start and the end"
    return f"{sent}: {size} don't fit in {why}. {rest} All of it is stored."


def _read_many(screen: Screen, path: Path, name: str) -> list[Document]:
    from longtalk.app.documents.folders import read_matches, read_pattern  # slow to import

    if isinstance(name, Matches):
        found = read_matches([Path(each) for each in name.names], name)
    else:
        found = read_pattern(path, name)
    _warn(screen, [*found.unreadable, *(each.warning for each in found.documents)])
    left_out = found.describe_left_out()
    if not found.documents:
        way_out = f"{left_out} A file that you name by itself is never passed over." if left_out else ""
        raise UsageError(f"{name} has no file to attach. {way_out or 'Check the path.'}")
    screen.note(f"Attached {counted(len(found.documents), 'file')} from {name}. {left_out}".strip())
    return found.documents


def _warn(screen: Screen, warnings: list[str]) -> None:
    warnings = list(filter(None, warnings))
    for warning in warnings[:_MOST_WARNINGS]:
        screen.warn(warning)
    if len(warnings) > _MOST_WARNINGS:
        screen.warn(f"{counted(len(warnings) - _MOST_WARNINGS, 'more file')} could not be read in full.")


def _framed(document: Document) -> str:
    """A file's text between two lines that say whose it is. Piped text stands as it came."""
    if not (document.name or document.extent):
        return document.text
    name = " ".join(document.name.splitlines()).replace('"', "&quot;") or "piped input"
    with suppress(UnicodeError):  # Bytes of a name that the locale can't decode arrive as surrogates.
        name = name.encode(errors="surrogateescape").decode(errors="replace")
    return f'<file name="{name}">\n{document.text}\n</file>'


def _decoded(lines: Iterator[bytes], start: bytes) -> Iterator[str]:
    """One encoding for all lines, once any shows which: a short GBK line can pass for UTF-8."""
    encoding = find_encoding(start.replace(b"\0", b""), _PIPED)
    for line in lines:
        check_size(len(line), "A line of the piped input")
        if encoding == "utf-8":
            encoding = find_encoding(line.replace(b"\0", b""), _PIPED)
        yield line.decode(encoding, errors="replace")
