"""A stored message as a LangChain object."""

from copy import copy
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, messages_from_dict

from longtalk.util._base.logging import logger
from longtalk.util.log.content import is_simple, whole_message
from longtalk.util.log.protocol import Log
from longtalk.util.log.records import MessageRecord, text_of


class Entry:
    """A message record and its log. Large content is read only if `message` is."""

    def __init__(self, log: Log, record: MessageRecord) -> None:
        self.log = log
        self.record = record
        self.id = record.id
        self.role = record.role
        # Left to the window, for what it derives from the entry: that then lives as long as a cached tail.
        self.derived: tuple[object, Any] = (None, None)

    @property
    def chars(self) -> int:
        return self.record.stored["chars"] if self.record.stored else len(self.record.text)

    @property
    def message(self) -> BaseMessage:
        """The whole message. Large content is not kept, so that a cached entry stays small."""
        return self._build(whole_message(self.log, self.record)) if self.record.stored else self.inline

    @cached_property
    def inline(self) -> BaseMessage:
        """The message as its line in the log has it."""
        return self._build(self.record.message)

    def decodes_to(self, message: BaseMessage) -> None:
        """Take a copy of the message that was just stored, if decoding its record would give the same."""
        if type(message) in (HumanMessage, AIMessage) and is_simple(vars(message)):
            self.inline = twin = copy(message)
            for name, value in vars(message).items():
                if type(value) in (list, dict):
                    vars(twin)[name] = value.copy()

    def _build(self, form: dict[str, Any]) -> BaseMessage:
        try:
            return messages_from_dict([form])[0]
        except (ValueError, KeyError, TypeError, AttributeError):
            logger.warning("Message %d in %s is malformed; only its text is used.", self.id, self.log.place)
            return (AIMessage if self.role == "ai" else HumanMessage)(text_of(form["data"]["content"]))
