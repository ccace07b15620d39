"""Putting what recall finds into a window."""

from typing import TYPE_CHECKING

from longtalk.util.history.history import History
from longtalk.util.log.records import text_of
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.window.build import UNSTORED_ID, WindowBuilder
from longtalk.util.window.window import Window

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings


def with_excerpts(
    history: History,
    builder: WindowBuilder,
    window: Window,
    embeddings: "Embeddings | None",
    earlier: list[Excerpt],
) -> tuple[Window, list[Excerpt]]:
    """The window with excerpts, and those. The `earlier` ones of this turn stay if they still fit."""
    from longtalk.util.recall.quoting import render  # numpy loads only if recall is used
    from longtalk.util.recall.recall import Recall

    def quoting(excerpts: list[Excerpt]) -> Window | None:
        return builder.quoting(window, render(excerpts), [each.message_id for each in excerpts])

    if earlier and (quoted := quoting(earlier)):
        return quoted, earlier
    question, tokens = window.turn[0], builder.recall_tokens(window)
    previous = history.last_turn(None if question.record.id == UNSTORED_ID else question.record.id)
    # A caller's counter need not add up, so the result is measured, and tried once more with less.
    for allowed in (tokens, tokens // 2):
        excerpts = Recall(history.log, embeddings).excerpts(
            text_of(question.message.content),
            previous="\n".join(each.text for each in previous if each.role != "tool"),
            before=window.first_id,
            tokens=allowed,
            count=builder.meter.count_text,
        )
        if not excerpts:
            break
        if quoted := quoting(excerpts):
            return quoted, excerpts
    return window, []
