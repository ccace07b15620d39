"""Room for attachments. The default budget keeps a long chat cheap, and is no reason to cut a document."""

from collections.abc import Iterator
from dataclasses import dataclass

from longtalk.util.history.history import History
from longtalk.util.llm.estimate import estimate_text
from longtalk.util.llm.limits import budget_for, context_window, request_limit
from longtalk.util.llm.models import Model
from longtalk.util.log.records import Record
from longtalk.util.memory import Memory
from longtalk.util.window.clip import CHARS_PER_TOKEN, SHARES


def budget_with_attachments(model: Model, history: History, question: str = "") -> int | None:
    """A budget that holds the large messages under discussion, or None where the default one will do.

    A message counts until the talk after it has filled a default budget. This is worked out from the
    history, so it also holds for a chat that is resumed.

    Args:
        model: Its known window bounds the budget.
        history: The session.
        question: The text of a message that is about to be added.
    """
    default, limit = budget_for(model), request_limit(model)
    if limit is None or limit <= default:
        return None
    attached = talk = 0
    for is_question, tokens in _latest_first(history, question, limit):
        if is_question and default // SHARES < tokens <= limit - attached:
            attached += tokens
        elif (talk := talk + min(tokens, default // SHARES)) > default:
            break
    # The estimate may be off by much. A budget that followed its correction would move the window each turn.
    return min(default + 2 * attached, limit) if attached else None


def _latest_first(history: History, question: str, limit: int) -> Iterator[tuple[bool, int]]:
    """For each message, whether the user sent it, and its tokens."""
    yield True, estimate_text(question)
    history.refresh()
    for record in history.backwards():
        yield record.role == "human", _tokens(record, limit)


def _tokens(record: Record, limit: int) -> int:
    if record.role != "human" or record.chars > limit * CHARS_PER_TOKEN:
        return record.chars // 4
    if _tokens not in record.cache:
        record.cache[_tokens] = estimate_text(record.whole_text)
    return int(record.cache[_tokens])


@dataclass(frozen=True)
class Portion:
    """How much of a message the next request holds."""

    tokens: int  # of the whole message
    share: float
    is_above_default: bool  # the default budget would not have held it
    budget: int
    window: int | None  # the model's, if it is known
    limit: int | None  # the most of it that a request may take

    @classmethod
    def of(cls, text: str, memory: Memory, model: Model) -> "Portion":
        # A message's `text` is a subclass of str, in which pydantic refuses a lone surrogate.
        window = memory.preview(str(text), recall=False)
        share = min(len(window.history[-1].text) / len(text), 1)
        tokens = estimate_text(text)
        return cls(
            tokens,
            share,
            tokens > budget_for(model),
            window.budget,
            context_window(model),
            request_limit(model),
        )
