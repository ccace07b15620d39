"""Tools that let a model reach what its window leaves out."""

import re
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException, tool

from longtalk.util.history.history import History
from longtalk.util.log.records import Record

if TYPE_CHECKING:
    from longtalk.util.recall.recall import Recall

LONGEST_READ = 8000
MOST_MATCHES = 20
MATCH_CONTEXT = 120
MOST_HITS = 8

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
        id: int, config: RunnableConfig, start: int = 0, length: int = 4000, find: str = ""
    ) -> str:
        """Read a clipped message by id: `length` characters from `start`, or the lines that hold `find`."""
        text = _stored_text(history_for(config), id)
        start = max(0, start + len(text) if start < 0 else start)
        return _matches(text, find, start) if find else _range(text, start, length)

    @tool
    def search_history(query: str, config: RunnableConfig) -> str:
        """Search this whole conversation, earlier parts too, by keywords."""
        history = history_for(config)
        # The turn under way holds the query's words too, and the model has it already.
        turn = history.last_turn()
        seen = {record.id for record in turn} if turn and _is_under_way(turn) else set()
        hits = recall_for(config).search(query, MOST_HITS + len(seen))
        hits = [hit for hit in hits if hit.message_id not in seen][:MOST_HITS]
        lines = [f"[id={hit.message_id} {hit.time[:10]} {hit.role}] {hit.text}" for hit in hits]
        return "\n".join(lines) or "Nothing was found. Try other words."

    read_output.handle_tool_error = True
    return [read_output, search_history]


def _is_under_way(turn: list[Record]) -> bool:
    return turn[-1].role == "tool" or bool(getattr(turn[-1].inline, "tool_calls", None))


def _stored_text(history: History, message_id: int) -> str:
    record = next((record for record in history.backwards() if record.id <= message_id), None)
    if record is None or record.id != message_id or history.state().withholds(message_id):
        raise ToolException(
            f"There is no message with id {message_id}. Use the id that a clipped text names."
        )
    return record.whole_text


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
