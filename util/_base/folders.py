"""Where longtalk keeps its files."""

import os
from pathlib import Path

import platformdirs


def config_folder() -> Path:
    return _home() or platformdirs.user_config_path("longtalk", appauthor=False)


def data_folder() -> Path:
    return _home() or platformdirs.user_data_path("longtalk", appauthor=False)


def model_folder() -> Path:
    """Models are large and the same for everyone, so LONGTALK_HOME doesn't move them."""
    return platformdirs.user_cache_path("longtalk", appauthor=False) / "models"


def _home() -> Path | None:
    home = os.environ.get("LONGTALK_HOME")
    return Path(home).expanduser() if home else None
