"""Commands that take back turns, or take them again."""

import shlex

from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.wording import counted


def undo(chat: Chat, _: str) -> None:
    before = chat.history.state()
    turn = chat.history.hide_last_turn()
    if turn:
        chat.screen.note(f"Took back: {' '.join(turn[0].text[:70].split())}")
        if chat.history.state().summary.text != before.summary.text:
            chat.screen.note("The summary is back to what it was before that turn.")
    elif before.cleared:
        chat.screen.note(f"The conversation is back: {counted(chat.history.state().total, 'message')}.")
    else:
        chat.screen.note("There is nothing to undo.")


def retry(chat: Chat, _: str) -> None:
    chat.retry()


def clear(chat: Chat, _: str) -> None:
    chat.history.hide_all()
    chat.screen.note(
        "Cleared: the model sees nothing from before. /undo now brings the old conversation back."
    )
    if chat.settings.storage != "memory":
        chat.screen.note(
            f"Later, you can still read it: longtalk show {shlex.quote(chat.log.session_id)} --hidden"
        )
