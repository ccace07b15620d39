"""How much a model can read: what it says of itself, and what its overflow errors have taught."""

import contextlib
import time
from pathlib import Path

from longtalk.util._base.folders import data_folder
from longtalk.util.llm.models import Model, model_key, setting

LARGEST_DEFAULT_BUDGET = 32_000
BUDGET_FOR_UNKNOWN_WINDOW = 16_000
LARGEST_REPLY_ROOM = 8_000
FITS_EVERY_MODEL = 1500  # tokens
# An overflow can only lower a limit. Forgetting it is how a window that has grown gets noticed.
LEARNED_SECONDS = 3600
SAVED_SECONDS = 7 * 24 * 3600

_learned: dict[str, tuple[int, float]] = {}  # by model: its window, and when that is forgotten
_files: dict[str, Path] = {}


def context_window(model: Model | None) -> int | None:
    """The most tokens that the model takes, if anything is known of that."""
    if model is None:
        return None
    stated = (getattr(model, "profile", None) or {}).get("max_input_tokens")
    options = setting(model, "options")  # where `bind` puts Ollama's settings
    asked = options.get("num_ctx") if isinstance(options, dict) else setting(model, "num_ctx", "n_ctx")
    learned, expires = _learned.get(model_key(model), (None, 0))
    sizes = (stated, asked, learned if expires > time.time() else None)
    return min((size for size in sizes if isinstance(size, int) and size > 0), default=None)


def request_limit(model: Model | None, window: int | None = None) -> int | None:
    """The largest request that leaves the model room to reply, in `window` or in its own."""
    window = window or context_window(model)
    if window is None:
        return None
    longest_reply = setting(model, "max_tokens", "num_predict")
    if isinstance(longest_reply, int) and longest_reply > 0:
        return window - min(longest_reply, window // 2)
    return window - min(LARGEST_REPLY_ROOM, window // 4)


def budget_for(model: Model | None, asked: int | None = None) -> int:
    """The budget that was asked for, or the default one, as far as the model takes it."""
    limit = request_limit(model)
    if limit is None:
        return asked or BUDGET_FOR_UNKNOWN_WINDOW
    return min(asked or LARGEST_DEFAULT_BUDGET, limit)


def remember_limit(model: Model, tokens: int) -> None:
    """Note that the window of this model, on this server, holds `tokens`."""
    key = model_key(model)
    _learned[key] = tokens, time.time() + (SAVED_SECONDS if key in _files else LEARNED_SECONDS)
    if file := _files.get(key):
        # A limit that can't be saved costs one more rejected request in the next run.
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{tokens}\n", encoding="ascii")


def keep_limit_between_runs(model: Model, *, afresh: bool) -> None:
    """Take up the limit that earlier runs learned, or drop it if `afresh`, and save later ones."""
    key = model_key(model)
    file = _files[key] = data_folder() / "limits" / key
    _learned.pop(key, None)
    with contextlib.suppress(OSError, ValueError):
        expires = file.stat().st_mtime + SAVED_SECONDS
        if afresh or expires < time.time():
            file.unlink()
        else:
            _learned[key] = int(file.read_text(encoding="ascii")), expires
