"""What the library needs of a session: its state and tail, cached, and each way to add to its log."""

import copy
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice, takewhile
from typing import Any, Self

# The one import of this base class, which langchain-core 2.0 is due to remove.
from langchain_core.chat_history import BaseChatMessageHistory as BaseChatMessageHistory
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    message_chunk_to_message,
    message_to_dict,
)

from longtalk.util.errors import UsageError
from longtalk.util.history.messages import MessageLike, read_messages
from longtalk.util.log import hiding
from longtalk.util.log.content import is_simple, make_record
from longtalk.util.log.erasing import finish_erasures
from longtalk.util.log.names import new_session_id
from longtalk.util.log.protocol import Backend, Log
from longtalk.util.log.reading import advance, messages_at, read_state, visible_backwards
from longtalk.util.log.records import NO_RECEIPT, Receipt, Record, StateKind, now
from longtalk.util.log.state import Span, State
from longtalk.util.log.turn_lock import between_turns

# However a log is filled, its state is at most this many records from its end.
CHECKPOINT_EVERY = 128
MOST_CACHED = 4096
FIND_DEPTH = 512


class BaseHistory(BaseChatMessageHistory):
    """The members of `History` that serve the library. It is written once, over any backend's log."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self.log = log
        self.cache: dict[type, Any] = {}  # what the layers above keep for as long as this object lives
        self._lock = threading.RLock()
        # The state and the tail are cached for as long as the log's stamp shows no other writer.
        self._stamp: str | None = None
        self._state = State()
        self._tail: list[Record] = []
        self._tail_is_whole = False
        self._looked_by: int | None = None  # the thread that is inside `one_look`
        # Opening never waits for a server, so there the first read looks for interrupted erasures.
        self._is_checked = False
        if log.backend.journal.is_local:
            self._check_store()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(session_id={self.session_id!r})"

    @property
    def session_id(self) -> str:
        """The id that opens this session again."""
        return self.log.session_id

    @property
    def user_id(self) -> str | None:
        """Whose session it is; None for the unnamed user."""
        return self.log.backend.user_id

    @property
    def backend(self) -> Backend | None:
        """Where the user's other sessions are. The mirror of a stock history has no such place."""
        return self.log.backend

    @property
    def stored_log(self) -> Log:
        """The log that others see. Only a draft's differs from `log`."""
        return self.log

    # Reading, for the library.

    def refresh(self) -> None:
        """Take in changes that the log can't know of. Only the mirror of a stock history has any."""

    @contextmanager
    def one_look(self) -> Iterator[State]:
        """Read the state once for a block. Until this thread writes, it doesn't check for other writers."""
        state = self.state()
        self._looked_by = threading.get_ident()
        try:
            yield state
        finally:
            self._looked_by = None

    def state(self) -> State:
        """The session's state as it stands. It is read again only after someone else has written."""
        with self._lock:
            if self._looked_by == threading.get_ident() and self._stamp is not None:
                return self._state
            if not self._is_checked:
                self._check_store()
            stamp = self.log.stamp()
            if stamp != self._stamp:
                self._state, self._stamp = read_state(self.log) if stamp else State(), stamp
                self._forget_tail()
            return self._state

    def backwards(self, before: int | None = None) -> Iterator[Record]:
        """The visible messages with ids below `before`, newest first."""
        return visible_backwards(self.log, self.state(), before)

    def tail(self, wanted: Callable[[Record], bool]) -> list[Record]:
        """The newest messages, oldest first, back to the first that is not `wanted`."""
        with self._lock:
            self.state()
            seen = list(takewhile(wanted, reversed(self._tail)))
            whole = len(seen) == len(self._tail)
            if not whole:
                seen.append(self._tail[-len(seen) - 1])
            for record in self._before_tail() if whole else ():
                seen.append(record)
                if not wanted(record):
                    whole = False
                    break
            # The record that ended the search is cached too, or the next search would read it again.
            self._tail, self._tail_is_whole = seen[::-1], whole
            return self._tail[0 if whole else 1 :]

    def last_turn(self, before: int | None = None) -> list[Record]:
        """The last question and all after it; or the turn that ends before the visible message `before`."""
        turn: list[Record] = []
        lead = self.state().lead
        for record in takewhile(lambda record: record.id != lead, self.backwards(before)):
            turn.append(record)
            if record.role == "human":
                break
        return turn[::-1]

    def last_question(self) -> Record | None:
        """The newest message from the user. It is mostly in the cached tail, and then costs no read."""
        with self._lock:
            self.state()
            newest_first = chain(reversed(self._tail), self._before_tail())
            return next((record for record in newest_first if record.role == "human"), None)

    def find(self, message_id: str, depth: int = FIND_DEPTH) -> Record | None:
        """The newest of the last `depth` records whose message has this LangChain id, even a hidden one."""
        records = islice(self.log.backwards(), depth)
        return next((record for record in records if record.message_id == message_id), None)

    def is_visible(self, record_id: int) -> bool:
        """Whether this is the id of a message that is neither hidden nor erased."""
        return any(record.id == record_id for record in islice(self.backwards(record_id + 1), 1))

    # Writing, for the library.

    def seed(self, messages: Iterable[MessageLike]) -> None:
        """Add a session's first messages. A session that has some already is refused."""
        if messages and self.state().total:
            raise UsageError(
                f"The session {self.session_id!r} has messages already. "
                "Continue it with open_history, or seed another id."
            )
        self.append(*read_messages(messages))

    def append(
        self, messages: Sequence[BaseMessage], times: Sequence[str | None] = (), receipt: Receipt = NO_RECEIPT
    ) -> None:
        """Store messages. `times` are for those said earlier; `receipt` is of the request they answer."""
        forms = [message_to_dict(message_chunk_to_message(message)) for message in messages]
        if not forms:
            return
        with self._writing() as state:
            records = [
                make_record(self.log, 0, (times[index] if times else None) or now(), form, receipt)
                for index, form in enumerate(forms)
            ]
            self._write(*numbered(state, records))
            if self._tail:
                _spare_decoding(self._tail[-1], messages[-1])

    def amend(self, kind: StateKind, change: Callable[[State], State], time: str | None = None) -> None:
        """Record a change of the state, unless it changes nothing."""
        with self._writing() as state:
            if (changed := change(state)) != state:
                self._write_state(kind, changed, time=time)

    def change_messages(self, ids: Collection[int], change: Callable[[Record], Record]) -> None:
        """Replace these messages where they lie, in one step."""
        with self._writing() as state:
            if changed := {each: change(record) for each, record in messages_at(self.log, ids).items()}:
                self.log.rewrite(changed, [Record(state.last_id + 1, now(), "state", state=state)])

    def set_state(self, kind: StateKind = "state", **fields: Any) -> None:
        """Give these fields of the state new values. If they have them already, no lock is taken."""
        state = self.state()
        if any(getattr(state, name) != value for name, value in fields.items()):
            self.amend(kind, lambda state: replace(state, **fields))

    def withhold(self, *spans: Span) -> None:
        """Keep these messages in the history, but out of every later request."""
        self.amend("state", lambda state: replace(state, withheld=(*state.withheld, *spans)))

    def mark_remembered(self, *record_ids: int) -> None:
        """Let the facts that name these messages stand."""
        self.amend(
            "state", lambda state: replace(state, remembered=tuple(sorted({*state.remembered, *record_ids})))
        )

    def hide_all(self) -> None:
        """Start afresh, in a way that `undo` can reverse."""
        with between_turns(self.log), self._writing() as state:
            if self.last_turn():
                self._write_state(
                    "hide", hiding.hidden_below(self.log, state, state.last_id + 1, cleared=True)
                )

    def hide_before(self, record_id: int) -> None:
        """Trim away the messages before this one. Their facts stay."""
        with between_turns(self.log), self._writing() as state:
            self._write_state("hide", hiding.hidden_below(self.log, state, record_id, cleared=False))

    def hide(self, spans: Collection[Span], trimmed: Collection[int] = ()) -> None:
        """Hide the messages in these spans, with any summary of them. Only the `trimmed` keep their facts."""
        with self._writing() as state:
            state, hidden = hiding.hidden_within(self.log, state, spans, trimmed)
            if hidden:
                self._write_state("hide", state, spans=hidden)

    def hide_last_turn(self) -> list[Record]:
        """Do what `History.undo` does, and return the records that it hid."""
        with between_turns(self.log), self._writing() as state:
            turn = self.last_turn()
            if turn:
                self._hide_from(state, turn[0].id)
            elif state.cleared:
                self._write_state("hide", hiding.uncleared(self.log, state))
            return turn

    def _sibling(self, session_id: str | None) -> Self:
        """Another session of the same class, in the same place."""
        sibling = copy.copy(self)
        BaseHistory.__init__(
            sibling, self.log.backend.log(new_session_id() if session_id is None else session_id)
        )
        return sibling

    def _check_store(self) -> None:
        self._is_checked = True
        finish_erasures(self.log.backend)

    @contextmanager
    def _writing(self) -> Iterator[State]:
        with self._lock:
            self._looked_by = None
            if not self._is_checked:
                self._check_store()
            try:
                with self.log.writing():
                    yield self.state()
            except BaseException:
                self._stamp = None  # we can't tell how much was written
                raise

    def _hide_from(self, state: State, record_id: int, keep_summary: bool = False) -> list[Record]:
        """Hide the messages from this id on, and return them."""
        if gone := hiding.visible_from(self.log, state, record_id):
            self._write_state("hide", hiding.hidden_from(self.log, state, gone, keep_summary), gone[0].id)
        return gone

    def _write_state(
        self,
        kind: StateKind,
        state: State,
        since: int | None = None,
        time: str | None = None,
        spans: tuple[Span, ...] = (),
    ) -> None:
        state = state.changed(last_id=self._state.last_id + 1, unmarked=0)
        self._write(
            [Record(state.last_id, time or now(), kind, state=state, since=since, spans=spans)], state
        )
        if kind == "hide":
            self._forget_tail()

    def _write(self, records: list[Record], state: State) -> None:
        self._stamp, self._state = self.log.append(records), state
        if len(self._tail) + len(records) > MOST_CACHED:
            self._forget_tail()
        else:
            self._tail += [record for record in records if not record.state]

    def _before_tail(self) -> Iterator[Record]:
        if not self._tail_is_whole:
            before = self._tail[0].id if self._tail else self._state.last_id + 1
            yield from visible_backwards(self.log, self._state, before, is_visible=True)

    def _forget_tail(self) -> None:
        self._tail, self._tail_is_whole = [], False


def numbered(state: State, messages: Iterable[Record]) -> tuple[list[Record], State]:
    """Gives the messages the next ids. Returns them with checkpoints between, and the state after."""
    records: list[Record] = []
    unmarked: list[Record] = []
    for record in messages:
        record.id = state.last_id + len(unmarked) + 1
        unmarked.append(record)
        if state.unmarked + len(unmarked) >= CHECKPOINT_EVERY:
            state = advance(state, unmarked).changed(last_id=record.id + 1, unmarked=0)
            records += [*unmarked, Record(state.last_id, record.time, "checkpoint", state=state)]
            unmarked = []
    return records + unmarked, advance(state, unmarked)


def is_answered(turn: Sequence[Record]) -> bool:
    """Whether the turn ends on a whole answer."""
    fields = turn[-1].form["data"]
    is_cut = (fields.get("response_metadata") or {}).get("finish_reason") == "interrupted"
    return turn[-1].role == "ai" and not fields.get("tool_calls") and not is_cut


def _spare_decoding(record: Record, message: BaseMessage) -> None:
    """Give the record a copy of the message just stored, if decoding it would give the same."""
    if type(message) in (HumanMessage, AIMessage) and is_simple(vars(message)):
        record.inline = twin = message.__copy__()
        fields = vars(twin)
        for name, value in fields.items():
            if type(value) in (list, dict):
                fields[name] = value.copy()
