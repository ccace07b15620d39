"""Commands that find, switch and copy sessions."""

from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.chat.slash.arguments import unquoted
from longtalk.app.cli.commands.transfer import export_logs
from longtalk.app.cli.transcript import replay
from longtalk.util.errors import UsageError
from longtalk.util.log.protocol import new_session_id

LISTED = 20


def list_latest(chat: Chat, _: str) -> None:
    chat.sessions.show_sessions(LISTED)


def new(chat: Chat, _: str) -> None:
    chat.open(new_session_id())
    chat.screen.note(f"Now in {chat.log.session_id}. /resume goes back.")


def resume(chat: Chat, wanted: str) -> None:
    sessions = chat.sessions.latest()
    if not wanted:
        wanted = next((each.id for each in sessions if each.id != chat.log.session_id), "")
    elif all(each.id != wanted for each in sessions):
        wanted = next((each.id for each in sessions if each.title.casefold() == wanted.casefold()), wanted)
    if not wanted:
        raise UsageError("There is no other session to resume.")
    chat.open(chat.sessions.existing(wanted).session_id)
    replay(chat.screen, chat.log)


def search(chat: Chat, text: str) -> None:
    chat.sessions.show_search(text, LISTED)


def rename(chat: Chat, title: str) -> None:
    chat.history.set_state(title=" ".join(title.split()))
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
