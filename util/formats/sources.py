"""The documents in a file, a zip or a folder. They are only read; a zip is never unpacked."""

import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from longtalk.util._base.encoding import decode_pieces
from longtalk.util._base.logging import report_progress
from longtalk.util._base.secrets import mask_url
from longtalk.util.backends import warn_of_user_folders
from longtalk.util.errors import FormatError
from longtalk.util.formats.conversation import read_time

MAX_BYTES = 16 * 1000**3
# Chats shrink about tenfold in a zip, and a bomb a thousandfold.
MAX_RATIO = 500
PIECE_BYTES = 1024 * 1024
TASK = "Importing"

_EXPORT_NAME = re.compile(r"conversations([-_ ]\d+)?\.json", re.I)
# These hold an account's details, and no conversation.
_PRIVATE_NAMES = ("user.json", "users.json")


class Document(NamedTuple):
    name: str  # as an error shows it
    stem: str
    time: str | None  # of its last change
    path: Path | None  # None inside a zip
    text: Iterator[str]


class _File(NamedTuple):
    name: str
    stem: str
    time: str | None
    path: Path | None
    size: int
    open: Callable[[], IO[bytes]]


def begins_with(path: Path, magic: bytes) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with reading(str(path)), path.open("rb") as file:
        return file.read(len(magic)) == magic


def documents(path: Path) -> Generator[Document, None, None]:
    """Each document is good until the next is asked for."""
    with reading(str(path)):
        if path.is_dir():
            yield from _documents(path, _in_folder(path))
        elif begins_with(path, b"PK"):
            with zipfile.ZipFile(path) as archive:
                yield from _documents(path, _in_zip(path, archive))
        else:
            yield from _documents(path, [_on_disk(path)])


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError(
            f"Can't read {mask_url(name)}: {error.strerror or error}. Check the path."
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise FormatError(f"{name} is a damaged or unfinished zip. Download it again.") from error


def _documents(source: Path, files: list[_File]) -> Iterator[Document]:
    if not files:
        raise FormatError(
            f"{source} holds no conversations.json, nor any other JSON file. Name the export itself."
        )
    total, done = sum(file.size for file in files), 0

    def check(size: int) -> None:
        if size > MAX_BYTES:
            raise FormatError(f"{source} holds more than {MAX_BYTES // 1000**3} GB. Import it in parts.")

    def pieces(name: str, opened: IO[bytes]) -> Iterator[bytes]:
        nonlocal done
        with reading(name):
            while piece := opened.read(PIECE_BYTES):
                if done < total:
                    report_progress(TASK, done, total)
                done += len(piece)
                check(done)
                yield piece

    check(total)
    try:
        for file in files:
            with reading(file.name), file.open() as opened:
                text = decode_pieces(pieces(file.name, opened), file.name)
                yield Document(file.name, file.stem, file.time, file.path, text)
    finally:
        report_progress(TASK, total, total)


def _on_disk(path: Path) -> _File:
    status = path.stat()
    time = read_time(status.st_mtime)
    return _File(str(path), path.stem, time, path, status.st_size, lambda: path.open("rb"))


def _in_folder(folder: Path) -> list[_File]:
    warn_of_user_folders(folder)
    # Unzipping often puts one more folder around an export.
    paths = [*folder.iterdir(), *folder.glob("*/conversations*.json")]
    names = (path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return [_on_disk(folder / name) for name in _worth_reading(names)]


def _in_zip(path: Path, archive: zipfile.ZipFile) -> list[_File]:
    files = []
    for name in _worth_reading(archive.namelist()):
        member = archive.getinfo(name)
        shown = f"{name!r} in {path}"
        # Python unpacks the other methods without a bound on memory.
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{shown} is encrypted or unusually packed. Unzip it, and import the folder.")
        if member.file_size > max(member.compress_size * MAX_RATIO, PIECE_BYTES):
            raise FormatError(
                f"{shown} unpacks to over {MAX_RATIO} times its size, which is too large for a real export. "
                "If you trust it, unzip it and import the folder."
            )
        time = read_time("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*member.date_time))
        stem = PurePosixPath(name).stem
        files.append(_File(shown, stem, time, None, member.file_size, partial(archive.open, member)))
    return files


def _worth_reading(names: Iterable[str]) -> list[str]:
    """An export's conversations; failing those, every JSON file."""
    bases = {name: re.split(r"[/\\]", name)[-1].lower() for name in names}
    exports = [name for name, base in bases.items() if _EXPORT_NAME.fullmatch(base)]
    others = [
        name
        for name, base in bases.items()
        if base.endswith((".json", ".jsonl")) and not base.startswith(".") and base not in _PRIVATE_NAMES
    ]
    return sorted(exports or others)
