"""An Excel workbook as text: each sheet as comma-separated rows."""

import io
import re
from collections.abc import Iterator
from datetime import datetime, time
from functools import cached_property
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook

from longtalk.app.documents.document import Document, counted, joined_lines
from longtalk.util.errors import FormatError

_STYLES = "xl/styles.xml"
_LOOKS = re.compile(rb"(?s)<((?:\w+:)?(?:fonts|fills|borders|dxfs|colors|cellStyles|cellStyleXfs))\b.*?</\1>")


def read(data: bytes, name: str) -> Document:
    book = _Workbook(data)
    text = joined_lines(book.lines(), name)
    if not book.has_cells:
        raise FormatError(f"{name} has no cell with anything in it. Check that it is the right file.")
    return Document(name, text, extent=counted(len(book.sheets), "sheet"))


class _Workbook:
    """openpyxl gives either the formulas or the results saved with them, and most files need only one."""

    def __init__(self, data: bytes) -> None:
        self._data = _without_looks(data)
        self.sheets = self._load(results=False)
        self.has_cells = False

    def lines(self) -> Iterator[str]:
        for index, sheet in enumerate(self.sheets):
            hidden = "" if sheet.sheet_state == "visible" else " (hidden)"
            yield f"\n[sheet {' '.join(sheet.title.split())}{hidden}]"
            for cells in self._rows(index):
                if line := ",".join(map(_quoted, map(_shown, cells))).rstrip(","):
                    self.has_cells = True
                    yield line

    def _rows(self, index: int) -> Iterator[list[Any]]:
        results: Iterator[tuple[int, Any]] | None = None
        for number, cells in enumerate(self.sheets[index].iter_rows()):
            if any(cell.data_type == "f" for cell in cells):
                results = results or enumerate(self._results[index].iter_rows())
                saved = next(row for position, row in results if position == number)
                # A file that a program wrote has no results until Excel has opened it.
                cells = [
                    cell if result.value is None and result.data_type != "str" else result
                    for cell, result in zip(cells, saved, strict=True)
                ]
            yield cells

    @cached_property
    def _results(self) -> list[Any]:
        return self._load(results=True)

    def _load(self, results: bool) -> list[Any]:
        book = load_workbook(io.BytesIO(self._data), read_only=True, data_only=results, keep_links=False)
        sheets = list(book.worksheets)
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs state a sheet's size wrongly, which would cut it short.
        return sheets


def _without_looks(data: bytes) -> bytes:
    """openpyxl refuses a whole file over a colour or a fill that WPS and others write in their own way."""
    file = io.BytesIO(data)
    with ZipFile(file, "a") as archive:
        if _STYLES in archive.namelist():
            # Of two parts with one name, the later one is read.
            archive.writestr(_STYLES, _LOOKS.sub(b"", archive.read(_STYLES)))
    return file.getvalue()


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if cell.data_type == "f" and not isinstance(value, str):
        return str(getattr(value, "text", "") or "")  # an array formula
    # Excel writes a control character, such as the first half of a Windows line end, as _x000D_.
    return re.sub("_x00[01][0-9A-F]_", "", str(value)).replace("\r\n", "\n").strip()


def _number(value: float, style: str) -> str:
    """All its digits, and of its style only what changes the meaning: per cent, and leading zeros."""
    if "%" in re.sub(r'"[^"]*"|[\\_*].', "", style):
        return f"{value * 100:.15g}%"
    digits = str(value) if isinstance(value, int) else f"{value:.15g}"
    return digits.zfill(len(style)) if set(style) == {"0"} else digits


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search('[",\n]', text) else text
