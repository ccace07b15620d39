"""One answer, for a program to read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from longtalk import UsageError
from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.sessions import print_json
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.settings import Settings

if TYPE_CHECKING:
    from longtalk.app.cli.chat.answer import Answer, Showing


def showing_for(screen: Screen, settings: Settings, as_json: bool) -> Showing:
    """Unless it asks for a stream, a program gets the answer alone, without the words between tool calls."""
    wants_stream = settings.sources["stream"] == "--stream"
    if as_json and wants_stream:
        raise UsageError("--json prints the answer once it is whole, so it can't --stream. Give one of them.")
    return "never" if as_json else "live" if screen.is_terminal or wants_stream else "whole"


def print_answer(chat: Chat, answer: Answer) -> None:
    print_json(
        {"text": answer.text, "session": chat.log.session_id, "model": chat.models.label} | vars(answer)
    )
