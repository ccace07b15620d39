"""One session, and every operation on it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from langchain_core.messages import BaseMessage

from longtalk.util._base import sync
from longtalk.util._base.json import to_json
from longtalk.util.errors import UsageError
from longtalk.util.history.base import BaseChatMessageHistory as BaseChatMessageHistory
from longtalk.util.history.base import BaseHistory, numbered
from longtalk.util.history.messages import MessageLike, read_messages
from longtalk.util.log import erasing, hiding
from longtalk.util.log.copying import copy_log
from longtalk.util.log.draft import DraftLog
from longtalk.util.log.listing import Page, check_limit
from longtalk.util.log.protocol import Log
from longtalk.util.log.reading import message_at
from longtalk.util.log.records import Record, now
from longtalk.util.log.state import State
from longtalk.util.log.turn_lock import between_turns

MAX_TITLE = 4096
MAX_METADATA_BYTES = 1024 * 1024


@dataclass(frozen=True)
class StoredMessage:
    """A message, as `History.page` gives it.

    Attributes:
        id: Names it to `annotate`, `rewind` and `erase`. It never changes, and a fork or a backup keeps it.
        time: When it was said, in ISO 8601.
        message: The LangChain message.
        metadata: What `annotate` has noted.
    """

    id: int
    time: str
    message: BaseMessage
    metadata: dict[str, Any]


class History(BaseHistory):
    """Everything said in one session, kept as a log. `open_history` and `Store.history` return one.

        history = longtalk.open_history("file", "dinner")
        history.add_messages([("human", "Hello"), ("ai", "Hi")])
        history.undo()

    It is a LangChain chat history, and threads may share it. A change that would upset a turn under way
    elsewhere waits for that turn. The members that the manual lists are public; the rest serve the library.
    """

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        """Every message that isn't hidden, oldest first, as a new list. This reads the whole log."""
        return [record.message for record in self.backwards()][::-1]

    def add_messages(self, messages: Sequence[MessageLike]) -> None:
        """Append messages. Once this returns, they survive a crash.

        Args:
            messages: Message objects, (role, text) pairs, or dicts. A dict has `type` or `role`,
                `content`, and optionally `name` and an ISO `time`.
        """
        self.append(*read_messages(messages))

    def clear(self) -> None:
        """Erase everything in the session for good, its pins and system prompt too."""
        erasing.clear_log(self.log)

    def undo(self) -> list[BaseMessage]:
        """Hide the last turn and return its messages. Straight after a /clear, reverse that instead."""
        return [record.message for record in self.hide_last_turn()]

    def fork(self, session_id: str | None = None) -> Self:
        """Return an independent copy in the same place, with its hidden messages and summary.

        Args:
            session_id: The copy's id, which must be free. By default a new one.
        """
        fork = self._sibling(session_id)
        with between_turns(self.log):
            copy_log(self.log, fork.log)
        return fork

    def page(self, limit: int = 50, before: int | None = None) -> Page[StoredMessage, int]:
        """Return the latest messages, oldest first. A page costs the same however long the session is.

            page = history.page(limit=50)
            earlier = history.page(limit=50, before=page.next)

        Args:
            limit: The most that the page may hold.
            before: The `next` of another page, or any message's id, to go further back.
        """
        records = list(
            islice(self.backwards(None if before is None else _id(before)), check_limit(limit) + 1)
        )
        items = [
            StoredMessage(each.id, each.time, each.message, each.metadata or {}) for each in records[:limit]
        ]
        return Page(items[::-1], items[-1].id if len(records) > limit else None)

    def rename(self, title: str) -> None:
        """Set the title that `Store.sessions` shows.

        Args:
            title: Up to 4,096 characters. With an empty one, the first question is shown again.
        """
        if not isinstance(title, str) or len(title) > MAX_TITLE:
            raise UsageError(f"A title is a text of up to {MAX_TITLE:,} characters.")
        self.set_state(title=title.strip() or None)

    def annotate(self, id: int, **metadata: Any) -> None:
        """Note something about a message. It shows in `page`, and is never sent to a model.

            history.annotate(7, thumbs="up")

        Args:
            id: The message's, from `page`.
            metadata: JSON values, up to 1 MB in all. They join the earlier ones, and None removes one.
        """

        def annotated(record: Record) -> Record:
            merged = (record.metadata or {}) | metadata
            body = to_json({name: each for name, each in merged.items() if each is not None})
            if len(body) > MAX_METADATA_BYTES:
                raise UsageError(
                    "A message's metadata may take up to 1 MB. Keep more in a table of your own."
                )
            return replace(record, metadata=json.loads(body))

        self.change_messages([self._message(id).id], annotated)

    def rewind(self, id: int) -> list[BaseMessage]:
        """Hide a message and all after it, and return them. To edit a question, rewind to it and ask again.

        Args:
            id: The message's, from `page`.
        """
        record = self._message(id)
        with between_turns(self.log), self._writing() as state:
            if not self.is_visible(record.id):
                raise UsageError(f"Message {id} of the session {self.session_id!r} is hidden already.")
            return [each.message for each in self._hide_from(state, record.id)]

    def erase(self, id: int) -> None:
        """Erase a message for good, with any summary or fact that was made from it.

        A tool call and its results go together. Forks keep their copy. In other sessions, only the results
        of the memory's tools that quote this session are erased.

        Args:
            id: The message's, from `page` or a search. It may be hidden. Erasing it twice is no error.
        """
        self.state()
        if not any(each.erased for each in self.log.pick([_id(id)])):
            erasing.erase_messages(self.log, self._message(id).id)

    def delete(self) -> None:
        """Erase the session for good, with its facts, and the tool results that quote it elsewhere."""
        erasing.delete_log(self.log)

    async def apage(self, limit: int = 50, before: int | None = None) -> Page[StoredMessage, int]:
        """`page`, for asyncio."""
        return await sync.call(self.page, limit, before)

    async def arename(self, title: str) -> None:
        """`rename`, for asyncio."""
        await sync.call(self.rename, title)

    async def aannotate(self, id: int, **metadata: Any) -> None:
        """`annotate`, for asyncio."""
        await sync.call(lambda: self.annotate(id, **metadata))

    async def arewind(self, id: int) -> list[BaseMessage]:
        """`rewind`, for asyncio."""
        return await sync.call(self.rewind, id, waits_for_model=True)

    async def aerase(self, id: int) -> None:
        """`erase`, for asyncio."""
        await sync.call(self.erase, id, waits_for_model=True)

    async def adelete(self) -> None:
        """`delete`, for asyncio."""
        await sync.call(self.delete, waits_for_model=True)

    async def aundo(self) -> list[BaseMessage]:
        """`undo`, for asyncio."""
        return await sync.call(self.undo, waits_for_model=True)

    async def afork(self, session_id: str | None = None) -> Self:
        """`fork`, for asyncio."""
        return await sync.call(self.fork, session_id, waits_for_model=True)

    def replacing_from(self, record_id: int) -> "Draft":
        """For the library: this session as it would be without the messages from this id on."""
        return Draft(self, record_id)

    def _message(self, message_id: int) -> Record:
        if record := message_at(self.log, _id(message_id)):
            return record
        raise UsageError(
            f"The session {self.session_id!r} has no message {message_id}. Take an id from page()."
        )


class Draft(History):
    """A session in which the last messages are being replaced. Nothing is stored until `commit` or `discard`.

    So a failure, or a kill, leaves the old messages as they were. The caller holds the turn throughout.
    """

    def __init__(self, original: History, record_id: int) -> None:
        self.saved = False
        self._sent: list[Record] = []
        self._original = original
        self._before = original.state()
        self._draft = DraftLog(original.log, self._before.last_id)
        super().__init__(self._draft)
        self._is_checked = True
        with self._writing() as state:
            # Correcting the summary may be the reason to ask again, so it is kept if it can be.
            gone = self._hide_from(state, record_id, keep_summary=True)
        self._replaced = [(record.id, record.id + 1) for record in gone]

    @property
    def stored_log(self) -> Log:
        return self._original.log

    def commit(self) -> None:
        """Hide the old messages and store the new ones, in one step. It may be called again."""
        with self._original._writing() as state:
            # A connection that broke as it committed may have done so after all.
            if not (self._sent and list(self.stored_log.pick([self._sent[-1].id])) == self._sent[-1:]):
                is_alone = state.last_id == self._before.last_id
                self._sent = self._draft.held if is_alone else self._after_others(state)
                self._save(self._sent)
        self.saved = True

    def discard(self) -> None:
        """Keep the old messages, and store the new ones as hidden."""
        if messages := self._new_messages():
            with self._original._writing() as state:
                records, after = numbered(state, messages)
                left = hiding.with_hidden_end(
                    state.changed(usage=after.usage, last_id=after.last_id), records[0].id
                )
                self._save(
                    [*records, Record(after.last_id + 1, now(), "hide", state=left, since=records[0].id)]
                )

    def _after_others(self, state: State) -> list[Record]:
        """The records to store if someone has added others meanwhile. Those stay, and ours follow them."""
        state, spans = hiding.hidden_within(self.stored_log, state, self._replaced)
        ours = {
            name: each for name, each in self.state().settings.items() if each != getattr(self._before, name)
        }
        state = state.changed(**ours, last_id=state.last_id + 1, unmarked=0)
        marker = Record(state.last_id, now(), "hide", state=state, spans=spans)
        return [marker, *numbered(state, self._new_messages())[0]]

    def _new_messages(self) -> list[Record]:
        return [
            replace(each) for each in hiding.visible_from(self.log, self.state(), self._before.last_id + 1)
        ]

    def _save(self, records: list[Record]) -> None:
        for ref, body in self._draft.held_content.items():
            self.stored_log.put_content(ref, body)
        if records:
            self.stored_log.rewrite({}, records)


def _id(given: int | str) -> int:
    """An id that has been through a URL comes back as text."""
    if isinstance(given, str) and given.isascii() and given.isdigit() and len(given) < 11:
        given = int(given)
    if type(given) is not int or not 0 < given < 2**31:
        raise UsageError(
            f"{given!r:.60} is no message's id. Give the `id` of an item of page(), a whole number."
        )
    return given
