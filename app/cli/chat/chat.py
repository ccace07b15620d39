"""The chat's state: which session, which model, and the chain between them.

LangChain is imported only when a model or a history is first needed, so the prompt doesn't wait for it.
"""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from longtalk import LongtalkError, StorageError, UsageError
from longtalk.app.cli.chat.attachments import compose, describe_portion, read_attachments
from longtalk.app.cli.chat.chains import Recipe
from longtalk.app.cli.chat.model_choice import configured_choice, kept_choice, switched_choice
from longtalk.app.cli.chat.models import Models
from longtalk.app.cli.chat.trust import Trust
from longtalk.app.cli.memories import has_always_pins
from longtalk.app.cli.sessions import Sessions, confirm
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.settings import Settings
from longtalk.app.settings.places import Place
from longtalk.util.internal import mask_url, read_state

if TYPE_CHECKING:
    from langchain_core.messages import HumanMessage

    from longtalk import Chain, History, Memory, Window
    from longtalk.app.cli.chat.answer import Answer, Showing
    from longtalk.app.cli.terminal.keyboard import Keyboard

_NOT_SENT = "The question was not sent."
_CHINESE = re.compile("[\u4e00-\u9fff]")


class Chat:
    def __init__(
        self, screen: Screen, settings: Settings, session_id: str, files: Sequence[str] = ()
    ) -> None:
        self.screen = screen
        self.settings = settings
        self.sessions = Sessions(screen, settings)
        self.attachments = [each for name in files for each in read_attachments(screen, name)]
        scope: Literal["user", "session"] = settings.scope or ("user" if screen.is_terminal else "session")
        self.scope: Literal["user", "session"] = "session" if settings.private else scope
        self.sends_pins = has_always_pins(settings)
        self.schema: dict[str, Any] | None = None
        self._clock = scope == "user"  # the date is no memory, so a private chat is told it too
        self.confirm: Callable[[str], bool] = _confirm_in_terminal
        self.confirm_from_input: Callable[[str], bool] = confirm  # a script's next line may answer this one
        self.keyboard: Keyboard | None = None
        self._warned: set[str] = set()
        self._unanswered: HumanMessage | None = None
        self._trust = Trust(settings, lambda question: self.confirm(question))
        self.open(session_id, is_first=True)
        if settings.sources["system"] in ("--system", "--role"):
            self._system = settings.system

    @cached_property
    def history(self) -> History:
        return self.sessions.store.history(self.log.session_id)

    @property
    def has_memory(self) -> bool:
        """Whether turns get the user's facts and other chats, as far as is known without asking."""
        return (self._built[0].scope if self._built else self.scope) == "user"

    def memory(self) -> Memory:
        """What the next turn would use."""
        return self._chain().memory()

    def window_if_ready(self) -> Window | None:
        """For the status line, which must neither wait for a model nor fail."""
        with suppress(LongtalkError):
            return self.memory().preview(recall=False) if self.models.ready else None
        return None

    def ask(self, question: str, showing: Showing = "live") -> Answer:
        """Take one turn, with the waiting attachments."""
        if not (question.strip() or self.attachments):
            raise UsageError('There is no question. Give one, as in: longtalk "How do I boil an egg?"')
        try:
            message = compose(question, self.attachments)
            self.prepare(message)
        except KeyboardInterrupt:
            self.screen.note(_NOT_SENT)
            raise
        return self.send(message, showing)

    def prepare(self, question: HumanMessage) -> None:
        """Do all that could stop the question from being sent."""
        self.check_access()
        self._chain(question.text)

    def describe_unanswered(self) -> str:
        """What to say, once, of a question whose turn failed or was stopped. It may yet reach the model."""
        question, self._unanswered = self._unanswered, None
        if question is None:
            return ""
        with suppress(StorageError):
            turn = self.history.last_turn()
            if not turn or turn[0].inline.id != question.id:
                return _NOT_SENT
            if len(turn) == 1:
                return "The question is kept: /retry asks it again, /undo removes it."
        return ""

    def send(self, question: HumanMessage, showing: Showing = "live") -> Answer:
        from longtalk.app.cli.chat.answer import take_turn

        chain = self._chain(question.text)
        if note := describe_portion(question.text, self.attachments, chain, self.models, self.settings):
            self.screen.note(note)
        knows_chinese = (self.models.get().chat.metadata or {}).get("knows_chinese", True)
        if not knows_chinese and _CHINESE.search(question.text):
            self._warn_once(
                f"{self.models.label} knows almost no Chinese.\n"
                "此模型几乎不懂中文，请用 -m 或 --base-url 换一个模型。"
            )
        self.attachments, self._unanswered = [], question
        stream = self.settings.stream and not self.schema
        answer = take_turn(self.screen, chain, question, stream, showing, told_of_clipping="clipped" in note)
        self._unanswered = None
        if self._recipe().skips_summaries and self.history.state().start:
            self._warn_once(
                f"{self.models.label} is too small to summarise well, so older turns come back by recall "
                "alone. --strategy auto makes it try."
            )
        return answer

    def retry(self) -> None:
        """Ask the last question again. If that fails, the old answer stands."""
        from longtalk.app.cli.chat.answer import take_turn

        if not self.history.last_turn():
            raise UsageError("There is no question to ask again.")
        self.check_access()
        take_turn(self.screen, self._chain(), None, self.settings.stream, "live")

    def check_access(self) -> None:
        """Before sending or adding text: check that the model is there, and may have the session."""
        state = read_state(self.log)
        origin = self._trust.admit(state)
        with self.screen.waiting("Loading the model…"):
            self.models.get()
        self._use(self.models)  # the server may have chosen the model
        # What a script feeds a model is no memory of the user.
        unshared = state.unshared if state.total or state.floor else self.scope == "session"
        client = state.client | self.models.choice.to_client()
        self.history.set_state(origin=origin, client=client, unshared=unshared)

    def load_in_background(self) -> None:
        if self._trust.knows_server:
            self.models.load_in_background()

    def open(self, session_id: str, is_first: bool = False) -> None:
        """A session that keeps no model goes on with the present one. Flags are for the first session."""
        log = self.sessions.backend.log(session_id)
        state = read_state(log)
        if kept := kept_choice(self.settings, state.client, self._trust, heed_flags=is_first):
            self._use(
                self.models if not is_first and kept == self.models.choice else Models(self.settings, kept)
            )
        elif is_first:
            self._use(Models(self.settings, configured_choice(self.settings)))
        self.log = log
        # The configured prompt is for sessions that have none. Only a flag replaces one.
        self._system = None if state.system or state.lead else self.settings.system
        self._built: tuple[Recipe, Chain] | None = None
        vars(self).pop("history", None)

    def switch_model(self, name: str) -> None:
        choice = switched_choice(self.settings, self.models.choice, name)
        if choice.from_session:
            self._trust.admit_server()
        models = Models(self.settings, choice)
        with self.screen.waiting("Loading the model…"):
            models.get()
        self._use(models)
        if self.log.stamp():
            self.check_access()  # which makes the session keep it

    def set_options(self, options: Mapping[str, Any]) -> None:
        self._use(self.models.with_options(options))
        if self.log.stamp():
            self.check_access()

    def set_system(self, prompt: str) -> None:
        """An empty prompt brings back the default."""
        self.check_access()
        replace(self._recipe(), system=prompt).build(self._warn_once)  # raises if the prompt can't fit
        self.history.set_state(system=prompt or None)
        self._system, self._built = None, None

    def command_line(self, *words: str, flags: Sequence[str] = ()) -> str:
        """A command to suggest, with the flags that chose the store, and those of the settings `flags`."""
        given = {
            entry.spelling: mask_url(str(entry.value))
            for entry in self.settings.entries
            if entry.place is Place.FLAGS and entry.name in ("storage", "location", "user", *flags)
        }
        return shlex.join(["longtalk", *words, *(word for pair in given.items() for word in pair)])

    def _use(self, models: Models) -> None:
        self.models = models
        self._trust.turn_to(models.endpoints, models.choice.from_session)

    def _recipe(self, question: str = "") -> Recipe:
        """`question` is the text that is about to be sent, which may need a larger budget."""
        self._trust.admit_server()
        pins = self._trust.shared_pins() if self.sends_pins else []
        scope = self.scope
        if scope == "user" and not self._trust.may_have_memory(self.sessions.store, self.log.session_id):
            scope = "session"
        with self.screen.waiting("Loading the model…") if not self.models.ready else nullcontext():
            model = self.models.get().chat
        from longtalk.app.documents.budget import budget_with_attachments

        budget = self.settings.budget or budget_with_attachments(model, self.history, question)
        return Recipe(
            self.settings,
            self.models,
            self.history,
            self._system,
            pins,
            budget,
            scope,
            self._clock,
            self.schema,
        )

    def _chain(self, question: str = "") -> Chain:
        recipe = self._recipe(question)
        if self._built is None or self._built[0] != recipe:
            with self.screen.waiting("Loading the model…"):
                self._built = recipe, recipe.build(self._warn_once)
        return self._built[1]

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.screen.warn(text)


def _confirm_in_terminal(question: str) -> bool:
    # Piped lines are the conversation, and may come from the same folder as the .env.
    return sys.stdin.isatty() and confirm(question)
