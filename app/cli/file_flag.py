"""`-f code/*.py`: a shell puts ten names in the pattern's place, and a flag would take only the first."""

import os
from itertools import takewhile


class Matches(str):
    """One value of `-f` that stands for several files. As text it names them briefly."""

    names: list[str]

    def __new__(cls, names: list[str]) -> "Matches":
        matches = super().__new__(cls, f"{names[0]} … {names[-1]}")
        matches.names = names
        return matches


def gather_files(args: list[str]) -> list[str]:
    """The command line, with the names that directly follow a value of `-f` made part of that value."""
    args, index = list(args), 0
    while index < len(args) - 1 and args[index] != "--":
        flag, first = args[index : index + 2]
        if flag in ("-f", "-cf", "--file") and (more := _more_files(first, args[index + 2 :])):
            args[index + 1 : index + 2 + len(more)] = [Matches([first, *more])]
        index += 1
    return args


def _more_files(first: str, words: list[str]) -> list[str]:
    """The leading words that name files or folders, if `first` does."""
    more = list(takewhile(lambda word: not word.startswith("-") and os.path.lexists(word), words))
    # In `-f notes.txt test`, the last word is the question, even if a folder has that name.
    is_question = len(more) == 1 and more[0].isalnum()
    return more if os.path.lexists(first) and not is_question else []
