"""What the arrow keys bring back."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory, History

from util.notices import logger

# Longer entries are pastes. They come back within a run, but would slow every later start.
_LONGEST_SAVED = 10_000


class InputHistory(History):
    """Kept in `path` if there is one. Trouble with that file never stops the chat."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self._path = path
        self._lines: list[str] = []
        if path:
            with suppress(OSError):  # The first attempt to save will say what is wrong.
                self._lines = list(FileHistory(path).load_history_strings())[::-1]

    def remember(self, lines: Iterable[str]) -> None:
        self._lines += lines
        self._loaded = False

    def load_history_strings(self) -> Iterable[str]:
        return dict.fromkeys(reversed(self._lines))

    def store_string(self, string: str) -> None:
        self._lines.append(string)
        if not self._path or len(string) > _LONGEST_SAVED:
            return
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            FileHistory(self._path).store_string(string)
        except OSError as error:
            logger.warning("Input history can't be saved in %s: %s.", self._path, error.strerror)
            self._path = None
