"""A user's facts from a backup. A user has one log of them, so they join what is there."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from longtalk.util.formats.saved_log import SavedLog
from longtalk.util.history.history import History
from longtalk.util.log.erasing import erase_messages
from longtalk.util.log.names import MAX_SESSION_ID
from longtalk.util.log.protocol import Backend
from longtalk.util.log.records import Record
from longtalk.util.log.turn_lock import between_turns


def restore_facts(
    saved: SavedLog, backend: Backend, placed: Mapping[str, str], fresh: Collection[str]
) -> int:
    """Add the entries that the user's log lacks, and return how many there were.

    `placed` gives the id that each of the backup's sessions has here. Of these, the `fresh` ones were not
    here before, so their facts come back with them even if deleting the session had erased those.
    """
    log = backend.facts_log()
    with between_turns(log), log.writing():
        held = list(log.forwards())
        unmatched = [record for record in held if not record.state]
        last_id = held[-1].id if held else 0
        new_ids: dict[int, int] = {}
        added, erased, redacted = [], [], {}
        for record in saved.records():
            if record.state and held:
                continue  # it describes another log than this one
            links = _links(record)
            _relink(links, new_ids, placed, backend)
            if twin := _twin(record, unmatched, revive=links.get("session_id") in fresh):
                unmatched.remove(twin)
                new_ids[record.id] = twin.id
                erased += [twin.id] if record.erased and not twin.erased else []
                if record.redacted and not twin.erased and record.text != twin.text and record.was(twin.text):
                    redacted[twin.id] = record.text
            else:
                new_ids[record.id] = record.id = last_id = max(record.id, last_id + 1)
                added.append(record)
        if added:
            log.rewrite({}, added)
    if redacted:
        History(log).change_messages(redacted, lambda twin: _with_text(twin, redacted[twin.id]))
        backend.scrub()
    for record_id in erased:
        erase_messages(log, record_id)
    return len([record for record in added if not (record.state or record.erased) and record.text])


def _with_text(fact: Record, text: str) -> Record:
    return replace(fact, form=fact.form | {"data": fact.form["data"] | {"content": text}}, redacted=True)


def _links(record: Record) -> dict[str, Any]:
    """The fields that name the fact's message, and the facts that it replaces."""
    links = record.form["data"].get("additional_kwargs") if record.form else None
    return links if isinstance(links, dict) and isinstance(links.get("session_id"), str | None) else {}


def _relink(
    links: dict[str, Any], new_ids: Mapping[int, int], placed: Mapping[str, str], backend: Backend
) -> None:
    if isinstance(replaces := links.get("replaces"), list):
        links["replaces"] = [new_ids[each] for each in replaces if isinstance(each, int) and each in new_ids]
    if (session_id := links.get("session_id") or "") in placed:
        links["session_id"] = placed[session_id]
    elif session_id and backend.log(session_id[:MAX_SESSION_ID]).stamp():
        links["message_id"] = 0  # its own session was not restored, and this one is another


def _twin(record: Record, held: list[Record], revive: bool) -> Record | None:
    """The same entry, or what an erasure on either side has left of it."""
    same_time = [each for each in held if each.time == record.time and not record.state]
    for each in same_time:
        if (each.text, _source(each)) == (record.text, _source(record)):
            return each
    redacted = (each for each in same_time if _differ_by_an_erased_text(record, each))
    erased = (each for each in same_time if record.erased or each.erased)
    return None if revive else next(chain(redacted, erased), None)


def _differ_by_an_erased_text(one: Record, other: Record) -> bool:
    if one.redacted == other.redacted:
        return one.redacted
    return one.was(other.text) if one.redacted else other.was(one.text)


def _source(record: Record) -> tuple[Any, Any]:
    return _links(record).get("session_id"), _links(record).get("message_id")
