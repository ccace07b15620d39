"""What is in every request: the session's pins, the --always pins, and the user's facts, as one list."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

from longtalk import Store, UsageError
from longtalk.app.cli.line_files import always_pins
from longtalk.app.cli.sessions import chat_name
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.cli.wording import local_date
from longtalk.app.settings import Settings
from longtalk.util.internal import read_state

if TYPE_CHECKING:
    from longtalk import Fact, History

_CHANGES = "add TEXT | edit N TEXT | remove N"
_PRIVATE = "A private chat stores nothing. /remember TEXT pins a fact until it ends."


class Item(NamedTuple):
    kind: Literal["pin", "always", "fact"]
    text: str
    fact: Fact | None = None


class Memories:
    """`history` is the open session, if there is one."""

    def __init__(
        self, screen: Screen, settings: Settings, store: Store, history: History | None = None
    ) -> None:
        self._screen = screen
        self._settings = settings
        self._store = store
        self._history = history
        self._command = "/memories" if history else "longtalk memories"
        self._is_private = settings.private and history is not None

    def items(self) -> list[Item]:
        pins = read_state(self._history.log).pins if self._history else ()
        always = always_pins().read() if has_always_pins(self._settings) else []
        return [
            *(Item("pin", pin) for pin in pins),
            *(Item("always", pin) for pin in always),
            *(Item("fact", fact.text, fact) for fact in self._store.facts.list()),
        ]

    def show(self) -> None:
        items = self.items()
        for number, item in enumerate(items, 1):
            source = source_of(self._store, item.fact) if item.fact else "always" * (item.kind == "always")
            self._screen.remark(f"{number}. {item.text}", source)
        if self._is_private:
            self._screen.note(_PRIVATE)
        elif items:
            self._screen.note(f"To change them: {self._command} {_CHANGES}")
        else:
            self._screen.note(
                f'Nothing is remembered. Say "Remember that …" in a chat, or: {self._command} add TEXT'
            )

    def as_json(self) -> list[dict[str, object]]:
        unsaid = dict.fromkeys(("id", "time", "session_id", "message_id"))
        return [
            {"number": number, "kind": item.kind, "text": item.text}
            | (vars(item.fact) if item.fact else unsaid)
            for number, item in enumerate(self.items(), 1)
        ]

    def change(self, request: str) -> None:
        match request.split():
            case ["add", *words] if words:
                self._save(words)
            case ["edit" | "correct", number, *words] if words:
                if not (old := self._item(number).fact):
                    raise UsageError(
                        f"Number {number} is a pin. Remove it, and pin the new words with /remember."
                    )
                self._save(words, old.id)
            case ["remove" | "forget" | "delete", number]:
                self.forget(number)
            case _:
                raise UsageError(f"Write it as: {self._command} {_CHANGES}")

    def forget(self, number: str) -> None:
        item = self._item(number)
        if item.fact:
            self._store.facts.delete(item.fact.id)
        elif item.kind == "always":
            always_pins().remove(item.text)
        elif self._history:
            from longtalk import Memory

            # Not the chat's own memory, which can't be built while the pins crowd its budget.
            Memory(self._history).forget(int(number))
        self._screen.note(f"Forgot: {item.text}")
        if item.fact and item.fact.session_id:
            erase = "/erase" if self._history else "longtalk erase"
            self._screen.note(
                f"Your message won't be recalled, but a reply may repeat it. "
                f"`{erase} TEXT` removes the words everywhere."
            )

    def _save(self, words: list[str], replaces: int | None = None) -> None:
        if self._is_private:
            raise UsageError(_PRIVATE)
        self._screen.note(f"Remembered: {self._store.facts.add(' '.join(words), replaces).text}")

    def _item(self, number: str) -> Item:
        items = self.items()
        if not (number.isdecimal() and len(number) < 9 and 1 <= int(number) <= len(items)):
            raise UsageError(f"There is no pin {number}, nor such a fact. `{self._command}` lists them.")
        return items[int(number) - 1]


def has_always_pins(settings: Settings) -> bool:
    return not (settings.private or settings.user)


def source_of(store: Store, fact: Fact) -> str:
    if fact.session_id is None:
        return f"{local_date(fact.time)}, added by you"
    title = read_state(store.backend.log(fact.session_id)).label
    return f"{local_date(fact.time)}, in {chat_name(fact.session_id, title)}"


@contextmanager
def reporting_facts(screen: Screen, store: Store) -> Iterator[None]:
    """Say which facts went with the messages that the block takes back, and which came back."""
    before = {fact.id: fact.text for fact in store.facts.list()}
    yield
    after = {fact.id: fact.text for fact in store.facts.list()}
    for id, text in before.items():
        if id not in after:
            screen.note(f"Forgot: {text}")
    for id, text in after.items():
        if id not in before:
            screen.note(f"Remembered again: {text}")
        elif text != before[id]:
            screen.note(f"A fact now reads: {text}\n/memories or `longtalk memories` can remove it.")
