"""What a server may have. It gets what the user says to it, and the rest only once they have agreed.

Three things need that agreement. It is asked for in a terminal, and a yes is kept in trusted.txt.

- Anything at all, for a server that only a session names. The session may be from someone else's backup.
- Other sessions and pins, for a server that only .env names. The working folder may be someone else's.
- The user's memory, for a server that it was not told to.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from longtalk import LongtalkError, StorageError
from longtalk.app.cli.line_files import LineFile, always_pins
from longtalk.app.models.endpoint import Endpoint
from longtalk.app.settings import Settings
from longtalk.util.internal import State, logger, read_state

if TYPE_CHECKING:
    from longtalk import Store

_ORIGIN = "dotenv:"


class Agreements:
    """Questions that are asked once. Each is known by a hash, since a URL may hold a password."""

    def __init__(self, confirm: Callable[[str], bool]) -> None:
        self._confirm = confirm
        self._file = LineFile("trusted.txt")
        self._given: set[str] = set()
        self._declined: set[str] = set()  # in this run

    def has(self, name: str) -> bool:
        if name not in self._given:
            with suppress(StorageError):
                self._given.update(self._file.read())
        return name in self._given

    def add(self, name: str, lasting: bool = True) -> None:
        if not self.has(name):
            self._given.add(name)
            if lasting:
                with suppress(StorageError):  # it only means that the question comes again
                    self._file.add(name)

    def ask(self, name: str, question: str) -> bool:
        if not self.has(name) and self._confirm(question):
            self.add(name)
        return self.has(name)

    def ask_or_warn(self, name: str, question: str, warning: str) -> bool:
        """For what a turn can do without: a no holds for the run, and is followed by one warning."""
        if name not in self._declined and not self.ask(name, question):
            self._declined.add(name)
            logger.warning("%s", warning)
        return self.has(name)


class _Seen(NamedTuple):
    stamp: str
    server: str | None
    is_recalled: bool


class Trust:
    """The agreements that the chat's present endpoints need."""

    def __init__(self, settings: Settings, confirm: Callable[[str], bool]) -> None:
        self._settings = settings
        self._agreements = Agreements(confirm)
        self._endpoints: Sequence[Endpoint] = ()
        self._from_session: Endpoint | None = None
        self._announced: set[str] = set()
        self._sessions: dict[str, _Seen] = {}  # by key, so that a turn reads only those that changed

    def turn_to(self, endpoints: Sequence[Endpoint], from_session: bool) -> None:
        """`from_session` says that only the session names the first endpoint, the chat's own."""
        self._endpoints, self._from_session = endpoints, endpoints[0] if from_session else None
        for announcement in (each.announcement for each in endpoints if each.from_dotenv):
            if announcement not in self._announced:
                self._announced.add(announcement)
                logger.warning("%s", announcement)

    @property
    def knows_server(self) -> bool:
        """Whether the chat's server may be contacted without a question."""
        kept = self._from_session
        if kept is None or (kept.is_embedded and kept.model is None):
            return True
        return self._agreements.has(_name("used", kept.server))

    def admit_server(self) -> None:
        """Raise unless the chat's server may be contacted at all."""
        kept = self._from_session
        if kept is None or self.knows_server:
            return
        question = f"This machine has never used {kept.server}. Allow it?"
        if not self._agreements.ask(_name("used", kept.server), question):
            raise LongtalkError(
                f"Only this session names {kept.server}, which this machine has never used, so nothing was "
                "sent. Confirm it in a terminal, or choose the server yourself with --base-url or --model."
            )

    def admit(self, state: State) -> str | None:
        """Raise unless this session may go to the endpoints. Returns the origin to record in it."""
        self.admit_server()
        self._note_use()
        own, origin = _ORIGIN + self._dotenv_name, state.origin
        is_blank = state == State(
            title=state.title, origin=origin, unshared=state.unshared, client=state.client
        )
        if self._dotenv_name and is_blank:
            return own
        if self._dotenv_name and origin != own and not self._agreements.ask(*self._dotenv_question):
            raise LongtalkError(
                "This session began elsewhere, and only the .env here names the endpoint, so nothing was "
                "sent. Confirm it in a terminal, or name the endpoint yourself with --base-url or --model."
            )
        # Once another endpoint has had the session, it holds more than its first one was told.
        return None if origin and origin.startswith(_ORIGIN) and origin != own else origin

    def has_had_key(self, endpoint: Endpoint, key: str) -> bool:
        return self._agreements.has(_name("key", endpoint.address, key))

    def shared_pins(self) -> list[str]:
        pins = always_pins().read()
        warning = "Your --always pins are not sent to the endpoint that .env names."
        if pins and self._dotenv_name and not self._agreements.ask_or_warn(*self._dotenv_question, warning):
            return []
        return pins

    def may_have_memory(self, store: Store, session_id: str) -> bool:
        """Whether a turn of this session may send the user's facts, and recall from their other sessions."""
        memory = store.backend.facts_log().place
        for endpoint in self._endpoints:
            folder = str(Path.cwd()) if endpoint.from_dotenv else ""
            name = _name("memory", memory, endpoint.server, folder)
            if self._agreements.has(name) or (endpoint.is_embedded and not folder):
                continue
            told_to = self._told_to(store, session_id)
            if not folder:
                # Imports, and sessions from before they kept a server, may go to one that the user runs.
                told_to -= {endpoint.server} | ({None} if endpoint.is_users_own else set())
            if not told_to:
                continue
            if not folder and self._settings.sources.get("scope") == "--scope":
                self._agreements.add(name)
            advice = "Confirm it in a terminal" if folder else "To allow that, pass --scope user once"
            question = f"May {endpoint.server} get your other chats and facts?"
            warning = (
                f"Your other chats and your facts are not sent to {endpoint.server}, "
                f"and this chat saves no fact. {advice}."
            )
            if not self._agreements.ask_or_warn(name, question, warning):
                return False
        return True

    def _told_to(self, store: Store, session_id: str) -> set[str | None]:
        """The servers of all else that the user's memory holds. None stands for one that isn't known."""
        backend, facts = store.backend, store.facts.list()
        own = backend.log(session_id).key
        with_facts = {backend.log(fact.session_id).key for fact in facts if fact.session_id is not None}
        servers: set[str | None] = {None for fact in facts if fact.session_id is None}
        for key, stamp in backend.stamps().items():
            if key not in self._sessions or self._sessions[key].stamp != stamp:
                state = read_state(log) if (log := backend.log_at(key)) else State()
                kept, has_messages = Endpoint.from_json(state.client), bool(state.total or state.floor)
                self._sessions[key] = _Seen(
                    stamp, kept.server if kept else None, has_messages and not state.unshared
                )
            if key != own and (self._sessions[key].is_recalled or key in with_facts):
                servers.add(self._sessions[key].server)
        return servers

    def _note_use(self) -> None:
        """A session may later go back to a server that the user chose, with the key that they gave it."""
        lasting = self._settings.storage != "memory" and not self._settings.private
        chat = self._endpoints[0]
        if not chat.from_dotenv and not (chat.is_embedded and chat.model is None):
            self._agreements.add(_name("used", chat.server), lasting)
            if chat.key:
                self._agreements.add(_name("key", chat.address, chat.key), lasting)

    @property
    def _dotenv_name(self) -> str:
        """Empty if .env names none of the endpoints."""
        places = sorted({each.base_url or each.label for each in self._endpoints if each.from_dotenv})
        return _name(str(Path.cwd()), places) if places else ""

    @property
    def _dotenv_question(self) -> tuple[str, str]:
        label = next(each.label for each in self._endpoints if each.from_dotenv)
        return self._dotenv_name, f"May {label} get sessions begun elsewhere, and --always pins?"


def _name(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
