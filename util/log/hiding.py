"""The state that a session has once some of its messages are hidden. Nothing here writes."""

from dataclasses import replace

from longtalk.util.log.protocol import Log
from longtalk.util.log.reading import advance, read_state, visible_backwards
from longtalk.util.log.state import State


def hidden_below(log: Log, state: State, floor: int, cleared: bool) -> State:
    """The state without the messages below the id `floor`."""
    # A /clear also takes back the facts of messages that were trimmed away before it.
    remembered = () if cleared else state.remembered
    return _recounted(log, replace(state, floor=floor, cleared=cleared)).changed(remembered=remembered)


def hidden_from(log: Log, state: State, first_id: int, keep_summary: bool) -> State:
    """The state without the message `first_id` and all after it: as it was then, if that can be."""
    before = read_state(log, first_id)
    if before.floor != state.floor:
        # Messages were trimmed away since, and the summary of that time would bring them back.
        before = _recounted(log, state, first_id)
    summaries = state.summary, state.short_summary
    if (
        keep_summary
        and summaries != (before.summary, before.short_summary)
        and all(each.end <= first_id for each in summaries)
    ):
        kept = ("summary", "short_summary", "start", "shrunk", "limits")
        before = before.changed(**{name: getattr(state, name) for name in kept})
    remembered = tuple(each for each in state.remembered if each < first_id)
    return _with_lasting(before, state).changed(remembered=remembered)


def uncleared(log: Log, state: State) -> State:
    """The state from before the last /clear."""
    return _with_lasting(read_state(log, state.floor), state)


def _with_lasting(earlier: State, state: State) -> State:
    """Going back in time neither changes the user's settings nor refunds tokens."""
    return replace(
        earlier, **state.settings, usage=state.usage, workaround=state.workaround, erasures=state.erasures
    )


def _recounted(log: Log, state: State, before: int | None = None) -> State:
    """A summary may tell of the hidden messages, so it goes with them, and the window starts afresh."""
    counted = advance(State(), reversed(list(visible_backwards(log, state, before))))
    kept = replace(
        counted, floor=state.floor, cleared=state.cleared, lead=state.lead, withheld=state.withheld
    )
    return _with_lasting(kept, state)
