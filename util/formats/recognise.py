"""The conversations in a JSON document of any length, without holding many at once."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

from longtalk.util.formats import chatgpt, claude, gemini, turn_lists
from longtalk.util.formats import fields as names
from longtalk.util.formats.backup_reading import BackupReader, is_header
from longtalk.util.formats.conversation import EMPTY, Conversation, Reading, exported, skipping
from longtalk.util.formats.fields import first, first_text
from longtalk.util.formats.jsonstream import LONG, JsonStream
from longtalk.util.formats.locating import TAKEN, WHOLE_FIELDS, JsonPath, Located, is_entry, locate
from longtalk.util.formats.saved_log import SavedLog
from longtalk.util.formats.sources import Document
from longtalk.util.formats.times import Calendar
from longtalk.util.formats.turn_lists import TurnList
from longtalk.util.log.names import session_key

UNKNOWN = "entry that is not a conversation"
MOST_UNKNOWN = 100_000
DEEPEST_OPENED = 8

Finding = Generator[Conversation, None, Any]  # gives conversations, and returns what is left of the value


class Recogniser:
    """Short values are parsed whole. A long one gives up its conversations as it is read."""

    def __init__(self, document: Document, reading: Reading) -> None:
        self._document = document
        self._reading = reading
        self._stream = JsonStream(document.text, document.name)
        self._calendar = Calendar(document.name, reading.day_first)
        # The file's name, as far as it is easy to type.
        self._name = session_key(document.stem or "imported").partition("~")[0]
        self._seen = 0
        self._unknown = 0  # entries since the last that was of use

    def conversations(self) -> Iterator[Conversation | SavedLog]:
        stream, loose = self._stream, []
        while sign := stream.peek():
            if stream.skip_wrapping():
                continue
            if sign not in "[{":
                raise stream.error(self._not_json(sign))
            before, start = self._seen, stream.held
            value = yield from self._value(())
            if is_header(value):
                yield from BackupReader(stream, self._document.path, self._reading).logs(value)
                break
            if is_entry(value, self._reading.speakers):
                loose.append(value)  # a turn on each line
                self._unknown = 0
            else:
                if not (yield from self._take(value, (), start)) and self._seen == before:
                    self._pass_over(value if isinstance(value, list) else [value])
                    self._reading.skipped[EMPTY] += value == []
                stream.held = start
        yield from self._take(loose, (), stream.held)

    def _value(self, path: JsonPath) -> Finding:
        value = self._stream.short_value()
        if value is not LONG:
            return value
        sign = self._stream.peek()
        if sign not in "[{" or len(path) > DEEPEST_OPENED or (path and path[-1] in WHOLE_FIELDS):
            return self._stream.value()
        return (yield from self._array(path) if sign == "[" else self._object(path))

    def _array(self, path: JsonPath) -> Finding:
        entries: list[Any] = []
        for index, _ in enumerate(self._stream.items()):
            start = self._stream.held
            entry = self._stream.value()
            if is_entry(entry, self._reading.speakers):
                self._unknown = 0
            elif (yield from self._take(entry, (*path, index), start)):
                entry = TAKEN
            entries.append(entry)
        return entries

    def _object(self, path: JsonPath) -> Finding:
        """A first conversation waits, since the fields after it describe it unless there is a second."""
        fields: dict[str, Any] = {}
        holders, waiting = 0, None
        for name in self._stream.members():
            start = self._stream.held
            fields[name] = yield from self._value((*path, name))
            if name in WHOLE_FIELDS or not locate(fields[name], (*path, name), self._reading.speakers):
                self._count_unknown()
                continue
            holders += 1
            if holders == 1 or "messages" in fields:
                waiting = name
                continue
            for each in [name] if waiting is None else [waiting, name]:
                yield from self._take(fields[each], (*path, each), start)
                fields[each], waiting = TAKEN, None
        return fields

    def _take(
        self, value: Any, path: JsonPath, start: tuple[int, int]
    ) -> Generator[Conversation, None, bool]:
        """Read the conversations in a value, and return whether there were any."""
        if is_header(value[0] if isinstance(value, list) and value else value):
            raise self._stream.error(
                "a backup has one value a line, not an array. `jq -c '.[]'` undoes that."
            )
        found = locate(value, path, self._reading.speakers)
        for located in found:
            for conversation in self._read(located):
                time, *conversation.times = self._calendar.read([conversation.time, *conversation.times])
                conversation.time = time or self._document.time
                self._seen += 1
                yield conversation
        if any(located.value for located in found):
            self._stream.held, self._unknown = start, 0
        else:
            self._count_unknown()
        return bool(found)

    def _read(self, located: Located) -> Iterable[Conversation]:
        reading = self._reading
        if located.shape == "turns":
            return self._lists(located)
        if located.shape == "gemini":
            return gemini.read_conversations(located.value, reading.skipped)
        if located.shape == "unknown":
            self._pass_over(located.value)
        elif located.shape == "memories":
            reading.memories.add("Claude's memory", located.value)
        else:
            program = chatgpt if located.shape == "chatgpt" else claude
            with skipping(reading.skipped, self._stream.place, "malformed conversation"):
                return [program.read_conversation(located.value, reading)]
        return []

    def _lists(self, located: Located) -> Iterator[Conversation]:
        for listed in turn_lists.split(located.value, located.about, self._reading):
            title, time = first_text(listed.about, names.TITLE), first(listed.about, names.TIME)
            conversation = Conversation(self._name, f"file:{self._document.stem}", title, time)
            if turn_lists.read_into(conversation, listed, self._reading):
                self._identify(conversation, listed, located)
                yield conversation

    def _identify(self, conversation: Conversation, listed: TurnList, located: Located) -> None:
        """Choose an id that the conversation will have again in a later copy of the file."""
        if self._seen:  # without an id, a file's first goes by the file's name, and others by their words
            digest = conversation.digest()
            conversation.session_id, conversation.origin = f"{self._name}-{digest[:6]}", f"messages:{digest}"
        path = located.path
        if len(path) == 3 and path[2] == "messages" and all(isinstance(step, str) for step in path):
            user_id, session_id = path[:2]
            conversation.session_id = str(session_id) or self._name
            conversation.origin = f"langchain-js:{user_id}/{session_id}"
        elif listed.key and (listed.program or path != ("messages",)):
            named = exported(listed.program or "chat", listed.key, None, None)
            conversation.former = conversation.session_id, conversation.origin
            conversation.session_id, conversation.origin = named.session_id, named.origin
        elif path and isinstance(path[-1], str) and not located.about:  # one of several lists, each by name
            conversation.session_id, conversation.origin = path[-1] or self._name, f"list:{path}"

    def _pass_over(self, entries: list[Any]) -> None:
        self._reading.skipped[UNKNOWN] += len(entries)
        self._note_example(entries[0] if entries else None)

    def _count_unknown(self) -> None:
        self._unknown += 1
        if self._unknown > MOST_UNKNOWN:
            raise self._stream.error(
                f"over {MOST_UNKNOWN:,} entries in a row hold no message, so this is no chat history."
            )

    def _note_example(self, value: Any) -> None:
        """Keep the field names of the likeliest message, for the error if nothing is found."""
        if isinstance(value, list):
            self._note_example(value[0] if value else None)
        elif isinstance(value, dict):
            lists = (each for each in value.values() if isinstance(each, list))
            self._note_example(next((each for each in lists if each and isinstance(each[0], dict)), None))
            self._reading.example = self._reading.example or [name[:30] for name in list(value)[:8]]

    def _not_json(self, sign: str) -> str:
        if sign == "<":
            return "this is a web page. Export the chats as JSON; in Google Takeout, under Multiple formats."
        return "a JSON history should begin here. Give a chat program's export, or a JSON list of messages."
