"""Commands about what is in every request."""

from longtalk import UsageError
from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.chat.slash.arguments import take_flag
from longtalk.app.cli.line_files import always_pins
from longtalk.app.cli.memories import Memories


def remember(chat: Chat, argument: str) -> None:
    always, text = take_flag("--always", argument)
    if not always:
        chat.check_access()
        chat.memory().remember(text)
        everywhere = " For every chat: /memories add TEXT" if chat.has_memory else ""
        chat.screen.note(f"Pinned in this session.{everywhere}")
    elif not text:
        raise UsageError("Write it as: /remember --always TEXT")
    elif chat.settings.private or chat.settings.user:  # the --always pins are the unnamed user's
        memories(chat, f"add {text}")
    else:
        chat.memory().check_pin(text)
        always_pins().add(text)
        chat.screen.note("Pinned in every session.")


def memories(chat: Chat, change: str) -> None:
    if change:
        _memories(chat).change(change)
    else:
        _memories(chat).show()
    if not chat.has_memory and chat.sessions.store.facts.list():
        chat.screen.note("This chat gets only the pins. The dated facts are sent under --scope user.")


def forget(chat: Chat, number: str) -> None:
    _memories(chat).forget(number)


def _memories(chat: Chat) -> Memories:
    return Memories(chat.screen, chat.settings, chat.sessions.store, chat.history)
