"""Which session the command opens."""

import shlex

import click

from longtalk.app.cli.sessions import Sessions
from longtalk.app.cli.terminal.screen import Screen
from longtalk.app.cli.wording import folded
from longtalk.app.settings import Settings
from longtalk.util.errors import UsageError
from longtalk.util.log.protocol import new_session_id


def first_session(screen: Screen, settings: Settings, last: bool, pick: bool) -> str:
    """`last` is --continue, and `pick` is --resume."""
    given = {"--continue": last, "--resume": pick, "--session": settings.sources["session"] == "--session"}
    if len(flags := [flag for flag in given if given[flag]]) > 1:
        raise UsageError(f"{flags[0]} and {flags[1]} each choose the session. Give one of them.")
    stored = Sessions(screen, settings)
    if last or pick:
        if sessions := stored.latest():
            if chosen := sessions[0].id if last else stored.pick(sessions):
                return chosen
            raise click.Abort
        screen.note("There is no session to continue, so this is a new one.")
    if settings.session is None:
        return new_session_id()
    if not stored.backend.log(settings.session).stamp():
        _warn_if_title(screen, stored, settings.session)
    return settings.session


def _warn_if_title(screen: Screen, stored: Sessions, wanted: str) -> None:
    words = folded(wanted)
    if titled := next((each for each in stored.latest() if folded(each.title) == words), None):
        screen.warn(
            f"--session takes an id, so this is a new session. For the one titled {titled.title!r}, "
            f"give --session {shlex.quote(titled.id)}."
        )
