"""The chat: read a line, then run it as a slash command or ask it."""

import shlex
import sys
from functools import partial
from itertools import islice

from longtalk.app.cli.chat import slash
from longtalk.app.cli.chat.attachments import piped_lines
from longtalk.app.cli.chat.chat import Conversation
from longtalk.app.cli.chat.context import meter
from longtalk.app.cli.transcript import questions_in, replay
from longtalk.app.settings.places import Place
from longtalk.util._base.secrets import mask_url
from longtalk.util.errors import BudgetError, LongtalkError, file_failure

REMEMBERED_SESSIONS = 5
REMEMBERED_QUESTIONS = 100


def run_chat(conversation: Conversation) -> int:
    """Returns the exit status."""
    return _chat_in_terminal(conversation) if sys.stdin.isatty() else _chat_from_pipe(conversation)


def _chat_from_pipe(conversation: Conversation) -> int:
    status = 0
    for line in filter(str.strip, piped_lines()):
        try:
            _handle(conversation, line)
        except slash.Quit:
            break
        except LongtalkError as error:
            # Without a model, or without room for a question, every further line would fail alike.
            if not slash.is_command(line) and (
                isinstance(error, BudgetError) or not conversation.models.ready
            ):
                raise
            conversation.screen.error(str(error))
            status = 1
    return status


def _chat_in_terminal(conversation: Conversation) -> int:
    from longtalk.app.cli.terminal.keyboard import Keyboard

    screen, shelf = conversation.screen, conversation.shelf
    fullness = ""

    def status() -> str:
        return " · ".join(filter(None, (conversation.models.label, conversation.log.session_id, fullness)))

    # The up arrow reads the sessions themselves, so that deleting one leaves no copy of what was typed.
    latest = dict.fromkeys([conversation.log.session_id, *(each.id for each in shelf.sessions())])
    typed = questions_in(map(shelf.store.log, islice(latest, REMEMBERED_SESSIONS)), REMEMBERED_QUESTIONS)
    keyboard = Keyboard(
        {command.name: command.about for command in slash.COMMANDS},
        status,
        typed,
        partial(slash.choices, conversation),
    )
    conversation.confirm = keyboard.confirm

    with keyboard.holding():
        screen.note("longtalk. /help lists the commands; Ctrl-D quits.")
        replay(screen, conversation.log)
        conversation.models.load_in_background()
        while True:
            try:
                try:
                    line = keyboard.read()
                    _handle(conversation, f"/{line}" if line in ("exit", "quit") else line)
                except LongtalkError as error:
                    screen.error(str(error))
                    if fate := conversation.fate_of_question():
                        screen.note(fate)
                screen.line()
                window = conversation.window_if_ready()
                fullness = meter(window) if window else ""
            except KeyboardInterrupt:
                screen.note(f"Stopped. {conversation.fate_of_question()}".strip() + "\n")
            except (EOFError, slash.Quit):
                break
    if conversation.settings.storage != "memory" and conversation.log.stamp():
        screen.note(f"Saved. Go on with: {_way_back(conversation)}")
    return 0


def _way_back(conversation: Conversation) -> str:
    """Not `-c`, which takes whichever session was used last, and in the default store."""
    flags = {
        entry.spelling: mask_url(str(entry.value))
        for entry in conversation.settings.entries
        if entry.place is Place.FLAGS and entry.name in ("storage", "location", "model", "base_url")
    }
    words = [word for pair in flags.items() for word in pair]
    return shlex.join(["longtalk", "--session", conversation.log.session_id, *words])


def _handle(conversation: Conversation, line: str) -> None:
    try:
        if slash.is_command(line):
            slash.run(conversation, line)
        else:
            conversation.ask(line)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise file_failure(error) from error
