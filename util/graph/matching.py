"""Finding a caller's messages among the stored ones, when it keeps a transcript under ids of its own."""

from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from langchain_core.messages import BaseMessage

from longtalk.util.llm.media import media_kind
from longtalk.util.llm.reasoning import split_thinking
from longtalk.util.log.records import Record, text_of


def matched(messages: Sequence[BaseMessage], stored: Sequence[Record]) -> list[Record | None]:
    """For each message, the record that says the same, in order. An erased one is known without its text."""
    has_steps = any(map(is_tool_step, messages))
    records = [each for each in stored if has_steps or not is_tool_step(each.inline) or _has_words(each)]
    erased = [record for record in records if record.erased or record.redacted]
    given = [
        next((each.id for each in erased if _was(each, message)), _gist(message)) for message in messages
    ]
    known = {key for key in given if isinstance(key, int)}
    keys = [record.id if record.id in known else _gist(record.message) for record in records]

    found: list[Record | None] = [None] * len(messages)
    for is_equal, ours, theirs in aligned(given, keys):
        if is_equal:
            found[ours.start : ours.stop] = records[theirs.start : theirs.stop]
            continue
        # Only its place tells of an erased message. The last message is the new question, wherever it is.
        gaps = [records[index] for index in theirs if records[index].erased]
        for index in range(ours.start, min(ours.stop, len(messages) - 1)):
            if gap := next((each for each in gaps if each.role == messages[index].type), None):
                found[index] = gap
                gaps.remove(gap)
    return found


def aligned(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> Iterator[tuple[bool, range, range]]:
    """Both sequences cut into stretches that are equal and stretches that aren't, first to last."""
    if list(ours[: len(theirs)]) == list(theirs):  # the usual case, on which difflib would be slow
        yield True, range(len(theirs)), range(len(theirs))
        yield False, range(len(theirs), len(ours)), range(0)
        return
    # Reversed, since difflib takes the first of equal matches, and a transcript ends where the log does.
    steps = SequenceMatcher(None, ours[::-1], theirs[::-1], autojunk=False).get_opcodes()
    for tag, first, end, other_first, other_end in reversed(steps):
        mine = range(len(ours) - end, len(ours) - first)
        yield tag == "equal", mine, range(len(theirs) - other_end, len(theirs) - other_first)


def is_tool_step(message: BaseMessage) -> bool:
    return message.type == "tool" or bool(vars(message).get("tool_calls"))


def _has_words(record: Record) -> bool:
    return record.role == "ai" and bool(record.text.strip())


def _was(record: Record, message: BaseMessage) -> bool:
    return record.message_id == message.id or (
        not record.erased and record.role == message.type and record.was(text_of(message.content))
    )


def _gist(message: BaseMessage) -> Hashable:
    """What a caller keeps of a message. It may drop the model's thoughts and the blank space."""
    words = split_thinking(text_of(message.content))[1].strip()
    rest: list[Any] = []
    if message.type == "human" and not isinstance(message.content, str):
        rest = list(filter(media_kind, message.content))
    elif not words:
        rest = [(call["name"], call["args"]) for call in vars(message).get("tool_calls", ())]
    return message.type, words, repr(rest)
