"""Noticing a server that drops the beginning of a long prompt and says nothing, as Ollama does.

The only sign is the number of tokens that it reports. That is compared with a bound that no tokenizer goes
below, not just with our estimate, so that a cut and an error in our count are not taken for each other.
"""

import re
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from longtalk.util.log.records import text_of
from longtalk.util.window.clip import Shown
from longtalk.util.window.window import Window

SMALLEST_WINDOW = 200  # tokens; a lower report is no count of the prompt at all
LEAST_GROWTH = 60  # tokens; less than this is lost in a chat template's own
SURE_SHARE = 0.65  # of our estimate; a smaller cut shows on the next turn, when the report fails to grow
MOST_COMPARED = 40  # messages

_HAN = re.compile("[\u4e00-\u9fff]")


def tokens_read_if_cut(window: Window, reply: BaseMessage) -> int | None:
    """The most that the server is known to read, if it read only a part of this window."""
    read = _reported(reply)
    if not SMALLEST_WINDOW <= read < window.tokens:
        return None
    if earlier := _request_as_large(window, read, _model(reply)):
        return max(read, earlier)
    return read if read < min(_fewest_tokens(window.messages), window.estimate * SURE_SHARE) else None


def _request_as_large(window: Window, read: int, model: object) -> int:
    """What was reported for an earlier request that this one extends, if that is about as much. Else 0."""
    sent, added = window.sent, 0
    for index in reversed(range(max(1, len(sent) - MOST_COMPARED), len(sent))):
        added += sent[index].tokens
        # Later rounds of a turn are passed over: templates count their reasoning, and drop it afterwards.
        if (estimate := sent[index].record.estimate) and sent[index - 1].record.role == "human":
            extends_it = abs(window.estimate - estimate - added) <= added * 0.15
            growth, before = _fewest_tokens(_messages(sent[index:])), _reported(sent[index].message)
            is_same_model = _model(sent[index].message) == model
            has_stalled = growth >= LEAST_GROWTH and read - before < growth / 2
            has_fallen = growth >= LEAST_GROWTH / 4 and read < before
            if extends_it and is_same_model and (has_stalled or has_fallen):
                return before
    return 0


def _fewest_tokens(messages: Sequence[BaseMessage]) -> int:
    """No tokenizer joins words across a space, and the best take half a token for a Chinese character."""
    text = " ".join(text_of(message.content) for message in messages)
    return int(len(text.split()) * 0.8 + (0 if text.isascii() else len(_HAN.findall(text)) * 0.4))


def _messages(sent: Sequence[Shown]) -> list[BaseMessage]:
    return [each.message for each in sent]


def _model(message: BaseMessage) -> object:
    return message.response_metadata.get("model_name")


def _reported(reply: BaseMessage) -> int:
    return int((getattr(reply, "usage_metadata", None) or {}).get("input_tokens") or 0)
