"""Old text that recall or search found."""

from dataclasses import dataclass
from itertools import accumulate
from unicodedata import east_asian_width

OUTDATED = "outdated, since replaced"
TITLE_CHARACTERS = 40  # each day of each session spends them; a wide one counts as three


@dataclass(frozen=True)
class Excerpt:
    """A message, or a part of one, and where it comes from.

        for hit in store.search("hotel"):
            print(hit.time[:10], hit.title, hit.text)

    Attributes:
        session_id: The session that holds the message.
        message_id: Its id there, as `History.page` gives it and `History.erase` takes it.
        time: When it was said, in ISO 8601.
        role: "human", "ai" or "tool"; "title" if a search matched the session's title.
        text: The words themselves. An ellipsis marks each cut.
        name: The speaker's name, or the tool's.
        spans: Where a search's words stand in `text`, each as a start and an end.
        title: The session's title, or how its first question begins.
        elsewhere: Whether a turn recalled it from another session than its own.
        outdated: Whether the user has since replaced what it says.
    """

    session_id: str
    message_id: int
    time: str
    role: str
    text: str
    name: str | None = None
    spans: tuple[tuple[int, int], ...] = ()
    title: str = ""
    elsewhere: bool = False
    outdated: bool = False


def short_title(excerpt: Excerpt) -> str:
    """The session's title on one line, in quotation marks."""
    title = " ".join((excerpt.title or excerpt.session_id)[: 4 * TITLE_CHARACTERS].replace('"', "'").split())
    widths = accumulate(3 if east_asian_width(each) in "WF" else 1 for each in title)
    length = sum(width <= TITLE_CHARACTERS for width in widths) if not title.isascii() else TITLE_CHARACTERS
    return f'"{title[:length]}{"…" * (len(title) > length)}"'
