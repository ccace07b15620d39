"""The chat: read a line, then run it as a slash command or ask it."""

import shlex
import sys
from functools import partial
from itertools import islice

from longtalk import BudgetError, LongtalkError
from longtalk.app.cli.chat import slash
from longtalk.app.cli.chat.attachments import piped_lines
from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.chat.context import meter
from longtalk.app.cli.transcript import questions_in, replay
from longtalk.app.settings.places import Place
from longtalk.util.internal import file_failure, mask_url

REMEMBERED_SESSIONS = 5
REMEMBERED_QUESTIONS = 100


def run_chat(chat: Chat) -> int:
    """Returns the exit status."""
    return _chat_in_terminal(chat) if sys.stdin.isatty() else _chat_from_pipe(chat)


def _chat_from_pipe(chat: Chat) -> int:
    status = 0
    for line in filter(str.strip, piped_lines()):
        try:
            _handle(chat, line)
        except slash.Quit:
            break
        except LongtalkError as error:
            # Without a model, or without room for a question, every further line would fail alike.
            if not slash.is_command(line) and (isinstance(error, BudgetError) or not chat.models.ready):
                raise
            chat.screen.error(str(error))
            status = 1
    return status


def _chat_in_terminal(chat: Chat) -> int:
    from longtalk.app.cli.terminal.keyboard import Keyboard

    screen, stored = chat.screen, chat.sessions
    fullness = ""

    def status() -> str:
        return " · ".join(filter(None, (chat.models.label, chat.log.session_id, fullness)))

    # The up arrow reads the sessions themselves, so that deleting one leaves no copy of what was typed.
    latest = dict.fromkeys([chat.log.session_id, *(each.id for each in stored.latest(REMEMBERED_SESSIONS))])
    typed = questions_in(map(stored.backend.log, islice(latest, REMEMBERED_SESSIONS)), REMEMBERED_QUESTIONS)
    keyboard = Keyboard(
        {command.name: command.about for command in slash.COMMANDS},
        status,
        typed,
        partial(slash.choices, chat),
    )
    chat.confirm = keyboard.confirm

    with keyboard.holding():
        screen.note("longtalk. /help lists the commands; Ctrl-D quits.")
        replay(screen, chat.log)
        chat.load_in_background()
        while True:
            try:
                try:
                    line = keyboard.read()
                    _handle(chat, f"/{line}" if line in ("exit", "quit") else line)
                except LongtalkError as error:
                    screen.error(str(error))
                    if notice := chat.describe_unanswered():
                        screen.note(notice)
                screen.line()
                window = chat.window_if_ready()
                fullness = meter(window) if window else ""
            except KeyboardInterrupt:
                screen.note(f"Stopped. {chat.describe_unanswered()}".strip() + "\n")
            except (EOFError, slash.Quit):
                break
    if chat.settings.storage != "memory" and chat.log.stamp():
        screen.note(f"Saved. Go on with: {_resume_command(chat)}")
    return 0


def _resume_command(chat: Chat) -> str:
    """Not `-c`, which takes whichever session was used last, and in the default store."""
    flags = {
        entry.spelling: mask_url(str(entry.value))
        for entry in chat.settings.entries
        if entry.place is Place.FLAGS and entry.name in ("storage", "location", "user", "model", "base_url")
    }
    words = [word for pair in flags.items() for word in pair]
    return shlex.join(["longtalk", "--session", chat.log.session_id, *words])


def _handle(chat: Chat, line: str) -> None:
    try:
        if slash.is_command(line):
            slash.run(chat, line)
        else:
            chat.ask(line)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise file_failure(error) from error
