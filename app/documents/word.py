"""A Word document as text, with its headings, lists and tables in Markdown.

python-docx opens the file. Its own `text` misses tracked insertions, form fields, text boxes, equations and
footnotes, so the elements are walked here.
"""

import io
import re
from collections.abc import Iterator
from typing import Any

from docx.opc.package import OpcPackage
from docx.oxml.parser import parse_xml

from longtalk.app.documents.document import Document, joined_lines
from longtalk.app.documents.word_lists import Lists, attribute
from longtalk.util.errors import FormatError

# Deleted and moved text, the second copy of a text box, a reading aid over a character, and tab stops.
_UNSEEN = {"del", "moveFrom", "Fallback", "rt", "pPr", "rPr"}
_SIGNS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# What goes around the parts of an equation, and around a text box.
_AROUND = {
    "num": ("(", ")/"),
    "den": ("(", ")"),
    "sup": ("^(", ")"),
    "sub": ("_(", ")"),
    "rad": ("√(", ")"),
    "d": ("(", ")"),
}
_NOTES = ("footnote", "endnote", "comment")


def read(data: bytes, name: str) -> Document:
    text = joined_lines(_Reader(OpcPackage.open(io.BytesIO(data)).main_document_part).lines(), name)
    if not text.strip():
        raise FormatError(f"{name} has no text. If it holds scans, attach them as pictures.")
    return Document(name, text)


class _Reader:
    def __init__(self, main: Any) -> None:
        self._main = main
        styles = [style for part in self._parts("styles") for style in part.iterfind("{*}style")]
        self._styles = {attribute(style, ".", "styleId"): style for style in styles}
        self._lists = Lists(self._parts("numbering"))

    def lines(self) -> Iterator[str]:
        yield from self._margins("header")
        yield from self._blocks(parse_xml(self._main.blob))
        yield from self._margins("footer")
        for kind in _NOTES:
            for note in (note for part in self._parts(f"{kind}s") for note in part):
                if text := " ".join(self._blocks(note)):
                    yield f"[{kind} {attribute(note, '.', 'id')}]: {text}"

    def _parts(self, kind: str) -> list[Any]:
        links = (link for link in self._main.rels.values() if link.reltype.endswith(f"/{kind}"))
        return [parse_xml(link.target_part.blob) for link in links if not link.is_external]

    def _margins(self, kind: str) -> list[str]:
        """Each section may repeat the same header or footer."""
        return list(dict.fromkeys(line for part in self._parts(kind) for line in self._blocks(part)))

    def _blocks(self, parent: Any) -> Iterator[str]:
        for block in _find(parent, "p", "tr"):
            if _tag(block) == "tr":
                yield self._row(block)
            elif text := self._inline(block).strip():
                yield self._lead(block) + text

    def _row(self, row: Any) -> str:
        cells = [""] * int(attribute(row, "trPr/gridBefore") or 0)
        for cell in _find(row, "tc"):
            cells.append(" ".join(self._blocks(cell)).replace("\n", " ").replace("|", r"\|"))
            cells += [""] * (int(attribute(cell, "tcPr/gridSpan") or 1) - 1)
        return f"| {' | '.join(cells)} |"

    def _inline(self, element: Any) -> str:
        tag = _tag(element)
        if tag in _UNSEEN:
            return ""
        if tag == "t":
            return str(element.text or "")
        if tag == "txbxContent":
            return "\n" + "\n".join(self._blocks(element)) + "\n"
        if tag.endswith("Reference") and (kind := tag.removesuffix("Reference")) in _NOTES:
            return f"[{kind} {attribute(element, '.', 'id')}]"
        text = "".join(map(self._inline, element)) or _SIGNS.get(tag, "")
        if tag == "hyperlink" and (link := self._address(element)) not in text:
            return f"{text} ({link})"
        if tag == "r" and attribute(element, "rPr/vertAlign") == "superscript" and text[-1:].isdigit():
            return f"^{text}"  # or 10 to the power of 6 would read as 106
        before, after = _AROUND.get(tag, ("", "")) if text else ("", "")
        return before + text + after

    def _address(self, hyperlink: Any) -> str:
        in_body = _tag(hyperlink.getroottree().getroot()) == "document"  # other parts number their own links
        link = self._main.rels.get(attribute(hyperlink, ".", "id")) if in_body else None
        return str(link.target_ref) if link else ""

    def _lead(self, paragraph: Any) -> str:
        """The marks of a heading, and a list item's bullet or number. A style may give either."""
        sources = [paragraph]
        style = self._styles.get(attribute(paragraph, "pPr/pStyle"))
        while style is not None and style not in sources:
            sources.append(style)
            style = self._styles.get(attribute(style, "basedOn"))

        def setting(path: str) -> str:
            return next(filter(None, (attribute(source, path) for source in sources)), "")

        heading = re.fullmatch(r"heading (\d)", setting("name"), re.IGNORECASE)
        label = self._lists.next_label(setting("pPr/numPr/numId"), int(setting("pPr/numPr/ilvl") or 0))
        return f"{'#' * int(heading[1])} {label.lstrip()}" if heading else label


def _find(parent: Any, *tags: str) -> Iterator[Any]:
    """The outermost elements of these kinds, whatever wraps them."""
    for child in parent:
        if _tag(child) in tags:
            if child.find("{*}trPr/{*}del") is None:
                yield child
        elif _tag(child) not in _UNSEEN:
            yield from _find(child, *tags)


def _tag(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]
