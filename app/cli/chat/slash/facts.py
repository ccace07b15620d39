"""Commands about what is in every request."""

from longtalk import UsageError
from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.line_files import always_pins


def remember(chat: Chat, text: str) -> None:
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


def memories(chat: Chat, _: str) -> None:
    pins = [*chat.history.state().pins, *(f"{pin} (always)" for pin in always_pins().read())]
    for number, pin in enumerate(pins, 1):
        chat.screen.line(f"{number}. {pin}")
    if not pins:
        chat.screen.note("Nothing is pinned. /remember TEXT pins a fact.")


def forget(chat: Chat, number: str) -> None:
    from longtalk import Memory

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
