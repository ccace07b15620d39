"""The working folder may be someone else's, and so may the endpoint that only its .env names.

Such an endpoint gets what was said to it, and the rest only once the user has agreed.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

from longtalk.app.cli.line_files import LineFile, always_pins
from longtalk.app.models.endpoint import Endpoint
from longtalk.util._base.logging import logger
from longtalk.util.errors import LongtalkError
from longtalk.util.log.state import State

_ORIGIN = "dotenv:"


class Trust:
    def __init__(self, endpoints: Sequence[Endpoint], confirm: Callable[[str], bool]) -> None:
        self._confirm = confirm
        self._agreed = LineFile("trusted.txt")
        self._declined = False
        self._untrusted = [each for each in endpoints if each.from_dotenv]
        for announcement in dict.fromkeys(each.announcement for each in self._untrusted):
            logger.warning("%s", announcement)
        # Hashed, because a URL may hold a password.
        places = sorted({each.base_url or each.label for each in self._untrusted})
        self._name = (
            hashlib.sha256(ascii((str(Path.cwd()), places)).encode()).hexdigest()[:32] if places else ""
        )

    def admit(self, state: State) -> str | None:
        """Raise unless this session may go to the endpoints. Returns the origin to record in it."""
        own = _ORIGIN + self._name
        origin = state.origin
        if self._untrusted and state == State(title=state.title, origin=origin):
            return own
        if self._untrusted and origin != own and not self._agrees():
            raise LongtalkError(
                "This session began elsewhere, and only the .env here names the endpoint, so nothing was "
                "sent. Confirm it in a terminal, or name the endpoint yourself with --base-url or --model."
            )
        # Once another endpoint has had the session, it holds more than its first one was told.
        return None if origin and origin.startswith(_ORIGIN) and origin != own else origin

    def shared_pins(self) -> list[str]:
        pins = always_pins().read()
        if pins and self._untrusted and not self._declined and not self._agrees():
            logger.warning("Your --always pins are not sent to the endpoint that .env names.")
            self._declined = True
        return [] if self._declined else pins

    def _agrees(self) -> bool:
        if self._name in self._agreed.read():
            return True
        if not self._confirm(
            f"May {self._untrusted[0].label} get sessions begun elsewhere, and --always pins?"
        ):
            return False
        self._agreed.add(self._name)
        self._declined = False
        return True
