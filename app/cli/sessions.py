"""The stored sessions, as the shell's commands and the chat's both show them. None of it needs LangChain."""

import difflib
import sys
from datetime import datetime
from typing import TYPE_CHECKING

from longtalk.app.cli.terminal.escaping import escape_controls, one_line
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.settings import Settings
from longtalk.util._base.json import to_json
from longtalk.util.backends import open_backend
from longtalk.util.errors import LongtalkError
from longtalk.util.log.listing import list_sessions
from longtalk.util.log.protocol import Log, SessionInfo

if TYPE_CHECKING:
    from longtalk.util.recall.excerpt import Excerpt


class Sessions:
    """Lists and searches the sessions of one backend."""

    def __init__(self, screen: Screen, settings: Settings) -> None:
        self._screen = screen
        self.backend = open_backend(settings.storage, settings.location)

    def latest(self) -> list[SessionInfo]:
        return list_sessions(self.backend)

    def existing(self, session_id: str) -> Log:
        log = self.backend.log(session_id)
        if not log.stamp():
            near = difflib.get_close_matches(session_id, [each.id for each in self.latest()], n=1)
            advice = f"Did you mean {near[0]!r}?" if near else "`longtalk sessions` lists them."
            raise LongtalkError(f"There is no session {session_id!r}. {advice}")
        return log

    def show_sessions(self, most: int | None = None) -> None:
        sessions = self.latest()
        rows = [(each.id, each.title, local_time(each.updated), each.messages) for each in sessions[:most]]
        self._screen.table(["ID", "TITLE", "LAST USE", "MESSAGES"], rows)
        if not sessions:
            self._screen.note("There are no sessions yet.")
        elif len(rows) < len(sessions):
            self._screen.note(f"`longtalk sessions` lists all {len(sessions):,}.")

    def search(self, query: str, limit: int) -> list["Excerpt"]:
        from longtalk.util.recall.search import search_backend

        return search_backend(self.backend, query, limit)

    def show_search(self, query: str, limit: int) -> None:
        hits = self.search(query, limit)
        for hit in hits:
            self._screen.line(f"{one_line(hit.session_id)}  {local_time(hit.time)}  {hit.role}", "cyan")
            # Each replacement keeps the length, so the spans still fit.
            excerpt = hit.text.translate(dict.fromkeys(map(ord, "\r\n\t"), " "))
            self._screen.highlighted(f"  {excerpt}", [(start + 2, end + 2) for start, end in hit.spans])
        if not hits:
            self._screen.note("No message holds all of those words.")
        elif len(hits) == limit:
            self._screen.note(f"These are the latest {limit}. `longtalk search --limit N` shows more.")


def print_json(value: object) -> None:
    text = to_json(value).decode()
    sys.stdout.buffer.write((escape_controls(text) if sys.stdout.isatty() else text).encode() + b"\n")


def confirm(question: str) -> bool:
    """Ask on stderr, outside the chat. No answer is a no."""
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100)
    if not (sys.stdin.isatty() and answer):
        print(file=sys.stderr)
    return answer.strip().lower() in (b"y", b"yes")


def local_time(time: str) -> str:
    try:
        return datetime.fromisoformat(time).astimezone().isoformat(" ", "minutes")[:16]
    except (ValueError, OverflowError, OSError):  # before the platform's first year
        return time[:16].replace("T", " ")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
