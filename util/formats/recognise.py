"""Finding the conversations in a JSON document by their shapes, without holding more than one."""

from collections.abc import Iterator
from typing import Any

from longtalk.util.formats import backup, chatgpt, claude
from longtalk.util.formats.backup import Backup
from longtalk.util.formats.conversation import EMPTY, Conversation, Skipped, as_text, read_time, skipping
from longtalk.util.formats.jsonstream import JsonStream
from longtalk.util.formats.openai import add_messages, is_message
from longtalk.util.formats.sources import Document
from longtalk.util.log.protocol import session_key

UNKNOWN = "entry that is not a conversation"


class Recogniser:
    def __init__(self, document: Document, skipped: Skipped) -> None:
        self._document = document
        self._stream = JsonStream(document.text, document.name)
        self._skipped = skipped
        # The file's name, as far as it is easy to type.
        self._name = session_key(document.stem or "imported").partition("~")[0]
        self._loose: list[Any] = []  # messages that stand by themselves in an array, or one a line
        self._loose_start = 0
        self._seen = 0

    def conversations(self) -> Iterator[Conversation | Backup]:
        for found in self._top_level():
            if isinstance(found, Conversation):
                found.time = found.time or self._document.time
            self._seen += 1
            yield found

    def _top_level(self) -> Iterator[Conversation | Backup]:
        stream = self._stream
        self._skipped[EMPTY] += not stream.peek()
        while sign := stream.peek():
            if sign == "[":
                yield from self._array()
            elif sign == "{":
                fields: dict[str, Any] = {}
                yield from self._object(fields)
                if backup.is_header(fields):
                    yield from backup.read(fields, stream, self._document.path, self._skipped)
                    return
            else:
                raise stream.error(
                    "a JSON history should begin here. Give a ChatGPT or Claude export, "
                    "a LangChain history, OpenAI messages or a longtalk export."
                )
        yield from self._gathered()

    def _array(self) -> Iterator[Conversation]:
        is_empty = True
        for _ in self._stream.items():
            is_empty = False
            yield from self._entry(self._stream.value())
        self._skipped[EMPTY] += is_empty
        yield from self._gathered()

    def _object(self, fields: dict[str, Any]) -> Iterator[Conversation]:
        """An object is a conversation, or holds many and may be huge. What is left over goes in `fields`."""
        stream, holds_many, start = self._stream, False, self._stream.offset
        for name in stream.members():
            if name == "conversations" and stream.peek() == "[":
                holds_many = True
                yield from self._array()
                start = stream.offset
            elif stream.peek() == "{":
                fields[name] = {}
                for inner in stream.members():
                    if _is_js_session(value := stream.value()):
                        holds_many, start = True, stream.offset
                        yield self._js_session(name, inner, value)
                    else:
                        fields[name][inner] = value
                        stream.check_size(start)
            else:
                fields[name] = stream.value()
                stream.check_size(start)
        if not holds_many and not backup.is_header(fields):
            yield from self._entry(fields)

    def _entry(self, value: Any) -> Iterator[Conversation]:
        fields = value if isinstance(value, dict) else {"messages": value}
        if "mapping" in fields or "chat_messages" in fields:
            program = chatgpt.read_conversation if "mapping" in fields else claude.read_conversation
            conversation = None
            with skipping(self._skipped, self._stream.place, "malformed conversation"):
                conversation = program(fields, self._skipped)
            if conversation is not None:
                yield conversation
        elif _is_message_list(fields.get("messages")):
            yield self._listed(fields)
        elif is_message(fields):
            self._loose_start = self._loose_start if self._loose else self._stream.offset
            self._loose.append(fields)
            self._stream.check_size(self._loose_start)
        else:
            self._skipped[UNKNOWN] += 1

    def _gathered(self) -> Iterator[Conversation]:
        if self._loose:
            forms, self._loose = self._loose, []
            yield self._listed({"messages": forms})

    def _listed(self, fields: dict[str, Any]) -> Conversation:
        """These have no ids. A file's first goes by the file's name, any others by their words."""
        title, time = as_text(fields.get("title")), read_time(fields.get("created_at"))
        conversation = Conversation(self._name, f"file:{self._document.stem}", title, time)
        add_messages(conversation, fields["messages"], self._skipped)
        if self._seen:
            digest = conversation.digest()
            conversation.session_id, conversation.origin = f"{self._name}-{digest[:6]}", f"messages:{digest}"
        return conversation

    def _js_session(self, user_id: str, session_id: str, fields: dict[str, Any]) -> Conversation:
        context = fields.get("context")
        title = as_text(context.get("title")) if isinstance(context, dict) else None
        conversation = Conversation(session_id or self._name, f"langchain-js:{user_id}/{session_id}", title)
        return add_messages(conversation, fields.get("messages") or (), self._skipped)


def _is_message_list(value: Any) -> bool:
    return isinstance(value, list) and (not value or any(map(is_message, value)))


def _is_js_session(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return value.keys() == {"context"} or _is_message_list(value.get("messages"))
