"""The chat's commands. The one table gives /help, completion and the hint for a misspelling."""

import difflib
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from longtalk.app.cli.chat import context
from longtalk.app.cli.chat.attachments import read_attachment
from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.commands.transfer import export_logs
from longtalk.app.cli.line_files import always_pins
from longtalk.app.cli.sessions import counted
from longtalk.app.cli.transcript import replay
from longtalk.util.errors import LongtalkError, UsageError
from longtalk.util.log.protocol import new_session_id

LISTED = 20
KEYS = "Enter sends. Alt-Enter or Ctrl-J adds a line. Ctrl-X Ctrl-E opens your editor. Ctrl-C stops a reply."

# A second slash makes it a path. Chinese input methods type the wide slash.
_COMMAND = re.compile(r"[/／](\w[^\s/]*|\?|)(?:\s+(.*))?", re.DOTALL)

Action = Callable[[Chat, str], None]


class Command(NamedTuple):
    name: str
    argument: str  # in brackets if it is optional
    about: str
    action: Action


class Quit(Exception):
    """The user ends the chat."""


COMMANDS: list[Command] = []


def is_command(line: str) -> bool:
    return _COMMAND.fullmatch(line) is not None


def run(chat: Chat, line: str) -> None:
    name, argument = (part.strip() for part in _COMMAND.findall(line)[0])
    commands = {command.name: command for command in COMMANDS}
    command = commands.get("help" if name in ("", "?") else name.lower())
    if command is None:
        near = difflib.get_close_matches(name.lower(), commands, n=1)
        advice = f"Did you mean /{near[0]}?" if near else "/help lists the commands."
        chat.screen.warn(f"There is no command /{name}, and nothing was sent. {advice}")
    elif (argument and not command.argument) or (not argument and command.argument[:1].isalpha()):
        raise UsageError(f"Write it as: /{command.name} {command.argument}".strip())
    else:
        command.action(chat, argument)


def choices(chat: Chat, name: str, typed: str) -> list[str]:
    """What may follow a command's name, for completion."""
    with suppress(LongtalkError, OSError, RuntimeError, ValueError):
        if name == "resume":
            return [each.id for each in chat.sessions.latest()]
        if name in ("attach", "export"):
            folder = typed.removesuffix(os.path.basename(typed))  # noqa: PTH119
            paths = Path(folder).expanduser().iterdir()
            return sorted(folder + path.name + os.sep * path.is_dir() for path in paths)
    return []


def _command(usage: str, about: str) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        name, _, argument = usage.removeprefix("/").partition(" ")
        COMMANDS.append(Command(name, argument, about, action))
        return action

    return register


@_command("/help", "List these commands")
def _help(chat: Chat, _: str) -> None:
    usages = [f"/{command.name} {command.argument}" for command in COMMANDS]
    for usage, command in zip(usages, COMMANDS, strict=True):
        chat.screen.line(f"{usage:<{max(map(len, usages))}}  {command.about}")
    chat.screen.note(KEYS)


@_command("/context [full] [TEXT]", "Draw what the model sees, or would see for TEXT")
def _context(chat: Chat, argument: str) -> None:
    full = argument.split()[:1] == ["full"]
    if chat.settings.embeddings:  # recall then sends text to an endpoint
        chat.check_access()
    window = chat.memory().preview(argument.removeprefix("full").strip() if full else argument)
    if full:
        context.show_request(chat.screen, window)
    context.show_context(chat.screen, window)


@_command("/stats", "Count messages and tokens")
def _stats(chat: Chat, _: str) -> None:
    context.show_stats(chat.screen, chat.memory().stats())


@_command("/history", "List each message, and where it is")
def _history(chat: Chat, _: str) -> None:
    context.show_history(
        chat.screen,
        list(chat.history.backwards())[::-1],
        chat.history.state(),
        chat.memory().preview(recall=False),
    )


@_command("/summary [TEXT]", "Show the summary, or replace it")
def _summary(chat: Chat, text: str) -> None:
    if text:
        chat.check_access()
        chat.memory().summary = text
        chat.screen.note("The summary was replaced.")
    elif summary := chat.history.state().summary.text:
        chat.screen.line(summary)
        chat.screen.note("To correct it: /summary TEXT")
    else:
        chat.screen.note("There is no summary yet. One is written when the window fills, or by /compact.")


@_command("/compact [FOCUS]", "Summarise all but the last turn now")
def _compact(chat: Chat, focus: str) -> None:
    chat.check_access()
    memory = chat.memory()
    with chat.screen.waiting("Summarising…"):
        folded = memory.compact(focus)
    chat.screen.note(
        f"Summarised {counted(folded, 'message')}." if folded else "There is nothing new to summarise."
    )


@_command("/remember TEXT", "Pin a fact; with --always, in every session")
def _remember(chat: Chat, text: str) -> None:
    words = text.split()
    rest = [word for word in words if word != "--always"]
    if rest == words:
        chat.check_access()
        chat.memory().remember(text)
        chat.screen.note("Pinned in this session.")
    elif rest:
        chat.memory().check_pin(" ".join(rest))
        always_pins().add(" ".join(rest))
        chat.screen.note("Pinned in every session.")
    else:
        raise UsageError("Write it as: /remember --always TEXT")


@_command("/memories", "List the pinned facts")
def _memories(chat: Chat, _: str) -> None:
    pins = [*chat.history.state().pins, *(f"{pin} (always)" for pin in always_pins().read())]
    for number, pin in enumerate(pins, 1):
        chat.screen.line(f"{number}. {pin}")
    if not pins:
        chat.screen.note("Nothing is pinned. /remember TEXT pins a fact.")


@_command("/forget N", "Unpin the fact with that number")
def _forget(chat: Chat, number: str) -> None:
    from longtalk.util.memory import Memory

    # Not the chat's own memory, which can't be built while the pins crowd its budget.
    memory, always = Memory(chat.history), always_pins().read()
    own = len(memory.pins)
    if not (number.isdecimal() and len(number) < 9 and 1 <= int(number) <= own + len(always)):
        raise UsageError(f"There is no pin {number}. /memories lists them.")
    if int(number) <= own:
        fact = memory.forget(int(number))
    else:
        always_pins().remove(fact := always[int(number) - own - 1])
    chat.screen.note(f"Forgot: {fact}")


@_command("/undo", "Take back the last turn, or a /clear")
def _undo(chat: Chat, _: str) -> None:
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


@_command("/retry", "Ask the last question again")
def _retry(chat: Chat, _: str) -> None:
    chat.retry()


@_command("/clear", "Start afresh in this session")
def _clear(chat: Chat, _: str) -> None:
    chat.history.hide_all()
    chat.screen.note(
        "Cleared: the model sees nothing from before. /undo now brings the old conversation back."
    )
    if chat.settings.storage != "memory":
        chat.screen.note(
            f"Later, you can still read it: longtalk show {shlex.quote(chat.log.session_id)} --hidden"
        )


@_command("/system [TEXT]", "Show or set the system prompt, or 'default'")
def _system(chat: Chat, text: str) -> None:
    if text:
        chat.set_system("" if text == "default" else text)
        chat.screen.note("The system prompt was changed.")
    else:
        chat.screen.line(chat.memory().system)


@_command("/model [NAME]", "Show or change the model")
def _model(chat: Chat, name: str) -> None:
    if name:
        chat.switch_model(name)
    chat.screen.line(chat.models.full_label)


@_command("/attach PATH", "Add a text or an image to the next message")
def _attach(chat: Chat, path: str) -> None:
    chat.attachments.append(read_attachment(_unquoted(path)))
    chat.screen.note(f"{chat.attachments[-1].name} goes with your next message.")


@_command("/sessions", "List the latest sessions")
def _sessions(chat: Chat, _: str) -> None:
    chat.sessions.show_sessions(LISTED)


@_command("/new", "Start another session")
def _new(chat: Chat, _: str) -> None:
    chat.open(new_session_id())
    chat.screen.note(f"Now in {chat.log.session_id}. /resume goes back.")


@_command("/resume [ID]", "Switch to that id or title, or to the session before")
def _resume(chat: Chat, wanted: str) -> None:
    sessions = chat.sessions.latest()
    if not wanted:
        wanted = next((each.id for each in sessions if each.id != chat.log.session_id), "")
    elif all(each.id != wanted for each in sessions):
        wanted = next((each.id for each in sessions if each.title.casefold() == wanted.casefold()), wanted)
    if not wanted:
        raise UsageError("There is no other session to resume.")
    chat.open(chat.sessions.existing(wanted).session_id)
    replay(chat.screen, chat.log)


@_command("/search TEXT", "Find text in all sessions")
def _search(chat: Chat, text: str) -> None:
    chat.sessions.show_search(text, LISTED)


@_command("/rename TITLE", "Give this session a title")
def _rename(chat: Chat, title: str) -> None:
    chat.history.set_state(title=" ".join(title.split()))
    chat.screen.note("Renamed.")


@_command("/fork [ID]", "Go on in a copy of this session")
def _fork(chat: Chat, session_id: str) -> None:
    original = chat.log.session_id
    fork = chat.history.fork(session_id or new_session_id())
    chat.open(fork.session_id)
    chat.screen.note(f"Now in {fork.session_id}, a copy. /resume {original} goes back.")


@_command("/export [PATH]", "Save as Markdown, .json, or a .jsonl backup")
def _export(chat: Chat, path: str) -> None:
    if not chat.log.stamp():
        raise UsageError("There is nothing to export yet.")
    export_logs(chat.screen, [chat.log], None, _unquoted(path) or f"{chat.log.key}.md")


@_command("/quit", "Leave; so does Ctrl-D")
@_command("/exit", "Leave")
def _quit(chat: Chat, _: str) -> None:
    raise Quit


def _unquoted(path: str) -> str:
    """A file dropped on a terminal arrives in quotes, or with its spaces escaped."""
    return path[1:-1] if path[:1] in ("'", '"') and path.endswith(path[0]) else path.replace("\\ ", " ")
