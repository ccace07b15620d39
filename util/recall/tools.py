"""Tools that let a model reach what its window leaves out."""

import re
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException, tool

from longtalk.util.history.history import History
from longtalk.util.log.names import session_key
from longtalk.util.log.quotes import LABEL_START
from longtalk.util.log.records import Record
from longtalk.util.recall.excerpt import OUTDATED, Excerpt, short_title
from longtalk.util.recall.searchable import searchable_text

if TYPE_CHECKING:
    from longtalk.util.recall.recall import Recall

LONGEST_READ = 8000
MOST_MATCHES = 20
MATCH_CONTEXT = 120
MOST_HITS = 8
MOST_AROUND = 10

_NO_MESSAGE = "There is no message with id {}. Use the id that a clipped text or a search names."
_HISTORY = "__longtalk_session"
_RECALL = "__longtalk_recall"


def with_history(
    config: RunnableConfig, history: History, recall: "Recall | Callable[[], Recall] | None" = None
) -> RunnableConfig:
    """A config under which the tools read `history`, whichever they were made for.

    They reach as far as `recall` does, and without one no further than `history`.
    """
    return {**config, "configurable": {**config.get("configurable", {}), _HISTORY: history, _RECALL: recall}}


def turn_history(config: RunnableConfig) -> History | None:
    """The history that `with_history` put into a config."""
    history: History | None = config.get("configurable", {}).get(_HISTORY)
    return history


def history_tools(
    own_history: Callable[[RunnableConfig], History],
    own_recall: "Callable[[RunnableConfig], Recall] | None" = None,
) -> list[BaseTool]:
    """`read_output` and `search_history`. The two functions serve a call whose config names no history."""

    def history_for(config: RunnableConfig) -> History:
        return turn_history(config) or own_history(config)

    def recall_for(config: RunnableConfig) -> "Recall":
        from longtalk.util.recall.recall import Recall  # numpy loads only if a tool is called

        if own_recall and not turn_history(config):
            return own_recall(config)
        recall: Recall | Callable[[], Recall] | None = config.get("configurable", {}).get(_RECALL)
        return recall() if callable(recall) else recall or Recall(history_for(config).log)

    @tool
    def read_output(
        id: int,
        config: RunnableConfig,
        start: int = 0,
        length: int = 4000,
        find: str = "",
        around: int = 0,
        session: str = "",
    ) -> str:
        """Read a clipped or found message by id: `length` characters from `start`, the lines that hold `find`, or it and `around` messages on each side. Give `session` if the hit names one."""  # noqa: E501
        history = history_for(config)
        if around > 0 or session not in ("", history.log.key, history.session_id):
            reach = min(max(around, 0), MOST_AROUND)
            found = recall_for(config).around(session or history.log.key, id, reach)
            if not (own := [each for each in found if each.message_id == id]):
                raise ToolException(_NO_MESSAGE.format(id))
            if around > 0:
                return "\n".join(_hit(each, _clipped(each, LONGEST_READ // len(found))) for each in found)
            text, label = own[0].text, _hit(own[0], "")
        else:
            text, label = _stored_text(history, id), ""
        start = max(0, start + len(text) if start < 0 else start)
        return label + (_matches(text, find, start) if find else _range(text, start, length))

    @tool
    def search_history(query: str, config: RunnableConfig) -> str:
        """Search all that was said before, also what is no longer shown, by keywords."""
        history = history_for(config)
        # The turn under way holds the query's words too, and the model has it already.
        turn = history.last_turn()
        before = turn[0].id if turn and _is_under_way(turn) else history.state().last_id + 1
        hits = recall_for(config).search(query, MOST_HITS, before)
        return "\n".join(_hit(hit, hit.text) for hit in hits) or "Nothing was found. Try other words."

    read_output.handle_tool_error = True
    return [read_output, search_history]


def _hit(excerpt: Excerpt, text: str) -> str:
    """A session is named by its key, which a model can copy whatever characters its id has."""
    label = f"id={excerpt.message_id} {excerpt.time[:10]} {excerpt.role}"
    if excerpt.elsewhere:
        label = f"{LABEL_START}{session_key(excerpt.session_id)} {label} in {short_title(excerpt)}"
    else:
        label = f"[{label}"
    return f"{label}{f', {OUTDATED}' * excerpt.outdated}] {text}"


def _clipped(excerpt: Excerpt, length: int) -> str:
    text = excerpt.text
    return text if len(text) <= length else f"{text[:length]}… [go on with start={length}]"


def _is_under_way(turn: list[Record]) -> bool:
    return turn[-1].role == "tool" or bool(getattr(turn[-1].inline, "tool_calls", None))


def _stored_text(history: History, message_id: int) -> str:
    record = next((record for record in history.backwards() if record.id <= message_id), None)
    if record is None or record.id != message_id or history.state().withholds(message_id):
        raise ToolException(_NO_MESSAGE.format(message_id))
    return searchable_text(record) or record.whole_text


def _range(text: str, start: int, length: int) -> str:
    if start >= len(text):
        raise ToolException(f"The text has only {len(text)} characters.")
    end = min(start + max(1, min(length, LONGEST_READ)), len(text))
    return f"[characters {start} to {end} of {len(text)}]\n{text[start:end]}"


def _matches(text: str, wanted: str, start: int) -> str:
    found = list(islice(re.compile(re.escape(wanted), re.IGNORECASE).finditer(text, start), MOST_MATCHES + 1))
    lines, number, counted = [], 1, 0
    for match in found[:MOST_MATCHES]:
        number, counted = number + text.count("\n", counted, match.start()), match.start()
        before = text[max(0, match.start() - MATCH_CONTEXT) : match.start()].rpartition("\n")[2]
        after = text[match.end() : match.end() + MATCH_CONTEXT].partition("\n")[0]
        lines.append(f"[line {number}, start={match.start() - len(before)}] {before}{match[0]}{after}")
    if len(found) > MOST_MATCHES:
        lines.append(f"[There are more: go on with start={found[-1].start()}.]")
    return "\n".join(lines) or "That text does not occur. Try a shorter one."
