"""Reading a folder or a pattern, without what nobody means to send."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from longtalk.app.documents.document import BinaryFileError, Document, check_size, counted
from longtalk.app.documents.ignoring import Ignored
from longtalk.app.documents.patterns import Pattern, after
from longtalk.app.documents.reading import glance, read_path
from longtalk.util.errors import FormatError, UsageError

MOST_FILES = 5000
MOST_PICTURES = 50
MOST_ENTRIES = 200_000  # that one walk looks at

_EVERYTHING: Pattern = ("**",)


@dataclass
class Selection:
    """The documents of a folder or a pattern, and an account of the rest."""

    documents: list[Document] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason
    unreadable: list[str] = field(default_factory=list)  # a sentence for each file

    def describe_left_out(self) -> str:
        counts = ", ".join(
            counted(count, reason) if reason in ("picture", "link") else f"{count:,} {reason}"
            for reason, count in (+self.left_out).items()
        )
        return counts and f"Left out: {counts}."


def read_pattern(pattern: Path, name: str) -> Selection:
    """Read a folder, or what a pattern such as `src/**/*.py` matches. Messages call it `name`."""
    # A folder that exists is meant as it stands, even with brackets in its name.
    base = next(each for each in (pattern, *pattern.parents) if each.is_dir())
    walk = _Walk(name)
    files = list(walk.below(base, {pattern.relative_to(base).parts or _EVERYTHING}))
    return _read(files, walk.selection, name)


def read_matches(paths: Sequence[Path], name: str) -> Selection:
    """Read what a shell has put in the place of a pattern, as the pattern itself would be read."""
    walk = _Walk(name)
    rules = {parent: Ignored.at(parent.resolve()) for parent in {path.parent for path in paths}}
    files: list[Path] = []
    for path in paths:
        if rules[path.parent].holds(path.name, path.is_dir()):
            walk.selection.left_out["ignored by git"] += 1
        else:
            files += walk.below(path, {_EVERYTHING}) if path.is_dir() else [path]
    return _read(files, walk.selection, name)


class _Walk:
    """Unlike glob, it never enters a folder that is left out, which may be a vast one like node_modules."""

    def __init__(self, name: str) -> None:
        self.selection = Selection()
        self._name = name
        self._entries = 0

    def below(self, base: Path, patterns: set[Pattern]) -> Iterator[Path]:
        root = base.resolve()
        folders = [(root, patterns, Ignored.at(root))]
        while folders:
            folder, patterns, ignored = folders.pop()
            inner = []
            for path in self._list(folder):
                rests = after(path.name, patterns)
                is_folder = not path.is_symlink() and path.is_dir()
                if not (rests if is_folder else () in rests):
                    continue
                if reason := _reason_to_leave(path, is_folder, patterns, ignored):
                    self.selection.left_out[reason] += 1
                elif is_folder:
                    inner.append((path, {rest or _EVERYTHING for rest in rests}, ignored.inside(path)))
                else:
                    yield base / path.relative_to(root)
            folders += reversed(inner)

    def _list(self, folder: Path) -> list[Path]:
        paths = []
        with _leaving_out(folder, self.selection):
            paths = sorted(folder.iterdir())
        self._entries += len(paths)
        if self._entries > MOST_ENTRIES:
            raise UsageError(f"{self._name} has over {MOST_ENTRIES:,} entries to search. Name a part of it.")
        return paths


def _reason_to_leave(path: Path, is_folder: bool, patterns: set[Pattern], ignored: Ignored) -> str:
    asked_for = any(part.startswith(".") and fnmatch(path.name, part) for each in patterns for part in each)
    # Office keeps a hidden file named ~$… beside each one that is open.
    if path.name.startswith((".", "~$")) and not asked_for:
        return "hidden"
    if ignored.holds(path.name, is_folder):
        return "ignored by git"
    # A link could lead to a key, in or out of the folder, and what it may lead to is read in its own place.
    if path.is_symlink():
        return "link"
    return "" if is_folder or path.is_file() else "binary"


def _read(files: list[Path], selection: Selection, name: str) -> Selection:
    _check_count(files, MOST_FILES, "files", name)
    kinds: dict[str, list[Path]] = {"other": [], "picture": [], "binary": []}
    for file in files:
        with _leaving_out(file, selection):
            kinds[glance(file)].append(file)
    selection.left_out["binary"] += len(kinds["binary"])
    _add(kinds["other"], selection, name)
    if selection.documents:  # Among texts, pictures are mostly icons and logos.
        selection.left_out["picture"] += len(kinds["picture"])
    else:
        _check_count(kinds["picture"], MOST_PICTURES, "pictures", name)
        _add(kinds["picture"], selection, name)
    return selection


def _add(files: list[Path], selection: Selection, name: str) -> None:
    size = 0
    for file in files:
        with _leaving_out(file, selection):
            selection.documents.append(document := read_path(file, file.as_posix()))
            size += len(document.text)
        check_size(size, name)


def _check_count(files: list[Path], limit: int, what: str, name: str) -> None:
    if len(files) > limit:
        raise UsageError(f"{name} has {len(files):,} {what}, and the limit is {limit:,}. Name fewer.")


@contextmanager
def _leaving_out(path: Path, selection: Selection) -> Iterator[None]:
    """One file that can't be read doesn't hold up the others."""
    try:
        yield
    except BinaryFileError:
        selection.left_out["binary"] += 1
    except (FormatError, OSError) as error:
        cause = f"{path} can't be read: {error.strerror}." if isinstance(error, OSError) else str(error)
        selection.left_out["unreadable"] += 1
        selection.unreadable.append(cause)
