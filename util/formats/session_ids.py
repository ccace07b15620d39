"""Which session an imported conversation goes into.

Each conversation has a fixed series of ids: its own, then that with one short suffix after another. It
belongs to the session among these that begins with the same words. So a second run, a newer export and a
run after an interruption are all one case: append what the session lacks.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count

from longtalk.util._base.logging import logger
from longtalk.util.formats.conversation import Conversation, short_hash
from longtalk.util.formats.saved_log import SavedLog
from longtalk.util.log.names import MAX_SESSION_ID
from longtalk.util.log.protocol import Backend, Log
from longtalk.util.log.turn_lock import TurnLock

SUFFIX_CHARS = 4
# Deleted sessions leave gaps in a series. After this many free ids in a row, it is taken to have ended.
LONGEST_GAP = 16


class SessionChooser:
    def __init__(self, backend: Backend) -> None:
        self.placed: dict[str, str] = {}  # the id that each session of a backup has here
        self.fresh: set[str] = set()  # the sessions that were not here before
        self._backend = backend
        self._taken = {log.session_id for log in backend.logs()}

    def place(self, found: Conversation | SavedLog) -> tuple[Log, bool]:
        """The log that now holds all of `found`, and whether anything had to be written."""
        log, changed = self._place(found)
        if isinstance(found, SavedLog):
            self.placed[found.session_id] = log.session_id
        return log, changed

    def _place(self, found: Conversation | SavedLog) -> tuple[Log, bool]:
        if isinstance(found, Conversation) and found.former and found.former[0] in self._taken:
            log = self._backend.log(found.former[0])
            if replace(found, origin=found.former[1]).count_in(log) == len(found):
                return log, False
        begun: dict[str, int] = {}
        for session_id in self._taken_ids(found):
            log = self._backend.log(session_id)
            held = found.count_in(log)
            if held == len(found):
                return log, isinstance(found, SavedLog) and found.restore_content(log)
            if held is not None:
                begun[session_id] = held

        free = (session_id for session_id in _series(found) if session_id not in self._taken)
        candidates = chain(sorted(begun, key=lambda session_id: -begun[session_id]), free)
        while True:
            log = self._backend.log(next(candidates))
            self._taken.add(log.session_id)
            with TurnLock(log):
                held = found.count_in(log)  # another import or a chat may have come between
                if held is None:
                    continue
                if held < len(found):
                    found.write(log, held)
            if not held:
                self.fresh.add(log.session_id)
            if not held and log.session_id != found.session_id:
                logger.warning(
                    "The session %r holds other messages, so this conversation was imported as %r.",
                    found.session_id,
                    log.session_id,
                )
            return log, held < len(found)

    def _taken_ids(self, found: Conversation | SavedLog) -> Iterator[str]:
        gap = 0
        for session_id in _series(found):
            gap = 0 if session_id in self._taken else gap + 1
            if not gap:
                yield session_id
            elif gap == LONGEST_GAP:
                return


def _series(found: Conversation | SavedLog) -> Iterator[str]:
    yield found.session_id[:MAX_SESSION_ID]
    stem = found.session_id[: MAX_SESSION_ID - SUFFIX_CHARS - 1]
    for number in count():
        yield f"{stem}-{short_hash([found.origin, number], SUFFIX_CHARS)}"
