"""What a server can tell about its models.

The window that counts is the one a model was loaded with, often a small part of what it was trained for.
Ollama drops whatever exceeds it without a word, so no error would ever teach it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import openai

from longtalk.app.models.endpoint import OPENAI, Endpoint, is_ollama_cloud
from longtalk.util._base.logging import logger

PROBE_SECONDS = 3
LOAD_SECONDS = 300
SMALLEST_DEFAULT = 4096  # tokens, in Ollama and in LM Studio
RAISE_NUM_CTX = "For a larger window, start it with OLLAMA_CONTEXT_LENGTH, or set num_ctx in a Modelfile."


@dataclass(frozen=True)
class Abilities:
    window: int | None = None
    uses_tools: bool | None = None
    cuts_silently: bool = False  # the window is certain, and no error would tell of a request beyond it


def ask_abilities(client: openai.OpenAI, endpoint: Endpoint, model: str) -> Abilities:
    """What the server will say; a failure here is left for the first real request to report."""
    if endpoint.preset and not endpoint.preset.self_hosted:
        return Abilities()
    if endpoint.provider != OPENAI:
        readers = [_READERS[endpoint.provider]]
    else:
        readers = list(_READERS.values()) if endpoint.is_nearby else [_vllm]
    try:
        return next(filter(None, (read(client, model) for read in readers)), Abilities())
    except openai.APIConnectionError:
        return Abilities()


def _vllm(client: openai.OpenAI, model: str) -> Abilities | None:
    for entry in objects_at(_ask(client, "models"), "data"):
        if entry.get("id") == model and (window := size_at(entry, "max_model_len")):
            return Abilities(window)
    return None


def _llamacpp(client: openai.OpenAI, model: str) -> Abilities | None:
    window = size_at(_ask(client, _beside_v1(client, "props")), "default_generation_settings", "n_ctx")
    return Abilities(window) if window else None


def _lmstudio(client: openai.OpenAI, model: str) -> Abilities | None:
    def find() -> tuple[dict[str, Any] | None, int | None]:
        for entry in objects_at(_ask(client, _beside_v1(client, "api/v1/models")), "models"):
            for instance in objects_at(entry, "loaded_instances"):
                if model in (entry.get("key"), instance.get("id")):
                    return entry, size_at(instance, "config", "context_length")
            if model == entry.get("key"):
                return entry, None
        return None, None

    entry, window = find()
    if entry and not window:
        # A completion loads the model as a chat would. One loaded by the route for that is never unloaded.
        _load(client, model, "completions", {"prompt": "Hi", "max_tokens": 1})
        window = find()[1] or min(SMALLEST_DEFAULT, size_at(entry, "max_context_length") or SMALLEST_DEFAULT)
    return Abilities(window) if entry else None


def _ollama(client: openai.OpenAI, model: str) -> Abilities | None:
    running = _ask(client, _beside_v1(client, "api/ps"))
    if not isinstance(running, dict) or "models" not in running:
        return None
    card = _ask(client, _beside_v1(client, "api/show"), {"model": model})
    capabilities = _dig(card, "capabilities")
    uses_tools = "tools" in capabilities if isinstance(capabilities, list) else None
    family = _dig(card, "model_info", "general.architecture")
    trained = size_at(card, "model_info", f"{family}.context_length")
    if is_ollama_cloud(model) or _dig(card, "remote_host"):  # it runs elsewhere, at its full size
        return Abilities(trained, uses_tools)

    if setting := re.search(r"\bnum_ctx\s+(\d+)", str(_dig(card, "parameters"))):
        window: int | None = int(setting[1])
    else:
        # The default depends on the machine, and shows only in a loaded model. Another client may have
        # loaded it at another size, which our first request would undo, so it is loaded in any case.
        if card:
            _load(client, model, _beside_v1(client, "api/generate"), {"stream": False})
            running = _ask(client, _beside_v1(client, "api/ps"))
        window = _loaded_window(running, model)
    size = window or SMALLEST_DEFAULT
    return Abilities(min(size, trained or size), uses_tools, cuts_silently=bool(window))


def _loaded_window(running: object, model: str) -> int | None:
    names = model.lower(), f"{model.lower()}:latest"
    entries = (entry for entry in objects_at(running, "models") if str(entry.get("name")).lower() in names)
    return size_at(next(entries, None), "context_length")


def _load(client: openai.OpenAI, model: str, url: str, body: dict[str, object]) -> None:
    logger.info("Loading %s", model)
    with suppress(openai.APITimeoutError):
        _ask(client, url, {"model": model, **body}, LOAD_SECONDS)


_READERS: dict[str, Callable[[openai.OpenAI, str], Abilities | None]] = {
    "vllm": _vllm,
    "llamacpp": _llamacpp,
    "lmstudio": _lmstudio,
    "ollama": _ollama,
}


def _ask(client: openai.OpenAI, url: str, body: object = None, seconds: float = PROBE_SECONDS) -> object:
    """The answer, or None if this kind of server has no such page."""
    try:
        if body is None:
            return client.get(url, cast_to=object, options={"timeout": seconds})
        return client.post(url, cast_to=object, body=body, options={"timeout": seconds})
    except (openai.APIStatusError, ValueError):
        return None


def _beside_v1(client: openai.OpenAI, path: str) -> str:
    return f"{str(client.base_url).rstrip('/').removesuffix('/v1')}/{path}"


def _dig(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def size_at(value: object, *keys: str) -> int | None:
    size = _dig(value, *keys)
    return size if isinstance(size, int) and size > 0 else None


def objects_at(value: object, key: str) -> list[dict[str, Any]]:
    items = _dig(value, key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
