"""Which history a call means, by its config. Users are never pooled by mistake."""

from collections.abc import Callable

from longtalk.util.errors import UsageError
from longtalk.util.history.history import History
from longtalk.util.history.mirror import AnyHistory, as_history, history_for
from longtalk.util.store import Store
from longtalk.util.window.options import Scope

HistorySource = AnyHistory | Store | Callable[[str], AnyHistory]


class Sessions:
    """One history, a Store, or a function from a session id to a history.

    Args:
        id_key: The name under which a config gives the session's id.
    """

    def __init__(self, source: HistorySource, scope: Scope, id_key: str) -> None:
        self._source, self._scope, self._id_key = source, scope, id_key
        self.is_store = isinstance(source, Store)
        self.fixed = None if isinstance(source, Store) or callable(source) else checked_history(source, scope)

    def open(self, session_id: object, user_id: object = None) -> History:
        """`user_id` is read only for a Store, since other programs use that key for their own ends."""
        if self.fixed:
            return self.fixed
        if session_id is None:
            raise UsageError(f'Name the session: config={{"configurable": {{"{self._id_key}": ...}}}}.')
        if isinstance(self._source, Store):
            return self._store_of(self._source, user_id).history(str(session_id))
        assert callable(self._source)
        history = checked_history(history_for(self._source, str(session_id)), self._scope)
        if self._scope == "user" and history.user_id is None:
            raise UsageError(
                'With scope="user", histories that name no user would share one memory. '
                "Give a Store in place of the function, or open each history with a user_id."
            )
        return history

    def _store_of(self, store: Store, user_id: object) -> Store:
        if user_id is None:
            if store.is_root and self._scope == "user":
                raise UsageError(
                    'With scope="user", name the user: config={"configurable": {"user_id": ...}}, '
                    'or give store.user("ann").'
                )
            return store
        user_id = as_id(user_id)
        if not store.is_root and user_id != store.user_id:
            raise UsageError(
                "The config names another user than the store belongs to. "
                "Give the root store, or leave user_id out."
            )
        return store.user(user_id)


def checked_history(given: AnyHistory, scope: Scope) -> History:
    history = as_history(given)
    if scope == "user" and history.backend is None:
        raise UsageError(
            'scope="user" needs a history that belongs to a store. '
            'Open it with open_store(...).user("ann").history(...).'
        )
    return history


def as_id(given: object) -> str:
    """A config may hold a number or a UUID. A text stays as it is, since `str` would spoil a UserKey."""
    return given if isinstance(given, str) else str(given)
