"""The tools by which a model reads and writes the memory of the turn that calls them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException, tool
from pydantic import BeforeValidator

from longtalk.util.errors import UsageError
from longtalk.util.facts.facts import Facts
from longtalk.util.facts.sentences import sentence_around, typed_text
from longtalk.util.log.reading import message_at
from longtalk.util.recall.tools import history_tools
from longtalk.util.turn.adding import save_fact
from longtalk.util.turn.current import CurrentTurn, current_turn
from longtalk.util.window.excerpts import recall_for

if TYPE_CHECKING:
    from longtalk.util.recall.recall import Recall

# Models give the number of a fact with quotes or without, and not every provider takes a union of types.
_Number = Annotated[str, BeforeValidator(lambda value: "" if value is None else str(value))]


def reading_tools(own: CurrentTurn | None = None) -> list[BaseTool]:
    """`read_output` and `search_history`. `own` serves a call that comes outside any turn."""

    def recall(_: RunnableConfig) -> "Recall":
        turn = _turn(own)
        return recall_for(turn.history, turn.options)

    return history_tools(lambda _: _turn(own).history, recall)


def all_tools() -> list[BaseTool]:
    @tool
    def remember(quote: str, replaces: _Number = "") -> str:
        """Keep a lasting fact about the user for all later chats, such as an allergy or where they live.

        `quote`: their exact words, from their latest message. `replaces`: the number of a fact it outdates.
        """
        return _remember(_turn(None), quote, replaces)

    remember.handle_tool_error = True
    remember.metadata = {"longtalk_scope": "user"}
    return [*reading_tools(), remember]


def tools_under(scope: str, tools: Sequence[Any]) -> list[Any]:
    """Without those that could only refuse under this scope, as `remember` would under "session"."""
    return [
        each
        for each in tools
        if (getattr(each, "metadata", None) or {}).get("longtalk_scope", scope) == scope
    ]


def _turn(own: CurrentTurn | None) -> CurrentTurn:
    if turn := current_turn() or own:
        return turn
    raise UsageError(
        "The memory's tools work inside a turn. "
        "Give them to a chain or an agent with MemoryMiddleware, or call them under `with memory.turn()`."
    )


def _remember(turn: CurrentTurn, quote: str, replaces: str) -> str:
    if turn.options.scope != "user":
        raise ToolException("Nothing was saved: this chat has no memory beyond itself.")
    question = turn.question and message_at(turn.history.log, turn.question)
    sentence = question and sentence_around(quote, typed_text(question.message))
    if not (question and sentence):
        raise ToolException("Nothing was saved: quote words that the user typed in their latest message.")
    try:
        old = Facts(turn.history.log.backend).named(replaces) if replaces.strip() else None
        fact = save_fact(turn.history, question.id, sentence, old)
    except UsageError as error:
        raise ToolException(f"Nothing was saved. {error}") from error
    return f"Saved as fact {fact.id}."
