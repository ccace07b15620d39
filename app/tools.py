"""The agent's file tools. They read inside one folder, never what is hidden, and never write."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from langchain_core.tools import BaseTool, ToolException, tool

from longtalk.app.documents.document import Document, last_mark
from longtalk.app.documents.reading import read_path
from longtalk.util._base.folders import config_folder, data_folder
from longtalk.util.errors import FormatError

__all__ = ["file_tools"]

MOST_NAMES = 300

Place = str | os.PathLike[str]

_OWN_DATA = ("sessions", "sessions.sqlite3", "pins.txt")


def file_tools(folder: Place = ".", closed: Iterable[Place] = ()) -> list[BaseTool]:
    """Return the tools `read_file` and `list_files`. They never write, and never read a hidden file.

        chain = create_chain(model, history, tools=file_tools("recipes"))

    Args:
        folder: All that they may read. Links that lead out of it are refused.
        closed: Places in it that they may not read. longtalk's settings and default sessions always are.
    """
    own = [config_folder() / "config.toml", *(data_folder() / name for name in _OWN_DATA)]
    readable = _ReadableFolder(Path(folder).resolve(), [Path(place).resolve() for place in (*own, *closed)])

    @tool
    def read_file(path: str, start_line: int = 1, end_line: int | None = None) -> str:
        """Read a text, PDF, docx or xlsx file in the working folder, whole or by lines."""
        with _refusing(path):
            document = _read(readable.inside(path), path)
        lines = document.text.removesuffix("\n").split("\n")
        first, last = max(start_line, 1), min(end_line or len(lines), len(lines))
        if first > last:
            raise ToolException(f"{path} has lines 1 to {len(lines)}; that range holds none of them.")
        text = "\n".join(lines[first - 1 : last])
        if last - first + 1 == len(lines):
            return text
        place = f", from {last_mark(lines[:first])}" if document.extent else ""
        return f"[lines {first} to {last} of {len(lines)}{place}]\n{text}"

    @tool
    def list_files(path: str = ".") -> str:
        """List a folder in the working folder."""
        with _refusing(path):
            entries = sorted(
                each for each in readable.inside(path).iterdir() if not each.name.startswith(".")
            )
            names = [f"{each.name}/" if each.is_dir() else each.name for each in islice(entries, MOST_NAMES)]
        more = [f"[and {len(entries) - len(names)} more]"] if len(entries) > len(names) else []
        return "\n".join(names + more) or "The folder is empty."

    read_file.handle_tool_error = list_files.handle_tool_error = True
    return [read_file, list_files]


class _ReadableFolder:
    def __init__(self, root: Path, closed: list[Path]) -> None:
        self._root = root
        self._closed = [place for place in closed if not root.is_relative_to(place)]

    def inside(self, path: str) -> Path:
        """The real place of `path`, links resolved, if the model may see it."""
        # Checked as written first, since on Windows merely resolving a network path contacts its host.
        written = self._allowed(Path(os.path.normpath(self._root / path)), path)
        return self._allowed(written.resolve(), path)

    def _allowed(self, place: Path, path: str) -> Path:
        if not place.is_relative_to(self._root):
            raise ToolException(f"{path} is outside the working folder.")
        if any(part.startswith(".") for part in place.relative_to(self._root).parts):
            raise ToolException(f"{path} is hidden, and hidden files may hold secrets.")
        if any(map(place.is_relative_to, self._closed)):
            raise ToolException(f"{path} holds settings or other conversations.")
        return place


def _read(file: Path, name: str) -> Document:
    if not stat.S_ISREG(file.stat().st_mode):  # a pipe or a device would never end
        raise ToolException(f"{name} is not a file. For a folder, use list_files.")
    document = read_path(file, name)
    if document.image_url:
        raise ToolException(f"{name} is a picture, not text. Ask the user to attach it.")
    return document


@contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise ToolException(str(error)) from error
    except (OSError, ValueError, RuntimeError) as error:
        raise ToolException(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from error
