"""`longtalk memories`: what is known of the user, and changing it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from longtalk.app.cli.options import JSON_OPTION, STORE_OPTIONS, with_settings

if TYPE_CHECKING:
    from longtalk.app.cli.terminal.screen import Screen
    from longtalk.app.settings import Settings


@click.command()
@click.argument("words", metavar="[add TEXT | edit N TEXT | remove N]", nargs=-1)
@JSON_OPTION
@with_settings(STORE_OPTIONS)
def memories(screen: Screen, settings: Settings, words: tuple[str, ...], as_json: bool) -> None:
    """List what is remembered of you, or change it."""
    from longtalk import UsageError
    from longtalk.app.cli.memories import Memories
    from longtalk.app.cli.sessions import print_json, store_for

    known = Memories(screen, settings, store_for(settings))
    if words and settings.storage == "memory":
        raise UsageError("A fact in memory is gone when the command ends. Use --storage file.")
    if words:
        known.change(" ".join(words))
    if as_json:
        print_json(known.as_json())
    elif not words:
        known.show()
