"""A session as a file for people or for other programs. Only the OpenAI form waits for LangChain."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from longtalk.util._base.json import to_json
from longtalk.util.errors import UsageError
from longtalk.util.formats import backup, markdown
from longtalk.util.log.protocol import Log
from longtalk.util.log.reading import read_state, visible_backwards
from longtalk.util.log.records import Record, text_of
from longtalk.util.log.state import State


def export_session(log: Log, format: str) -> Iterator[bytes]:
    """The session in that format, a message at a time."""
    if format not in _WRITERS:
        raise UsageError(f"There is no export format {format!r}. Use one of {', '.join(FORMATS)}.")
    return _WRITERS[format](log)


def _markdown(log: Log) -> Iterator[bytes]:
    state = read_state(log)
    said = ((record.time, record.whole_form) for record in _visible(log, state))
    return markdown.write(state.label or log.session_id, state, said)


def _langchain(log: Log) -> Iterator[bytes]:
    yield b"[\n"
    yield from _joined((each.whole_form for each in _visible(log, read_state(log))), b",\n")
    yield b"\n]\n"


def _openai(log: Log) -> Iterator[bytes]:
    """One line, so that several exports together are a JSON Lines training file."""
    yield b'{"messages":['
    yield from _joined(_openai_messages(log), b",")
    yield b"]}\n"


def _openai_messages(log: Log) -> Iterator[dict[str, Any]]:
    from langchain_core.messages import convert_to_openai_messages

    state = read_state(log)
    if state.system:
        yield {"role": "system", "content": state.system}
    for record in _visible(log, state):
        if state.system and record.id == state.lead:
            continue  # the stored prompt has replaced it
        message = record.message
        try:
            converted = convert_to_openai_messages([message])
        except (ValueError, KeyError, TypeError):  # content blocks that OpenAI has no form for
            plain = message.model_copy(update={"content": text_of(message.content)})
            converted = convert_to_openai_messages([plain])
        # The converter drops calls whose arguments are broken, which would orphan their results.
        for call in getattr(message, "invalid_tool_calls", ()):
            function = {"name": call["name"], "arguments": call["args"]}
            call = {"type": "function", "id": call["id"], "function": function}
            converted[0].setdefault("tool_calls", []).append(call)
        yield from converted


def _visible(log: Log, state: State) -> Iterator[Record]:
    """Oldest first. Only reading backwards tells what is hidden, so that pass keeps just the ids."""
    ids = {record.id for record in visible_backwards(log, state)}
    return (record for record in log.forwards() if not record.state and record.id in ids)


def _joined(values: Iterable[Any], separator: bytes) -> Iterator[bytes]:
    return ((separator if index else b"") + to_json(value) for index, value in enumerate(values))


_WRITERS: dict[str, Callable[[Log], Iterator[bytes]]] = {
    "markdown": _markdown,
    "openai": _openai,
    "langchain": _langchain,
    "lossless": backup.write_session,
}
FORMATS = tuple(_WRITERS)
