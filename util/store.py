"""A place that holds conversations, seen as one user. It lists, searches and erases them."""

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from longtalk.util._base import sync
from longtalk.util.backends import AnyLocation, open_backend
from longtalk.util.backends.memory import MemoryBackend
from longtalk.util.errors import UsageError
from longtalk.util.facts.facts import Facts
from longtalk.util.facts.standing import Fact
from longtalk.util.log import erasing
from longtalk.util.log.listing import Page, check_limit
from longtalk.util.log.names import new_session_id, user_key
from longtalk.util.log.protocol import Backend, SessionInfo
from longtalk.util.log.rewriting import Place
from longtalk.util.recall.excerpt import Excerpt

if TYPE_CHECKING:
    from longtalk.util.history import History

__all__ = ["Excerpt", "Fact", "Facts", "Page", "SessionInfo", "Store", "open_store"]

_CURSOR = re.compile("[0-9a-f]{13,64}")


def open_store(
    storage: str = "memory", location: AnyLocation = None, *, user_id: str | None = None, vacuum: bool = True
) -> "Store":
    """Open a place for conversations. Nothing is created until the first message is added.

        store = longtalk.open_store("sql", "chats.db")
        store.user("ann").history("trip").add_user_message("Which hotel was it?")

    Args:
        storage: "memory" (a new, private store), "file" or "sql".
        location: A folder for "file"; a SQLite file, a database URL or an SQLAlchemy Engine for "sql". By
            default the `longtalk` command's own.
        user_id: Gives that user's store, as `Store.user` does. By default you get the root store.
        vacuum: Whether each erasure rewrites a SQLite file, which other writers wait for. With False, erased
            text may stay in the file's unused space until you call `Store.vacuum`.
    """
    backend = open_backend(storage, location, vacuum=vacuum)
    if backend.journal.is_local:
        erasing.finish_erasures(backend)
    store = Store(MemoryBackend() if storage == "memory" else backend)
    return store if user_id is None else store.user(user_id)


class Store:
    """One user's sessions. `open_store` returns the root store, and its `user` gives each user's.

        ann = longtalk.open_store("file", "chats").user("ann")
        titles = [session.title for session in ann.sessions(limit=20).items]

    The root store holds the sessions of the unnamed user, and manages the others. Nothing that you call on a
    user's store reaches another user. Threads may share a store. Each call that touches storage has a twin
    for asyncio, whose name begins with `a`.

    Args:
        backend: What keeps the logs. `open_store` chooses it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __repr__(self) -> str:
        return f"Store(user_id={self.user_id!r})"

    @property
    def backend(self) -> Backend:
        """For the library: what keeps the logs, with any interrupted erasure finished."""
        erasing.finish_erasures(self._backend)
        return self._backend

    @property
    def user_id(self) -> str | None:
        """Whose store this is; None for the root store."""
        return self._backend.user_id

    @property
    def is_root(self) -> bool:
        """Whether this is the unnamed user's store, which manages the others."""
        return self.user_id is None

    @property
    def facts(self) -> Facts:
        """What is known of this user, to list, add to and delete from."""
        return Facts(self._backend)

    def user(self, user_id: str) -> "Store":
        """Return a user's store. There is nothing to register first.

        Args:
            user_id: Any text that is not empty. Ids that differ in any way are different users.
        """
        if self.user_id is None or user_key(user_id) != user_key(self.user_id):
            self._check_root("user")
            return Store(self._backend.user(user_id))
        return self

    def history(self, session_id: str | None = None) -> "History":
        """Open one of this user's sessions. Nothing is created until its first message is added.

        Args:
            session_id: Any text of up to 4,096 characters. By default a new id.
        """
        from longtalk.util.history import History  # LangChain is slow to load, and a listing needs none of it

        return History(self._backend.log(new_session_id() if session_id is None else session_id))

    def sessions(self, limit: int | None = 20, after: str | None = None) -> Page[SessionInfo, str]:
        """Return a page of this user's sessions, last used first.

        Args:
            limit: The most that the page may hold. None gives all.
            after: The `next` of the page before.
        """
        if after is not None and not (isinstance(after, str) and _CURSOR.fullmatch(after)):
            raise UsageError(f"after is {after!r:.60}. Give the `next` of the page before, or None.")
        if limit is None:
            return Page(list(self.backend.sessions(None, after)), None)
        found = list(self.backend.sessions(check_limit(limit) + 1, after))
        return Page(found[:limit], found[limit - 1].cursor if len(found) > limit else None)

    def search(self, query: str, limit: int = 20, since: datetime | None = None) -> list[Excerpt]:
        """Return excerpts from this user's sessions, best first.

        Args:
            query: Words in any language. It is text, and has no syntax.
            limit: The most excerpts to return.
            since: Leaves out what was said before this moment.
        """
        from longtalk.util.recall.search import search_backend

        if not isinstance(query, str):
            raise UsageError(f"query is {query!r:.60}. Give the words to look for, as text.")
        if not isinstance(since, datetime | None):
            raise UsageError(f"since is {since!r:.60}. Give a datetime, or None.")
        return search_backend(self.backend, query, check_limit(limit), since)

    def erase_text(self, text: str) -> int:
        """Replace a text by "[erased]" wherever this user has it, and return how many places held it.

            ann.erase_text("sk-live-4242")

        It reaches every session's messages, hidden or not, with their tool calls and metadata; its title,
        pins and system prompt; the facts; and the search index. A summary of any such message is dropped.

        Args:
            text: It matches literally, in upper or lower case, and inside longer words too.
        """
        return erasing.erase_text(self.backend, text)

    def find_text(self, text: str) -> list[Place]:
        """For the command: the places that `erase_text` would change."""
        return erasing.find_text(self.backend, text)

    def delete_user(self, user_id: str) -> None:
        """Erase all of a user's sessions and facts for good. Only for the root store.

        Args:
            user_id: A user who has nothing stored is no error.
        """
        self._check_root("delete_user")
        erasing.delete_user(self.backend.user(user_id))

    def purge(self, older_than: timedelta) -> int:
        """Delete every user's old sessions, with their facts, and return how many. Only for the root store.

            store.purge(older_than=timedelta(days=90))

        A user who then has nothing left is deleted too.

        Args:
            older_than: A session is old if its last write was longer ago than this.
        """
        self._check_root("purge")
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise UsageError(
                f"older_than is {older_than!r:.60}. Give a length of time, such as timedelta(days=90)."
            )
        now = datetime.now(UTC)
        return erasing.purge(self.backend, now - min(older_than, now - datetime.min.replace(tzinfo=UTC)))

    def vacuum(self) -> None:
        """Rewrite a SQLite file without its unused space, which `open_store(vacuum=False)` puts off.

        Other writers wait meanwhile. Other stores have nothing to do. Only for the root store.
        """
        self._check_root("vacuum")
        self.backend.scrub(always=True)

    def users(self) -> list[str]:
        """Return the ids of the named users who have anything stored, sorted. Only for the root store."""
        self._check_root("users")
        return self.backend.users()

    async def asessions(self, limit: int | None = 20, after: str | None = None) -> Page[SessionInfo, str]:
        """`sessions`, for asyncio."""
        return await sync.call(self.sessions, limit, after)

    async def asearch(self, query: str, limit: int = 20, since: datetime | None = None) -> list[Excerpt]:
        """`search`, for asyncio."""
        return await sync.call(self.search, query, limit, since, waits_for_model=True)

    async def aerase_text(self, text: str) -> int:
        """`erase_text`, for asyncio."""
        return await sync.call(self.erase_text, text, waits_for_model=True)

    async def adelete_user(self, user_id: str) -> None:
        """`delete_user`, for asyncio."""
        await sync.call(self.delete_user, user_id, waits_for_model=True)

    async def apurge(self, older_than: timedelta) -> int:
        """`purge`, for asyncio."""
        return await sync.call(self.purge, older_than, waits_for_model=True)

    async def avacuum(self) -> None:
        """`vacuum`, for asyncio."""
        await sync.call(self.vacuum)

    async def ausers(self) -> list[str]:
        """`users`, for asyncio."""
        return await sync.call(self.users)

    def _check_root(self, call: str) -> None:
        if not self.is_root:
            raise UsageError(f"A user's store can't reach other users. Call {call}() on the root store.")
