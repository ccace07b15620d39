"""Putting what recall finds into a window."""

from typing import TYPE_CHECKING

from longtalk.util.facts.standing import known_of
from longtalk.util.history.history import History
from longtalk.util.log.records import text_of
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.window.build import UNSTORED_ID, WindowBuilder
from longtalk.util.window.clip import clipped_middles
from longtalk.util.window.options import Options
from longtalk.util.window.window import Window

if TYPE_CHECKING:
    from longtalk.util.recall.recall import Recall


def recall_for(history: History, options: Options) -> "Recall":
    """Recall that reaches as far as the scope does."""
    from longtalk.util.recall.recall import Recall  # numpy loads only if recall is used

    if options.scope != "user":
        return Recall(history.stored_log, options.embeddings, excluded=_edited(history, options))
    known = known_of(history.log.backend)
    excluded = known.forgotten | _edited(history, options)
    return Recall(
        history.stored_log, options.embeddings, across=True, excluded=excluded, outdated=known.outdated
    )


def with_excerpts(
    history: History,
    builder: WindowBuilder,
    window: Window,
    earlier: list[Excerpt],
) -> tuple[Window, list[Excerpt]]:
    """The window with excerpts, and those. The `earlier` ones of this turn stay if they still fit."""
    from longtalk.util.recall.quoting import render

    def quoting(excerpts: list[Excerpt]) -> Window | None:
        return builder.quoting(window, render(excerpts), excerpts)

    if earlier and (quoted := quoting(earlier)):
        return quoted, earlier
    question, recalls_own = window.turn[0], builder.options.shares.recalls_own
    previous = history.last_turn(None if question.record.id == UNSTORED_ID else question.record.id)
    # A caller's counter need not add up, so the result is measured, and tried once more with less.
    for parts in (1, 2):
        excerpts = recall_for(history, builder.options).excerpts(
            text_of(question.message.content),
            previous="\n".join(each.text for each in previous if each.role != "tool"),
            before=window.first_id if recalls_own else 0,
            tokens=builder.recall_tokens(window) // parts,
            most=builder.recall_tokens(window, sure=True) // parts,
            count=builder.meter.count_text,
            middles=clipped_middles(window.sent),
        )
        if not excerpts:
            break
        if quoted := quoting(excerpts):
            return quoted, excerpts
    return window, []


def _edited(history: History, options: Options) -> frozenset[tuple[str, int]]:
    """A message that another middleware has changed must not come back as it was."""
    return frozenset((history.session_id, record_id) for record_id in options.edits)
