"""Getting the next request ready: move the window's start, write the summary that is due, and recall."""

import logging
import os
import threading
from contextvars import Context

from longtalk.util._base import sync
from longtalk.util._base.logging import logger, notify
from longtalk.util.errors import LongtalkError
from longtalk.util.history.history import History
from longtalk.util.recall.excerpt import short_title
from longtalk.util.turn.recovery import known_workaround
from longtalk.util.turn.state import TurnState, begin_turn, turn_state
from longtalk.util.window.build import WindowBuilder
from longtalk.util.window.clip import notify_if_clipped
from longtalk.util.window.excerpts import with_excerpts
from longtalk.util.window.options import Options
from longtalk.util.window.summary import CALLS_PER_TURN, Summariser
from longtalk.util.window.window import Window

HEADROOM = 0.1  # the share of the room that a summary written between turns frees for the next question
CHATS_NAMED = 3  # in the notice of what was recalled

_summarising: set[tuple[int, str]] = set()  # by process, since threads don't fork
_summarising_lock = threading.Lock()


async def next_window(history: History, options: Options, recall: bool) -> Window:
    turn, builder, window = await sync.call(_advance, history, options)
    if _should_summarise(turn, window) and (summariser := summariser_for(history, options, builder)):
        spent = await summariser.summarise_before(window.first_id, CALLS_PER_TURN - turn.summary_calls)
        if spent:
            turn.summary_calls += spent
            turn, builder, window = await sync.call(_advance, history, options)
    if recall and builder.recall_tokens(window) > 0:
        window, turn.excerpts = await sync.call(
            with_excerpts,
            *(history, builder, window, turn.excerpts),
            waits_for_model=options.embeddings is not None,
        )
    _announce(turn, builder, window)
    turn.waiting, turn.asked_with = window, options
    return window


async def summarise_ahead(history: History, options: Options) -> None:
    """Make the jump that the next question would cause, once the summary covers what that drops."""
    builder = await sync.call(builder_for, history, options)
    window = await sync.call(builder.build, "", int(builder.room * HEADROOM))
    if window.absent and (summariser := summariser_for(history, options, builder)):
        await summariser.summarise_before(window.first_id, CALLS_PER_TURN)
        await sync.call(_jump_if_covered, history, builder, window)


def summarise_in_background(history: History, options: Options) -> None:
    """One thread for a session. It is no daemon, so a script that ends waits for its last summary."""
    key = os.getpid(), history.log.place

    def work() -> None:
        try:
            sync.run(summarise_ahead(history, options))
        except LongtalkError as error:
            logger.warning("The summary was not updated, and will be later. %s", error)
        finally:
            _summarising.discard(key)

    with _summarising_lock:
        if key not in _summarising:
            _summarising.add(key)
            # A new context, since the turn's run and its listeners have ended by then.
            threading.Thread(
                target=Context().run, args=(work,), name="longtalk summary", daemon=False
            ).start()


def builder_for(history: History, options: Options) -> WindowBuilder:
    """For the session as it stands, outside any turn."""
    history.refresh()
    return WindowBuilder(history, options, known_workaround(history.state(), options))


def summariser_for(history: History, options: Options, builder: WindowBuilder) -> Summariser | None:
    if not options.shares.summarises or options.summary_model is None:
        return None
    return Summariser(
        history,
        options,
        options.summary_model,
        builder.meter,
        builder.clipper,
        builder.limit,
        builder.summary_size,
    )


def _advance(history: History, options: Options) -> tuple[TurnState, WindowBuilder, Window]:
    """Build the window, and store its start if that has moved."""
    history.refresh()
    with history.one_look() as state:
        turn, asked = turn_state(history, options), history.last_question()
        question = asked and (asked.id, asked.time, state.floor)  # ids alone begin again after clear()
        if question != turn.question:
            turn = begin_turn(history, turn, question)
        builder = WindowBuilder(history, options, turn.workaround(state), turn.must_reply)
        window = builder.build()
    if not (turn.recovery and turn.recovery.is_guessing):
        limits = builder.limits if window.start or window.shrunk else ""
        if (window.start, window.shrunk, limits) != (state.start, state.shrunk, state.limits):
            history.set_state("checkpoint", start=window.start, shrunk=window.shrunk, limits=limits)
    return turn, builder, window


def _jump_if_covered(history: History, builder: WindowBuilder, window: Window) -> None:
    state = history.state()
    is_covered = max(state.summary.end, state.short_summary.end) > builder.summary.end
    if is_covered and (state.start, state.floor) == (builder.state.start, builder.state.floor):
        history.set_state("checkpoint", start=window.start, shrunk=window.shrunk, limits=builder.limits)


def _should_summarise(turn: TurnState, window: Window) -> bool:
    is_guess = turn.recovery is not None and turn.recovery.is_guessing
    return (
        bool(window.absent)
        and turn.options.auto_compact not in (False, "after")
        and not is_guess
        and "summary" not in window.without
    )


def _announce(turn: TurnState, builder: WindowBuilder, window: Window) -> None:
    """Say, once in a turn, what its requests lack and which other chats they quote."""
    if window.sent and turn.is_first("question"):
        notify_if_clipped(window.turn[0])
    for part, text in builder.shortfalls.items():
        if turn.is_first(part):
            notify("left_out", text)
    chats = list({each.session_id: short_title(each) for each in window.excerpts if each.elsewhere}.values())
    if chats and turn.is_first("excerpts"):
        more = f" and {len(chats) - CHATS_NAMED} more" if len(chats) > CHATS_NAMED else ""
        notify("recalled", f"Recalled from {', '.join(chats[:CHATS_NAMED])}{more}", logging.INFO)
