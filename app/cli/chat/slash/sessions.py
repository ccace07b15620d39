"""Commands that find, switch and copy sessions."""

from longtalk import UsageError
from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.chat.slash.arguments import unquoted
from longtalk.app.cli.exporting import export_logs
from longtalk.app.cli.transcript import replay
from longtalk.util.internal import new_session_id

LISTED = 20


def list_latest(chat: Chat, _: str) -> None:
    chat.sessions.show_sessions(LISTED)


def new(chat: Chat, _: str) -> None:
    chat.open(new_session_id())
    chat.screen.note(f"Now in {chat.log.session_id}. /resume lists the others.")


def resume(chat: Chat, wanted: str) -> None:
    """In a terminal the user picks, unless just one session is meant. A script gets the latest."""
    from longtalk.app.cli.terminal.picker import can_pick

    ids = chat.sessions.named(unquoted(wanted)) if wanted else []
    if len(ids) != 1:
        sessions = [
            each
            for each in chat.sessions.latest()
            if (each.id in ids if ids else each.id != chat.log.session_id)
        ]
        if not sessions:
            raise UsageError("There is no other session to resume.")
        if not (chosen := chat.sessions.pick(sessions) if can_pick() else sessions[0].id):
            return
        ids = [chosen]
    chat.open(ids[0])
    replay(chat.screen, chat.log)


def search(chat: Chat, text: str) -> None:
    chat.sessions.show_search(text, LISTED)


def rename(chat: Chat, title: str) -> None:
    chat.history.rename(" ".join(title.split()))
    chat.screen.note("Renamed.")


def fork(chat: Chat, session_id: str) -> None:
    original = chat.log.session_id
    fork = chat.history.fork(session_id or new_session_id())
    chat.open(fork.session_id)
    chat.screen.note(f"Now in {fork.session_id}, a copy. /resume {original} goes back.")


def export(chat: Chat, path: str) -> None:
    if not chat.log.stamp():
        raise UsageError("There is nothing to export yet.")
    export_logs(chat.screen, [chat.log], None, unquoted(path) or f"{chat.log.key}.md")
