"""`/set`: the model's options, and the role."""

import difflib
import re

from longtalk import UsageError
from longtalk.app.cli.chat.chat import Chat
from longtalk.app.cli.chat.slash.arguments import unquoted
from longtalk.app.settings.options import LEVELS, NAMED, overlaid, read_assignment, show_option
from longtalk.app.settings.places import GivenValue, Place
from longtalk.app.settings.roles import read_role, role_names
from longtalk.app.settings.values import PARSERS

# People also write it as on the command line: `/set --option top_p=0.9`.
_ASSIGNMENT = re.compile(r"(?:-*option\s+)?-*([^\s=＝]*)\s*[=＝]?\s*(.*)", re.DOTALL)


def set_option(chat: Chat, text: str) -> None:
    """Alone it lists the options, and with only a name it shows that one."""
    name, value = _ASSIGNMENT.findall(text)[0]
    options = chat.models.choice.options
    if not text:
        names = list(dict.fromkeys([*NAMED, *options]))
    elif name.lower() == "role":
        _set_role(chat, unquoted(value))
        return
    else:
        _refuse_mistaken(name)
        name, read = read_assignment(f"{name}={'' if value == 'default' else value}", "/set")
        names = [name]
        if value:
            chat.set_options(options := overlaid(options, {name: read}))
    for each in names:
        chat.screen.line(f"{each} = {show_option(each, options[each]) if each in options else 'default'}")
    if not text:
        chat.screen.note("To change one: /set temperature 0.2. To unset it: /set temperature default")


def choices(chat: Chat) -> list[str]:
    """For completion."""
    names = dict.fromkeys([*NAMED, "role", *chat.models.choice.options])
    return [*names, *(f"reasoning {level}" for level in LEVELS), *(f"role {name}" for name in role_names())]


def _set_role(chat: Chat, name: str) -> None:
    if not name:
        chat.screen.line(", ".join(role_names()) or "There are no roles yet.")
        return
    chat.set_system(
        "" if name == "default" else read_role(GivenValue("role", name, Place.FLAGS, "/set role"))
    )
    chat.screen.note("The system prompt was changed.")


def _refuse_mistaken(name: str) -> None:
    """Any other name goes to the server, and most servers would pass over one of these in silence."""
    plain = name.lower().replace("-", "_")
    if plain in ("model", "system"):
        raise UsageError(f"Change that with /{plain}.")
    if plain in PARSERS and plain not in NAMED:
        raise UsageError(f"/set is for the model's options. Start longtalk with --{plain.replace('_', '-')}.")
    near = difflib.get_close_matches(plain, NAMED, n=1, cutoff=0.88) or [
        each for each in NAMED if plain == each[:4]
    ]
    if near and plain not in NAMED:
        raise UsageError(f"There is no option {name}. Did you mean {near[0]}?")
