"""Reading and writing the index's rows, and doing without its database when that fails."""

import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeVar

from longtalk.util._base.logging import logger
from longtalk.util.backends.index_file import IndexInMemory
from longtalk.util.log.index import Execute, IndexDatabase, IndexUnavailableError, delete_sessions
from longtalk.util.log.state import Span

VERSION = 3  # raise it whenever the blocks, the terms, the traits or the passages change
WORDS = 0  # the `model` of the blocks that hold terms and not vectors
MOST_NAMED = 500  # sessions in one query; past that, it reads all of the user's

Result = TypeVar("Result")


class Progress(NamedTuple):
    """How far a log has been indexed, and what its state records said up to there. It holds no text."""

    version: int = VERSION
    stamp: str = ""  # the log's, if the index held all of it at the time
    passages: int = 0
    last_id: int = 0
    last_time: str = ""
    last_checksum: int = 0
    last_minute: int = 0  # the latest of any message, in UTC
    state_id: int = 0  # the last state record
    label_id: int = 0  # the record that gives the title, or the first question
    title_id: int = 0  # the state record that the present title was indexed from
    title_checksum: int = 0
    erasures: int = 0
    unshared: bool = False
    floor: int = 0
    undone: tuple[Span, ...] = ()
    withheld: tuple[Span, ...] = ()  # visible, but never to be sent to a model


class Indexed(NamedTuple):
    """A session's row. Its id is new whenever it is indexed afresh, so that stale blocks fit no session."""

    id: int
    progress: Progress


class Block(NamedTuple):
    start: int
    stop: int
    data: bytes


def with_index(index: IndexDatabase, work: Callable[[IndexDatabase], Result]) -> Result:
    """Run `work` on an index. If that fails it runs again: on the mended index, and then on one in memory."""
    with suppress(IndexUnavailableError):
        return work(index)
    try:
        return work(index)
    except IndexUnavailableError:
        return work(_in_memory_instead(index.address, index.place))


@lru_cache(maxsize=8)
def _in_memory_instead(address: str, place: str) -> IndexDatabase:
    logger.warning(
        "Can't write the search index in %s, so it is kept in memory. Check the permissions and space there.",
        place,
    )
    return IndexInMemory()


def read_sessions(execute: Execute, owner: str, keys: Collection[str] | None) -> dict[str, Indexed]:
    """The rows of these sessions, and perhaps of others; given None, of all."""
    query = "SELECT session, id, progress FROM longtalk_index_sessions WHERE owner = ?"
    named = keys if keys is not None and len(keys) <= MOST_NAMED else ()
    rows = execute(f"{query} AND session IN ({_marks(named)})" if named else query, owner, *named)
    return {key: Indexed(row_id, _decoded(progress)) for key, row_id, progress in rows}


def start_session(index: IndexDatabase, key: str, instead_of: Indexed | None) -> Indexed:
    """An empty row for a session, unless someone else has started one meanwhile."""
    with index.transaction(write=True) as execute:
        found = read_sessions(execute, index.owner, [key]).get(key)
        if found and found != instead_of:
            return found
        delete_sessions(execute, index.owner, [key] if found else [])
        started = Indexed(secrets.randbits(63), Progress())
        values = started.id, index.owner, key, json.dumps(started.progress)
        execute("INSERT INTO longtalk_index_sessions VALUES (?, ?, ?, ?)", *values)
        return started


def save_progress(execute: Execute, session: int, progress: Progress) -> None:
    execute("UPDATE longtalk_index_sessions SET progress = ? WHERE id = ?", json.dumps(progress), session)


def read_blocks(execute: Execute, owner: str, model: int, since: Mapping[int, int]) -> dict[int, list[Block]]:
    """For each session's id in `since`, the blocks that reach that passage or a later one, in order."""
    select = "SELECT session, start, stop, data FROM longtalk_index_blocks WHERE model = ? AND session"
    whole = [session for session, first in since.items() if not first]
    if len(whole) > MOST_NAMED:
        rows = execute(f"{select} IN (SELECT id FROM longtalk_index_sessions WHERE owner = ?)", model, owner)
    else:
        rows = execute(f"{select} IN ({_marks(whole)})", model, *whole) if whole else []
        for session, first in since.items():
            rows += execute(f"{select} = ? AND stop > ?", model, session, first) if first else ()
    blocks = defaultdict(list)
    for session, start, stop, data in rows:
        if stop > since.get(session, stop):
            blocks[session].append(Block(start, stop, data))
    return {session: sorted(found) for session, found in blocks.items()}


def add_block(execute: Execute, session: int, model: int, block: Block) -> None:
    """Does nothing if the session has been erased from the index meanwhile."""
    execute(
        "INSERT INTO longtalk_index_blocks SELECT id, ?, ?, ?, ? FROM longtalk_index_sessions WHERE id = ?"
        " ON CONFLICT DO NOTHING",
        *(model, *block, session),
    )


def delete_block(execute: Execute, session: int, model: int, block: Block) -> None:
    query = "DELETE FROM longtalk_index_blocks WHERE session = ? AND model = ? AND stop = ?"
    execute(query, session, model, block.stop)


def _decoded(text: str) -> Progress:
    """A row that is damaged counts as one of another version."""
    try:
        *plain, undone, withheld = json.loads(text)
        return Progress._make((*plain, tuple(map(tuple, undone)), tuple(map(tuple, withheld))))
    except (ValueError, TypeError):
        return Progress(version=0)


def _marks(values: Collection[object]) -> str:
    return ",".join("?" * len(values))
