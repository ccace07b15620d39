"""Reading meaning out of a log: its state, and which of its messages are visible."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from longtalk.util.log.protocol import Backend, Log
from longtalk.util.log.records import Record
from longtalk.util.log.state import State, Usage

OPENING_CHARS = 60
# A report far below our estimate means that the server dropped part of the prompt, not that we erred.
LEAST_SCALE, MOST_SCALE = 0.45, 4.0
# Added to both counts, so that the fixed cost of a chat template doesn't distort a tiny request.
SCALE_PRIOR = 40


def read_state(log: Log, before: int | None = None) -> State:
    """The state as it stands, or as it stood when the record `before` was about to be written."""
    messages: list[Record] = []
    for record in log.backwards(before):
        if record.state:
            return advance(record.state.changed(last_id=record.id), reversed(messages))
        messages.append(record)
    return advance(State(), reversed(messages))


def advance(state: State, messages: Iterable[Record]) -> State:
    """The state after these messages."""
    counts, lead, opening, usage = dict(state.counts), state.lead, state.opening, state.usage
    last_id, unmarked = state.last_id, state.unmarked
    for record in messages:
        role = record.role
        if role == "system" and not counts:
            lead = record.id
        counts[role] = counts.get(role, 0) + 1
        opening, usage = opening or opening_of(record), _spend(usage, record)
        last_id, unmarked = record.id, unmarked + 1
    return state.changed(
        counts=counts, lead=lead, opening=opening, usage=usage, last_id=last_id, unmarked=unmarked
    )


def visible_backwards(log: Log, state: State, before: int | None = None) -> Iterator[Record]:
    """The visible messages, newest first. `before` must be the id of one of them."""
    undone_from = float("inf")
    for record in log.backwards(before):
        if record.id < state.floor:
            break
        if record.state:
            undone_from = min(undone_from, record.since or undone_from)
        elif record.id < undone_from:
            yield record
    if state.lead and state.lead < min(state.floor, before or state.floor):
        yield from messages_at(log, [state.lead]).values()


def all_messages(log: Log) -> Iterator[Record]:
    """Every message, hidden ones too, oldest first."""
    return (record for record in log.forwards() if not record.state)


def message_at(log: Log, record_id: int) -> Record | None:
    """The message with this id, visible or not."""
    return messages_at(log, [record_id]).get(record_id)


def messages_at(log: Log, ids: Collection[int]) -> dict[int, Record]:
    return {record.id: record for record in log.pick(ids) if not record.state}


def pick_from_each(backend: Backend, wanted: Mapping[str, Collection[int]]) -> Iterator[tuple[Log, Record]]:
    """`Backend.pick`, for a backend that gains nothing by asking for all at once."""
    for key, ids in wanted.items():
        if log := backend.log_at(key):
            yield from ((log, record) for record in log.pick(ids))


def opening_of(record: Record) -> str:
    """How a question begins; empty for any other record."""
    return (
        " ".join(record.text[: OPENING_CHARS * 4].split())[:OPENING_CHARS] if record.role == "human" else ""
    )


def _spend(usage: Usage, record: Record) -> Usage:
    reported = record.form["data"].get("usage_metadata")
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
