"""The chat: read a line, then run it as a slash command or ask it."""

import sys
from itertools import islice

from app.cli import slash
from app.cli.attachments import piped_lines
from app.cli.conversation import Conversation
from app.cli.pictures import meter
from app.cli.transcript import questions_in, replay
from util.errors import BudgetError, LongtalkError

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
    from app.cli.terminal.keyboard import Keyboard

    screen, shelf = conversation.screen, conversation.shelf
    fullness = ""

    def status() -> str:
        return " · ".join(filter(None, (conversation.models.label, conversation.log.session_id, fullness)))

    # The up arrow reads the sessions themselves, so that deleting one leaves no copy of what was typed.
    latest = dict.fromkeys([conversation.log.session_id, *(each.id for each in shelf.sessions())])
    typed = questions_in(map(shelf.store.log, islice(latest, REMEMBERED_SESSIONS)), REMEMBERED_QUESTIONS)
    keyboard = Keyboard({command.name: command.about for command in slash.COMMANDS}, status, typed)
    conversation.confirm = keyboard.confirm

    with keyboard.holding():
        screen.note("longtalk. /help lists the commands; Ctrl-D quits.")
        replay(screen, conversation.log)
        conversation.models.load_in_background()
        while True:
            try:
                try:
                    _handle(conversation, keyboard.read())
                except LongtalkError as error:
                    screen.error(str(error))
                screen.line()
                window = conversation.window_if_ready()
                fullness = meter(window) if window else ""
            except KeyboardInterrupt:
                screen.note("Stopped.\n")
            except (EOFError, slash.Quit):
                break
    if conversation.settings.storage != "memory" and conversation.log.stamp():
        screen.note(f"Saved as {conversation.log.session_id}. Go on with: longtalk -c")
    return 0


def _handle(conversation: Conversation, line: str) -> None:
    try:
        if slash.is_command(line):
            slash.run(conversation, line)
        else:
            conversation.ask(line)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LongtalkError(f"{error}. Check the path, its permissions and the free space.") from error
