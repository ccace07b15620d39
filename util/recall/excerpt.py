"""Old text that recall or search found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Excerpt:
    """A message, or a part of one, and where it comes from."""

    session_id: str
    message_id: int
    time: str
    role: str
    text: str
    name: str | None = None  # of the speaker, or of the tool
    spans: tuple[tuple[int, int], ...] = ()  # where a search's words stand in `text`
