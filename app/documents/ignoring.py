"""What git ignores. Its files are read here, since running git in a stranger's folder can run their code."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from longtalk.util._base.encoding import decode


@dataclass(frozen=True)
class Ignored:
    """The rules in force in one folder, each with the folder that it starts from, the strongest last."""

    rules: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def at(cls, folder: Path) -> "Ignored":
        """For a resolved folder that the user named. If git ignores it whole, they want it all the same."""
        above = [folder, *folder.parents]
        top = next((index for index, each in enumerate(above) if (each / ".git").exists()), 0)
        ignored = cls()
        for each in reversed(above[: top + 1]):
            ignored = (cls() if ignored.holds(each, is_folder=True) else ignored).inside(each)
        return ignored

    def inside(self, folder: Path) -> "Ignored":
        """The rules one level down, in `folder`."""
        files = [folder / ".gitignore"]
        if os.path.lexists(folder / ".git"):
            files = [_own_file(), folder / ".git/info/exclude", *files]
        return Ignored((*self.rules, *((folder, spec) for file in files if (spec := _read(file)))))

    def holds(self, path: Path, is_folder: bool) -> bool:
        for start, spec in reversed(self.rules):
            verdict = spec.check_file(path.relative_to(start).as_posix() + "/" * is_folder).include
            if verdict is not None:
                return verdict
        return False


def _read(file: Path) -> GitIgnoreSpec | None:
    try:
        lines = decode(file.read_bytes(), file.name).splitlines() if file.is_file() else []
    except (OSError, ValueError):
        return None
    return GitIgnoreSpec.from_lines(filter(_is_rule, lines)) if lines else None


def _is_rule(line: str) -> bool:
    """git passes over a line that it can't make sense of."""
    with suppress(ValueError):
        return bool(GitIgnoreSpec.from_lines([line]))
    return False


@cache
def _own_file() -> Path:
    """The user's rules for all repositories. With --global, git reads no repository's settings."""
    command = ["git", "config", "--global", "--includes", "--path", "core.excludesFile"]
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.run(command, capture_output=True, check=True, timeout=5, stdin=subprocess.DEVNULL)
        return Path(os.fsdecode(found.stdout.strip()))
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
