"""How much a model can read: what it says of itself, and what its overflow errors have taught."""

import contextlib
import hashlib
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from longtalk.util._base.folders import data_folder

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

LARGEST_DEFAULT_BUDGET = 32_000
BUDGET_FOR_UNKNOWN_WINDOW = 16_000
LARGEST_REPLY_ROOM = 8_000
# An overflow can only lower a limit. Forgetting it is how a window that has grown gets noticed.
SAVED_LIMIT_SECONDS = 7 * 24 * 3600

_Identity = tuple[str, str] | int
_learned: dict[_Identity, int] = {}
_files: dict[_Identity, Path] = {}


def context_window(model: "BaseChatModel") -> int | None:
    """The most tokens that the model takes, if anything is known of that."""
    stated = (getattr(model, "profile", None) or {}).get("max_input_tokens")
    return min(filter(None, (stated, _learned.get(_identity(model)))), default=None)


def request_limit(model: "BaseChatModel") -> int | None:
    """The largest request that leaves the model room to reply."""
    window = context_window(model)
    if window is None:
        return None
    longest_reply = getattr(model, "max_tokens", None)
    if isinstance(longest_reply, int) and longest_reply > 0:
        return window - min(longest_reply, window // 2)
    return window - min(LARGEST_REPLY_ROOM, window // 4)


def default_budget(model: "BaseChatModel") -> int:
    limit = request_limit(model)
    return BUDGET_FOR_UNKNOWN_WINDOW if limit is None else min(limit, LARGEST_DEFAULT_BUDGET)


def budget_for(model: "BaseChatModel", asked: int | None) -> int:
    """The budget that was asked for, as far as the model takes it."""
    if asked is None:
        return default_budget(model)
    return min(asked, request_limit(model) or asked)


def remember_limit(model: "BaseChatModel", tokens: int) -> None:
    """Note that the window of this model, at this endpoint, holds `tokens`."""
    identity = _identity(model)
    _learned[identity] = tokens
    if isinstance(identity, int):
        weakref.finalize(model, _learned.pop, identity, None)
    if file := _files.get(identity):
        # A limit that can't be saved costs one more rejected request in the next run.
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{tokens}\n", encoding="ascii")


def keep_limit_between_runs(model: "BaseChatModel", *, afresh: bool) -> None:
    """Take up the limit that earlier runs learned, or drop it if `afresh`, and save later ones."""
    identity = _identity(model)
    # Hashed, because a URL is no file name and may hold a password.
    file = _files[identity] = (
        data_folder() / "limits" / hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    )
    _learned.pop(identity, None)
    with contextlib.suppress(OSError, ValueError):
        if afresh or time.time() - file.stat().st_mtime > SAVED_LIMIT_SECONDS:
            file.unlink()
        elif (tokens := int(file.read_text(encoding="ascii"))) > 0:
            _learned[identity] = tokens


def _identity(model: "BaseChatModel") -> _Identity:
    """Endpoint and name, as LangChain's models spell them; a model without a name stands for itself."""
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    url = getattr(model, "openai_api_base", None) or getattr(model, "base_url", None)
    return (str(url or type(model).__name__), name) if isinstance(name, str) else id(model)
