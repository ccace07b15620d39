"""Which models a chat uses: the configured ones, or those that its session keeps."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from longtalk import UsageError
from longtalk.app.cli.chat.trust import Trust
from longtalk.app.models.endpoint import EMBEDDED, OPENAI, Endpoint
from longtalk.app.models.resolving import resolve, split_name, unused_key_advice
from longtalk.app.settings import Settings
from longtalk.app.settings.options import overlaid, read_option
from longtalk.app.settings.places import Place
from longtalk.util.internal import logger


@dataclass(frozen=True)
class ModelChoice:
    chat: Endpoint
    summary: Endpoint | None = None
    embedding: Endpoint | None = None
    window: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    from_session: bool = False  # nothing but the session names the chat's server

    def to_client(self) -> dict[str, Any]:
        """What a session keeps of it, in `State.client`. That is never a key."""
        return self.chat.to_json() | {"options": dict(self.options)}


def configured_choice(settings: Settings) -> ModelChoice:
    chat = resolve(settings)
    if advice := unused_key_advice(settings, chat):
        logger.warning("%s", advice)
    return _with_helpers(
        settings, ModelChoice(chat, window=settings.context_window, options=settings.options)
    )


def kept_choice(
    settings: Settings, client: Mapping[str, Any], trust: Trust, heed_flags: bool
) -> ModelChoice | None:
    """The model, server and options that a session keeps, as far as no flag says otherwise."""
    kept = Endpoint.from_json(client)
    if kept is None:
        return None
    flags = {entry.name for entry in settings.entries if entry.place is Place.FLAGS and heed_flags}
    options = overlaid(_kept_options(client), settings.options_given(Place.FLAGS) if heed_flags else {})

    if "base_url" in flags or ("model" in flags and not _stays_on_server(kept, settings.model)):
        choice = configured_choice(settings)
        # A server that has moved has the same models, which can't be said of a provider's.
        if "model" not in flags and not kept.is_embedded and (not kept.preset or kept.preset.self_hosted):
            choice = replace(choice, chat=replace(choice.chat, model=kept.model))
        return replace(choice, options=options)
    if "model" in flags:
        kept = replace(kept, model=split_name(settings.model)[1])

    configured = _resolved(settings)
    if configured and configured.address == kept.address:
        chat = configured if kept.is_embedded else replace(configured, model=kept.model)
        from_session = chat.server != configured.server and "model" not in flags
    else:
        chat, from_session = _with_key(settings, kept, trust), True
    is_configured = configured is not None and not from_session and configured.model in (None, chat.model)
    if not is_configured and (from_session or "model" not in flags):
        logger.warning("This session goes on with %s. To change that: -m PROVIDER:NAME", chat.label)
    window = settings.context_window if is_configured or "context_window" in flags else None
    return _with_helpers(
        settings, ModelChoice(chat, window=window, options=options, from_session=from_session), flags
    )


def switched_choice(settings: Settings, choice: ModelChoice, name: str) -> ModelChoice:
    """After `/model NAME`. Vectors are tied to their model, so the embeddings don't move."""
    if choice.from_session and _stays_on_server(choice.chat, name):
        return replace(choice, chat=replace(choice.chat, model=split_name(name)[1]), window=None)
    return _with_helpers(settings, ModelChoice(resolve(settings, name), options=choice.options))


def _stays_on_server(endpoint: Endpoint, name: str | None) -> bool:
    """Whether `name` means a model on this server. "openai:" is the way back to the configured one."""
    provider = split_name(name)[0]
    return not endpoint.is_embedded and (provider is None or provider == endpoint.provider != OPENAI)


def _with_helpers(settings: Settings, choice: ModelChoice, flags: Collection[str] = ()) -> ModelChoice:
    """Add the models for summaries and embeddings, which read the session too."""

    def helper(setting: str, name: str | None) -> Endpoint | None:
        if not choice.from_session:
            return resolve(settings, name)
        if setting in flags:
            if name is None and not choice.chat.is_embedded:
                return choice.chat
            stays = _stays_on_server(choice.chat, name)
            return replace(choice.chat, model=split_name(name)[1]) if stays else resolve(settings, name)
        # A session that keeps away from the configured server must not reach it by these.
        endpoint = _resolved(settings, name)
        return (
            endpoint if endpoint and (endpoint.is_embedded or endpoint.server == choice.chat.server) else None
        )

    return replace(
        choice,
        summary=helper("summary_model", settings.summary_model) if settings.summary_model else None,
        embedding=helper("embeddings", None) if settings.embeddings not in (None, EMBEDDED) else None,
    )


def _with_key(settings: Settings, kept: Endpoint, trust: Trust) -> Endpoint:
    """The kept endpoint, with a key that the settings mean for its address or that has gone there before."""
    if kept.is_embedded:
        return kept
    named = _resolved(settings, f"{kept.provider}:{kept.model or ''}")
    if named and named.address == kept.address:
        return named
    if kept.is_masked:
        raise UsageError(
            f"This session uses {kept.label}, but keeps no password. Give that --base-url again."
        )
    keys = [entry for entry in settings.entries if entry.name == "api_key"]
    key = next((key for entry in keys if trust.has_had_key(kept, key := str(entry.value).strip())), None)
    if key is None and kept.preset and not kept.preset.self_hosted:
        raise UsageError(
            f"This session uses {kept.label}, and no key is set for that. Set {kept.preset.key_variables[0]} "
            f"and give --base-url {kept.base_url}, or choose another model with -m PROVIDER:NAME."
        )
    if key is None and keys and not kept.is_nearby:
        logger.warning(
            "None of your keys has gone to this server before. To send one, name it with --base-url."
        )
    return replace(kept, key=key)


def _resolved(settings: Settings, name: str | None = None) -> Endpoint | None:
    """None if the settings give no usable endpoint, which matters little to a session that has its own."""
    with suppress(UsageError):
        return resolve(settings, name)
    return None


def _kept_options(client: Mapping[str, Any]) -> dict[str, Any]:
    """Checked like any others, as the session may come from someone else's backup."""
    stored = client.get("options")
    options: dict[str, Any] = {}
    for name, value in stored.items() if isinstance(stored, dict) else ():
        try:
            options.update([read_option(name, value, "This session")])
        except UsageError as error:
            logger.warning("Skipped an option. %s", error)
    return options
