"""Which server and model the settings mean, and which key may go there. Nothing here uses the network."""

import difflib
import os
import re
from dataclasses import replace

from longtalk.app.models.endpoint import EMBEDDED, OPENAI, Endpoint, is_url
from longtalk.app.settings import Settings
from longtalk.app.settings.places import GivenValue, Place
from longtalk.app.settings.presets import PRESETS
from longtalk.util._base.secrets import mask_secrets, mask_url
from longtalk.util.errors import UsageError


def resolve(settings: Settings, name: str | None = None) -> Endpoint:
    """The endpoint of the configured model, or of `name`, which keeps the provider unless it names one."""
    provider, model = split_name(settings.model)
    chooser = next(iter(_entries(settings, "model")), None)
    if name and split_name(name)[0]:
        (provider, model), chooser = split_name(name), None
    elif name:
        provider, model = None if provider == EMBEDDED else provider, name
    elif provider == EMBEDDED and _flag_overrules_embedded(settings):
        provider, model = None, None
    dotenv_chose_provider = bool(provider and chooser and chooser.place is Place.DOTENV)
    if provider == EMBEDDED:
        return Endpoint(EMBEDDED, model, from_dotenv=dotenv_chose_provider and model is not None)

    urls = _meant_for(provider or OPENAI, "base_url", settings)
    keys = _meant_for(provider or OPENAI, "api_key", settings)
    if not (provider or urls or keys):
        if model:
            raise _no_endpoint(model, chooser.source if chooser and not name else None)
        return Endpoint(EMBEDDED)
    url = _checked_url(urls[0]) if urls else _default_url(provider or OPENAI)
    if any(entry.place is Place.CONFIG and _tidy_url(entry) != url for entry in urls):
        keys = [key for key in keys if key.place is not Place.CONFIG]  # it is for the URL beside it
    if dotenv_chose_provider and (provider != OPENAI or _own_provider(settings) not in (None, OPENAI)):
        from_dotenv = True
    elif urls:
        from_dotenv = _only_dotenv([entry for entry in urls if _tidy_url(entry) == url])
    else:
        # A key alone is enough to turn from the embedded model to OpenAI.
        from_dotenv = (provider is None or dotenv_chose_provider) and _only_dotenv(keys)
    return _complete(Endpoint(provider or OPENAI, model, url, from_dotenv=from_dotenv), keys, settings)


def unused_key_advice(settings: Settings, endpoint: Endpoint) -> str | None:
    """How to use a provider's key that is set, if the embedded model runs for want of another choice."""
    if not endpoint.is_embedded or settings.model:
        return None
    for key in _entries(settings, "api_key"):
        for name, preset in PRESETS.items():
            if key.spelling in preset.key_variables and not preset.self_hosted:
                choice = name if preset.default_model else f"{name}:MODEL"
                address = " --base-url URL" if preset.domains else ""
                return f"{key.source} is set. To use it in place of the embedded model: -m {choice}{address}"
    return None


def _default_url(provider: str) -> str:
    preset = PRESETS[provider]
    if preset.domains:
        raise UsageError(f"{provider} needs your account's address. Give --base-url {preset.base_url}")
    host = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'") if provider == "ollama" else ""
    if not host:
        return preset.base_url
    return _checked_url(GivenValue("base_url", _ollama_url(host), Place.ENVIRONMENT, "OLLAMA_HOST"))


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST as Ollama reads it. The server listens there, so it may be no more than `0.0.0.0`."""
    scheme, has_scheme, rest = host.rpartition("://")
    address, slash, path = rest.rstrip("/").removesuffix("/v1").partition("/")
    if address.count(":") > 1 and "[" not in address and "@" not in address:
        address = f"[{address}]"
    address = re.sub(r"^(0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "localhost", address, count=1)
    port = "" if has_scheme or re.search(r":\d+$", address) else ":11434"
    return f"{scheme or 'http'}://{address}{port}{slash}{path}/v1"


def _complete(endpoint: Endpoint, keys: list[GivenValue], settings: Settings) -> Endpoint:
    """Add the key, and the provider's default model if none is named."""
    preset = endpoint.preset
    if preset and endpoint.provider == OPENAI:
        keys = [
            entry for entry in settings.entries if entry in keys or entry.spelling in preset.key_variables
        ]
    usable = [key for key in keys if key.place is Place.DOTENV or not endpoint.from_dotenv]
    if not usable and preset and not preset.self_hosted and endpoint.base_url == preset.base_url:
        if keys:
            raise UsageError(
                f"Only .env chooses {endpoint.label}, so it doesn't get {keys[0].source}. "
                "Put a key in .env, or make the choice yourself with --model and --base-url."
            )
        raise UsageError(f"{endpoint.label} needs a key. Set {preset.key_variables[0]}, or use -m local.")
    deployment = re.search(r"/openai/deployments/([^/?]+)", endpoint.base_url or "")  # Azure's older form
    model = endpoint.model or (deployment[1] if deployment else preset.default_model if preset else None)
    return replace(endpoint, model=model, key=_checked_key(usable[0]) if usable else None)


def split_name(name: str | None) -> tuple[str | None, str | None]:
    """Provider and model. A colon after anything but a provider is part of the name, as in `qwen3:8b`."""
    prefix, _, rest = (name or "").strip().partition(":")
    provider = prefix.lower().replace(".", "")
    return (provider, rest.strip() or None) if provider in (EMBEDDED, *PRESETS) else (None, name)


def _entries(settings: Settings, name: str) -> list[GivenValue]:
    return [entry for entry in settings.entries if entry.name == name]


def _own_provider(settings: Settings) -> str | None:
    """The provider that the user's settings would name without .env."""
    models = (entry for entry in _entries(settings, "model") if entry.place is not Place.DOTENV)
    return next((split_name(str(entry.value))[0] for entry in models), None)


def _only_dotenv(entries: list[GivenValue]) -> bool:
    return all(entry.place is Place.DOTENV for entry in entries)


def _flag_overrules_embedded(settings: Settings) -> bool:
    flags = {entry.name for entry in settings.entries if entry.place is Place.FLAGS}
    return "base_url" in flags and "model" not in flags


def _meant_for(provider: str, name: str, settings: Settings) -> list[GivenValue]:
    """The URLs or keys that were set for this provider, so that none goes to another."""
    return [entry for entry in _entries(settings, name) if _is_meant_for(provider, entry, settings)]


def _is_meant_for(provider: str, entry: GivenValue, settings: Settings) -> bool:
    if entry.place is not Place.CONFIG and entry.name == "api_key":
        return entry.spelling in PRESETS[provider].key_variables
    if entry.spelling in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        return provider == OPENAI
    # The rest go with the model named beside them; outside a file, failing that, with the model in force.
    beside = next(
        (str(model.value) for model in _entries(settings, "model") if model.place is entry.place), None
    )
    owner = split_name(
        beside or (settings.model if entry.place in (Place.FLAGS, Place.ENVIRONMENT) else None)
    )[0]
    return provider == (OPENAI if owner in (None, EMBEDDED) else owner)


def _tidy_url(entry: GivenValue) -> str:
    """Without the path of one request, which people paste along. A query, such as Azure's, stays."""
    url, mark, query = str(entry.value).strip().partition("?")
    url = url.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
    if url.count("/") == 2 and url.endswith(PRESETS["azure"].domains):  # as Azure's portal shows it
        url += "/openai/v1"
    return url + mark + query


def _checked_url(entry: GivenValue) -> str:
    url = _tidy_url(entry)
    if not is_url(url):
        shown = mask_secrets(mask_url(url))  # as one URL first, since its password may hold a space
        raise UsageError(f"{entry.source} must be a URL such as http://localhost:8000/v1, not {shown!r}.")
    return url


def _checked_key(entry: GivenValue) -> str:
    key = str(entry.value).strip()
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise UsageError(
            f"{entry.source} holds a space or another character that no key has. Paste the key again."
        )
    return key


def _no_endpoint(model: str, source: str | None) -> UsageError:
    prefix, colon, _ = model.partition(":")
    nearest = difflib.get_close_matches(prefix, [EMBEDDED, *PRESETS], n=1, cutoff=0.75) if colon else []
    advice = (
        f"Did you mean the provider {nearest[0]!r}?"
        if nearest
        else "Write it as provider:model (such as ollama:qwen3), or give --base-url or OPENAI_API_KEY."
    )
    return UsageError(f"No server is set for the model {model!r}{f' ({source})' if source else ''}. {advice}")
