"""Reading meaning out of a log: its head, and which of its messages are visible."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from longtalk.util.log.protocol import Log
from longtalk.util.log.records import Marker, MessageRecord, Record
from longtalk.util.log.state import Head, Usage, View

OPENING_CHARS = 60
# A report far below our estimate means that the server dropped part of the prompt, not that we erred.
LEAST_SCALE, MOST_SCALE = 0.45, 4.0
# Added to both counts, so that the fixed cost of a chat template doesn't distort a tiny request.
SCALE_PRIOR = 40


class Tip(NamedTuple):
    """The end of a log."""

    head: Head
    last_id: int
    unmarked: int  # messages since the last marker


def read_tip(log: Log, before: int | None = None) -> Tip:
    """The log as it stands, or as it stood when the record `before` was about to be written."""
    head, last_id, messages = Head(), 0, []
    for record in log.backwards(before):
        last_id = last_id or record.id
        if isinstance(record, Marker):
            head = record.head
            break
        messages.append(record)
    return Tip(advance(head, reversed(messages)), last_id, len(messages))


def visible_backwards(log: Log, view: View, before: int | None = None) -> Iterator[MessageRecord]:
    """The visible messages, newest first. `before` must be the id of one of them."""
    undone_from = float("inf")
    for record in log.backwards(before):
        if record.id < view.floor:
            break
        if isinstance(record, Marker):
            undone_from = min(undone_from, record.since or undone_from)
        elif record.id < undone_from:
            yield record
    if view.lead and view.lead < min(view.floor, before or view.floor):
        yield from filter(None, [message_at(log, view.lead)])


def message_at(log: Log, record_id: int) -> MessageRecord | None:
    """The message with this id, visible or not."""
    return messages_at(log, [record_id]).get(record_id)


def messages_at(log: Log, ids: Collection[int]) -> dict[int, MessageRecord]:
    return {record.id: record for record in log.pick(ids) if isinstance(record, MessageRecord)}


def advance(head: Head, records: Iterable[Record]) -> Head:
    """The head after these records."""
    for record in records:
        if isinstance(record, Marker):
            head = record.head
        else:
            usage = _spend(head.usage, record)
            head = Head(head.state, _show(head.view, record), head.cut, head.summary, usage)
    return head


def recount(view: View, visible: Iterable[MessageRecord]) -> View:
    """`view` with the totals of these messages, given oldest first."""
    counted = advance(Head(), visible).view
    return replace(view, counts=counted.counts, opening=counted.opening)


def opening_of(record: MessageRecord) -> str:
    return (
        " ".join(record.text[: OPENING_CHARS * 4].split())[:OPENING_CHARS] if record.role == "human" else ""
    )


def _show(view: View, record: MessageRecord) -> View:
    role = record.role
    lead = record.id if role == "system" and not view.counts else view.lead
    counts = {**view.counts, role: view.counts.get(role, 0) + 1}
    return View(view.floor, view.cleared, lead, counts, view.opening or opening_of(record), view.withheld)


def _spend(usage: Usage, record: MessageRecord) -> Usage:
    reported = record.message["data"].get("usage_metadata")
    if not reported:
        return usage
    input_tokens, scale = _number(reported, "input_tokens"), usage.scale
    if record.estimate and input_tokens >= record.estimate * LEAST_SCALE:
        scale = round(min((input_tokens + SCALE_PRIOR) / (record.estimate + SCALE_PRIOR), MOST_SCALE), 3)
    return replace(
        usage,
        input=usage.input + input_tokens,
        output=usage.output + _number(reported, "output_tokens"),
        cached=usage.cached + _number(reported, "input_token_details", "cache_read"),
        scale=scale,
    )


def _number(value: Any, *path: str) -> int:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int) else 0
