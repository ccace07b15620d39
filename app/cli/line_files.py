"""The command's own small files: one item a line, readable and editable by their owner."""

from collections.abc import Callable
from contextlib import suppress

from longtalk.util.internal import data_folder, decode, explained, make_private_folder, write_whole


class LineFile:
    def __init__(self, name: str) -> None:
        self.path = data_folder() / name

    def read(self) -> list[str]:
        with explained("read", self.path), suppress(FileNotFoundError, NotADirectoryError):
            lines = decode(self.path.read_bytes(), str(self.path)).split("\n")
            return [line.strip() for line in lines if line.strip()]
        return []

    def add(self, item: str) -> None:
        self.change(lambda items: items if item in items else [*items, item])

    def remove(self, item: str) -> None:
        self.change(lambda items: [each for each in items if each != item])

    def change(self, change: Callable[[list[str]], list[str]]) -> None:
        from filelock import FileLock

        with explained("write", self.path):
            make_private_folder(self.path.parent)
            with FileLock(self.path.with_suffix(".lock"), timeout=10, mode=0o600):
                text = "".join(f"{item}\n" for item in change(self.read()))
                write_whole(self.path, text.encode(errors="replace"))


def always_pins() -> LineFile:
    """Facts pinned into every session."""
    return LineFile("pins.txt")
