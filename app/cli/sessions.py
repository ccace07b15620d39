"""The stored sessions, as the shell's commands and the chat's both show them. None of it needs LangChain."""

import difflib
import sys
from collections.abc import Sequence
from datetime import datetime

from longtalk import LongtalkError, SessionInfo, Store, open_store
from longtalk.app.cli.terminal.columns import shorten
from longtalk.app.cli.terminal.escaping import escape_controls, one_line
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.cli.transcript import preview
from longtalk.app.cli.wording import folded, is_yes, local_time
from longtalk.app.settings import Settings
from longtalk.util.internal import Log, to_json

MOST_SUGGESTED = 5
TITLE_WIDTH = 30


class Sessions:
    """Finds, lists and searches the sessions of the store and the user that the settings name."""

    def __init__(self, screen: Screen, settings: Settings) -> None:
        self._screen = screen
        self.store = store_for(settings)
        self.backend = self.store.backend

    def latest(self, most: int | None = None) -> list[SessionInfo]:
        return self.store.sessions(most).items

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

        choices = [Choice(each.id, each.title or each.id, local_time(each.updated)) for each in sessions]
        chosen = pick(choices, lambda choice: preview(self.backend.log(choice.id)))
        return chosen.id if chosen else None

    def show_sessions(self, most: int | None = None) -> None:
        page = self.store.sessions(most)
        rows = [(each.id, each.title, local_time(each.updated), each.messages) for each in page.items]
        self._screen.table(["ID", "TITLE", "LAST USE", "MESSAGES"], rows)
        if not rows:
            self._screen.note("There are no sessions yet.")
        elif page.next:
            self._screen.note("`longtalk sessions` lists all of them.")

    def show_search(self, query: str, limit: int, since: datetime | None = None) -> None:
        hits = self.store.search(query, limit, since)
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


def store_for(settings: Settings) -> Store:
    location = None if settings.storage == "memory" else settings.location
    return open_store(settings.storage, location, user_id=settings.user)


def chat_name(session_id: str, title: str) -> str:
    return f'{session_id} "{shorten(title, TITLE_WIDTH)}"' if title else session_id


def print_json(value: object) -> None:
    text = to_json(value).decode()
    sys.stdout.buffer.write((escape_controls(text) if sys.stdout.isatty() else text).encode() + b"\n")


def confirm(question: str) -> bool:
    """Ask on stderr, outside the chat. No answer is a no."""
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100)
    if not (sys.stdin.isatty() and answer):
        print(file=sys.stderr)
    return is_yes(answer.decode(errors="replace"))
