"""`longtalk models`: what the server offers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from longtalk.app.cli.options import JSON_OPTION, SERVER_OPTIONS, with_settings

if TYPE_CHECKING:
    from longtalk.app.cli.terminal.screen import Screen
    from longtalk.app.settings import Settings


@click.command()
@JSON_OPTION
@with_settings(SERVER_OPTIONS)
def models(screen: Screen, settings: Settings, as_json: bool) -> None:
    """List the server's models, or with -m PROVIDER another's."""
    from longtalk.app.cli.sessions import print_json
    from longtalk.app.models.listing import offered_models
    from longtalk.app.models.resolving import resolve, unused_key_advice

    endpoint = resolve(settings)
    if endpoint.from_dotenv:
        screen.warn(endpoint.announcement)
    with screen.waiting("Asking the server…"):
        offered = offered_models(endpoint)
    if as_json:
        print_json([each._asdict() for each in offered])
    elif any(each.window for each in offered):
        screen.table(["MODEL", "WINDOW"], [(each.name, each.window or "") for each in offered])
    else:
        screen.table(["MODEL"], [[each.name] for each in offered])
    if advice := unused_key_advice(settings, endpoint):
        screen.warn(advice)


COMMANDS = [models]
