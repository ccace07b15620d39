"""A PDF's text, page by page, as PDFium reads it."""

import ctypes
import re
import unicodedata
from collections.abc import Callable, Iterator

import pypdfium2 as pdfium
from pypdfium2 import raw

from longtalk.app.documents.document import Document, counted, joined_lines
from longtalk.util.errors import FormatError

MOST_PAGES = 10_000
UNREAD = "(This page is blank, a picture or damaged.)"

# A page that a picture covers is taken for a scan if it has fewer characters, as a scanner's stamp has.
_STAMP = 60
# Fonts give ligatures for "fi", and radicals for the Chinese characters that look the same.
_LOOKALIKE = re.compile("[\ufb00-\ufb06\u2f00-\u2fdf\uf900-\ufaff]")
# PDFium leaves one of these where it joined a word that was broken over two lines.
_JOIN = re.compile("[\x02\ufffe]")
_NO_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")


def read(data: bytes, name: str) -> Document:
    pdf = _open(data, name)
    if len(pdf) > MOST_PAGES:
        raise FormatError(f"{name} has {len(pdf):,} pages, and the limit is {MOST_PAGES:,}. Send a part.")
    unread: list[int] = []
    wordings: set[str] = set()

    def pages() -> Iterator[str]:
        for number, page in enumerate(pdf, 1):
            text = "\n".join(filter(None, [_text(page), *_filled_in(pdf, page)]))
            if len(wordings) < 2 and (wording := re.sub(r"[\d\s]", "", text)):
                wordings.add(wording)
            if not text or _is_picture(page, text):
                unread.append(number)
                text = f"{text}\n{UNREAD}".lstrip()
            yield f"[page {number}]\n{text}\n"
            page.close()

    text = joined_lines(pages(), name)
    only_stamped = len(unread) == len(pdf) > 1 and len(wordings) == 1
    if not wordings or only_stamped:
        raise FormatError(
            f"{name} has no text that can be read; it looks scanned. "
            "Run it through OCR, as with ocrmypdf, or attach its pages as pictures."
        )
    return Document(name, text, extent=counted(len(pdf), "page"), warning=_warning(name, unread))


def _open(data: bytes, name: str) -> pdfium.PdfDocument:
    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise FormatError(f"{name} is locked with a password. Save a copy without one.") from error
        raise
    pdf.init_forms()
    return pdf


def _text(page: pdfium.PdfPage) -> str:
    text = _JOIN.sub("", page.get_textpage().get_text_range()).replace("\r\n", "\n")
    text, lost = _NO_CHARACTER.subn("", text)
    # A font without a table of its characters gives only the numbers of its shapes.
    if lost > len(text) / 3:
        return ""
    return _LOOKALIKE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text).strip()


def _filled_in(pdf: pdfium.PdfDocument, page: pdfium.PdfPage) -> Iterator[str]:
    """Form fields and comments, which lie over the page and are no part of its text."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        mark = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(mark)
        if kind == raw.FPDF_ANNOT_WIDGET and pdf.formenv:
            label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, pdf.formenv, mark)
            label = label or _string(raw.FPDFAnnot_GetFormFieldName, pdf.formenv, mark)
            if value := _string(raw.FPDFAnnot_GetFormFieldValue, pdf.formenv, mark):
                yield f"{label}: {value}"
        elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            comment := _string(raw.FPDFAnnot_GetStringValue, mark, b"Contents")
        ):
            yield f"Comment: {comment}"
        raw.FPDFPage_CloseAnnot(mark)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    """PDFium's getters are called twice: for the size, and then for the text."""
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw.decode("utf-16-le", "replace").rstrip("\0").split())


def _is_picture(page: pdfium.PdfPage, text: str) -> bool:
    if len(text) >= _STAMP:
        return False
    bounds = (each.get_bounds() for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(covered > page.get_width() * page.get_height() / 2)


def _warning(name: str, unread: list[int]) -> str:
    if not unread:
        return ""
    numbers = ", ".join(map(str, unread[:8])) + (", …" if len(unread) > 8 else "")
    return f"{name} has {counted(len(unread), 'page')} with no text (blank, scanned or damaged): {numbers}."
