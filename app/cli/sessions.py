"""The stored sessions, as the shell's commands and the chat's both show them. None of it needs LangChain."""

import difflib
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from longtalk.app.cli.terminal.escaping import escape_controls, one_line
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.cli.transcript import preview
from longtalk.app.cli.wording import folded, local_time
from longtalk.app.settings import Settings
from longtalk.util._base.json import to_json
from longtalk.util.backends import open_backend
from longtalk.util.errors import LongtalkError
from longtalk.util.log.listing import list_sessions
from longtalk.util.log.protocol import Log, SessionInfo

if TYPE_CHECKING:
    from longtalk.util.recall.excerpt import Excerpt

MOST_SUGGESTED = 5


class Sessions:
    """Lists and searches the sessions of one backend."""

    def __init__(self, screen: Screen, settings: Settings) -> None:
        self._screen = screen
        self.backend = open_backend(settings.storage, settings.location)

    def latest(self) -> list[SessionInfo]:
        return list_sessions(self.backend)

    def existing(self, wanted: str) -> Log:
        """The session with this id, or else the only one that `wanted` names."""
        found = self.named(wanted)
        if len(found) > 1:
            some = ", ".join(found[:MOST_SUGGESTED]) + ", …" * (len(found) > MOST_SUGGESTED)
            raise LongtalkError(f"{len(found):,} sessions match {wanted!r}: {some}. Give one's whole id.")
        return self.backend.log(found[0])

    def named(self, wanted: str) -> list[str]:
        """The ids that it can mean, last used first: as an id, a title, an id's start, or a title's."""
        if self.backend.log(wanted).stamp():
            return [wanted]
        sessions, words = self.latest(), folded(wanted)
        start = folded(wanted.removesuffix("…"))  # as a narrow listing shows it
        found = (
            [each.id for each in sessions if words and folded(each.title) == words]
            or [each.id for each in sessions if start and folded(each.id).startswith(start)]
            or [each.id for each in sessions if start and folded(each.title).startswith(start)]
        )
        if not found:
            near = difflib.get_close_matches(wanted, [each.id for each in sessions], n=1)
            advice = f"Did you mean {near[0]!r}?" if near else "`longtalk sessions` lists them."
            raise LongtalkError(f"There is no session {wanted!r}. {advice}")
        return found

    def pick(self, sessions: Sequence[SessionInfo]) -> str | None:
        """Let the user choose one, and return its id."""
        from longtalk.app.cli.terminal.picker import Choice, pick

        choices = [
            Choice(each.id, each.title or each.id, f"{local_time(each.updated)} {each.messages:>5,}")
            for each in sessions
        ]
        chosen = pick(choices, lambda choice: preview(self.backend.log(choice.id)))
        return chosen.id if chosen else None

    def show_sessions(self, most: int | None = None) -> None:
        sessions = self.latest()
        rows = [(each.id, each.title, local_time(each.updated), each.messages) for each in sessions[:most]]
        self._screen.table(["ID", "TITLE", "LAST USE", "MESSAGES"], rows)
        if not sessions:
            self._screen.note("There are no sessions yet.")
        elif len(rows) < len(sessions):
            self._screen.note(f"`longtalk sessions` lists all {len(sessions):,}.")

    def search(self, query: str, limit: int, since: datetime | None = None) -> list["Excerpt"]:
        from longtalk.util.recall.search import search_backend

        return search_backend(self.backend, query, limit, since)

    def show_search(self, query: str, limit: int, since: datetime | None = None) -> None:
        hits = self.search(query, limit, since)
        for hit in hits:
            place = (hit.session_id, local_time(hit.time), hit.role, hit.title)
            self._screen.line("  ".join(map(one_line, filter(None, place))), "cyan")
            # Each replacement keeps the length, so the spans still fit.
            excerpt = hit.text.translate(dict.fromkeys(map(ord, "\r\n\t"), " "))
            self._screen.highlighted(f"  {excerpt}", [(start + 2, end + 2) for start, end in hit.spans])
        if not hits:
            self._screen.note("No message holds those words.")
        elif len(hits) == limit:
            self._screen.note(f"These are the best {limit}. `longtalk search --limit N` shows more.")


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
