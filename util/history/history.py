"""A session: every operation on a conversation, written once over any store's log."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

from langchain_core.messages import BaseMessage, message_chunk_to_message, message_to_dict

from longtalk.util.history.entry import Entry
from longtalk.util.log.content import make_record
from longtalk.util.log.protocol import Log
from longtalk.util.log.reading import Tip, advance, read_tip, recount, visible_backwards
from longtalk.util.log.records import Marker, MarkerKind, MessageRecord, Record, now
from longtalk.util.log.state import Cut, Head, Summary

# However a log is filled, its head is at most this many records from its end.
CHECKPOINT_EVERY = 128
MOST_CACHED = 4096


class Session:
    """Caches the head and the tail for as long as nobody else writes. Safe to share between threads."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._lock = threading.RLock()
        self._stamp: str | None = None
        self._tip = Tip(Head(), 0, 0)
        self._tail: list[Entry] = []
        self._tail_is_whole = False

    def catch_up(self) -> None:
        """Take in changes that the log can't know of. Only a mirror of a stock history has any."""

    def head(self) -> Head:
        with self._lock:
            stamp = self.log.stamp()
            if stamp != self._stamp:
                self._tip = read_tip(self.log)
                self._stamp = stamp
                self._forget_tail()
            return self._tip.head

    def entries(self) -> list[Entry]:
        """Every visible message, oldest first. This reads the whole log."""
        return list(self.backwards())[::-1]

    def backwards(self, before: int | None = None) -> Iterator[Entry]:
        """The visible messages, newest first. `before` must be the id of one of them."""
        return (Entry(self.log, record) for record in visible_backwards(self.log, self.head().view, before))

    def tail(self, wanted: Callable[[Entry], bool]) -> list[Entry]:
        """The newest messages, oldest first, back to the first that is not `wanted`."""
        with self._lock:
            self.head()
            seen: list[Entry] = []
            whole = True
            for entry in chain(reversed(self._tail), self._before_tail()):
                seen.append(entry)
                if not wanted(entry):
                    whole = False
                    break
            # The entry that ended the search is cached too, or the next search would read it again.
            self._tail, self._tail_is_whole = seen[::-1], whole
            return self._tail[0 if whole else 1 :]

    def last_turn(self, before: int | None = None) -> list[Entry]:
        """The last question and all after it; or the turn that ends at the visible message `before`."""
        turn: list[Entry] = []
        lead = self.head().view.lead
        for entry in takewhile(lambda entry: entry.id != lead, self.backwards(before)):
            turn.append(entry)
            if entry.role == "human":
                break
        return turn[::-1]

    def add(
        self,
        messages: Sequence[BaseMessage],
        times: Sequence[str | None] = (),
        estimate: int | None = None,
    ) -> None:
        """Append messages. `estimate` is our count of the request that they answer."""
        forms = [message_to_dict(message_chunk_to_message(message)) for message in messages]
        if not forms:
            return
        with self._writing() as head:
            records: list[Record] = []
            _, last_id, unmarked = self._tip
            for index, form in enumerate(forms):
                time = (times[index] if times else None) or now()
                records.append(make_record(self.log, last_id + len(records) + 1, time, form, estimate))
                head, unmarked = advance(head, records[-1:]), unmarked + 1
                if unmarked >= CHECKPOINT_EVERY:
                    records.append(Marker(records[-1].id + 1, time, "checkpoint", head))
                    unmarked = 0
            self._append(records, Tip(head, records[-1].id, unmarked))
            if self._tail:
                self._tail[-1].decodes_to(messages[-1])

    def amend(self, kind: MarkerKind, change: Callable[[Head], Head], time: str | None = None) -> None:
        """Record a change of the head, unless it changes nothing."""
        with self._writing() as head:
            if (changed := change(head)) != head:
                self._mark(kind, changed, time=time)

    def set_state(self, **fields: Any) -> None:
        if replace(state := self.head().state, **fields) != state:
            self.amend("state", lambda head: replace(head, state=replace(head.state, **fields)))

    def change_pins(self, change: Callable[[tuple[str, ...]], tuple[str, ...]]) -> None:
        self.amend(
            "state", lambda head: replace(head, state=replace(head.state, pins=change(head.state.pins)))
        )

    def withhold_last_turn(self) -> None:
        """Keep the last turn in the history, but out of every later request."""
        with self._writing() as head:
            if turn := self.last_turn():
                withheld = (*head.view.withheld, (turn[0].id, turn[-1].id + 1))
                self._mark("state", replace(head, view=replace(head.view, withheld=withheld)))

    def hide_all(self) -> None:
        """Start afresh, in a way that `undo` can reverse."""
        with self._writing() as head:
            if self.last_turn():
                self._raise_floor(head, self._tip.last_id + 1, cleared=True)

    def hide_before(self, record_id: int) -> None:
        with self._writing() as head:
            self._raise_floor(head, record_id, cleared=False)

    def undo(self, keep_summary: bool = False) -> list[Entry]:
        """Hide the last turn and return it. With no turn since a /clear, reverse that instead."""
        with self._writing() as head:
            turn = self.last_turn()
            if turn:
                before = self._without_turn(head, turn[0].id)
                if keep_summary and head.summary != before.summary and head.summary.end <= turn[0].id:
                    before = replace(before, summary=head.summary, cut=head.cut)
                self._mark("hide", before, since=turn[0].id)
            elif head.view.cleared:
                before = read_tip(self.log, head.view.floor).head
                self._mark("hide", replace(before, state=head.state, usage=head.usage))
            return turn

    def restore_unless_answered(self, turn: list[Entry]) -> None:
        """Bring back an undone turn, in place of a second try at its question that came to nothing."""
        again = self.last_turn()
        is_second_try = bool(again) and again[0].id > turn[-1].id
        if is_second_try and (_is_answered(again) or not _is_answered(turn)):
            return
        if is_second_try:
            self.undo(keep_summary=True)
        usage = self.head().usage
        self.add([entry.message for entry in turn], [entry.record.time for entry in turn])
        self.amend("checkpoint", lambda head: replace(head, usage=usage))  # it was counted the first time

    def _without_turn(self, head: Head, first_id: int) -> Head:
        before = read_tip(self.log, first_id).head
        if before.view.floor == head.view.floor:
            return replace(before, state=head.state, usage=head.usage)
        # Messages were trimmed away since, and the earlier summary would bring them back.
        rest = [entry.record for entry in self.backwards(first_id)]
        return replace(head, view=recount(head.view, reversed(rest)), cut=Cut(), summary=Summary())

    def _raise_floor(self, head: Head, floor: int, cleared: bool) -> None:
        view = replace(head.view, floor=floor, cleared=cleared)
        rest = list(visible_backwards(self.log, view))
        # A summary may tell of the hidden messages, so it goes with them.
        self._mark("hide", replace(head, view=recount(view, reversed(rest)), cut=Cut(), summary=Summary()))

    @contextmanager
    def _writing(self) -> Iterator[Head]:
        with self._lock:
            try:
                with self.log.writing():
                    yield self.head()
            except BaseException:
                self._stamp = None  # we can't tell how much was written
                raise

    def _mark(self, kind: MarkerKind, head: Head, since: int | None = None, time: str | None = None) -> None:
        marker = Marker(self._tip.last_id + 1, time or now(), kind, head, since)
        self._append([marker], Tip(head, marker.id, 0))
        if kind == "hide":
            self._forget_tail()

    def _append(self, records: list[Record], tip: Tip) -> None:
        self._stamp, self._tip = self.log.append(records), tip
        if len(self._tail) + len(records) > MOST_CACHED:
            self._forget_tail()
        else:
            self._tail += [Entry(self.log, each) for each in records if isinstance(each, MessageRecord)]

    def _before_tail(self) -> Iterator[Entry]:
        if not self._tail_is_whole:
            before = self._tail[0].id if self._tail else self._tip.last_id + 1
            for record in visible_backwards(self.log, self._tip.head.view, before):
                yield Entry(self.log, record)

    def _forget_tail(self) -> None:
        self._tail, self._tail_is_whole = [], False


def _is_answered(turn: list[Entry]) -> bool:
    return turn[-1].role == "ai" and not turn[-1].record.message["data"].get("tool_calls")
