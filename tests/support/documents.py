"""PDF, Word and Excel files, written by the libraries that people write them with."""

import io
import zipfile

import docx
import openpyxl
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

SCAN = "\f"  # at the start of a page's text, it puts a picture over the whole page


def pdf(*pages, draw=lambda canvas: None, **options):
    """`draw` adds to the last page, and `options` are those of ReportLab's canvas."""
    pdfmetrics.registerFont(UnicodeCIDFont("STSong-Light"))
    out = io.BytesIO()
    canvas = Canvas(out, **options)
    for number, page in enumerate(pages, 1):
        if page.startswith(SCAN):
            canvas.drawImage(ImageReader(Image.new("L", (60, 80), 200)), 0, 0, 595, 841)
        canvas.setFont("Helvetica" if page.isascii() else "STSong-Light", 9)
        for row, line in enumerate(page.removeprefix(SCAN).splitlines()):
            canvas.drawString(40, 800 - 12 * row, line)
        if number == len(pages):
            draw(canvas)
        canvas.showPage()
    canvas.save()
    return out.getvalue()


def word(*paragraphs, change=lambda document: None):
    """A paragraph is its text, or the XML within it."""
    document = docx.Document()
    for text in paragraphs:
        paragraph = document.add_paragraph("" if text.startswith("<") else text)
        if text.startswith("<"):
            paragraph._p.extend(parse_xml(f"<w:p {nsdecls('w', 'm')}>{text}</w:p>"))
    change(document)
    return _saved(document)


def excel(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(book)
    return _saved(book)


def repacked(data, part, change):
    """A Word or Excel file in which `change` has rewritten the bytes of one part."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name), compresslevel=1)
    return out.getvalue()


def _saved(document):
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()
