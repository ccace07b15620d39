"""The models that a server offers."""

from typing import NamedTuple

import openai

from longtalk.app.models.clients import make_clients
from longtalk.app.models.endpoint import EMBEDDED, OPENAI, Endpoint
from longtalk.app.models.probe import objects_at, size_at
from longtalk.util._base.secrets import mask_secrets
from longtalk.util.errors import UsageError
from longtalk.util.llm.failures import explain

LIST_SECONDS = 15
_LISTED_MODELS = 20
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")


class ListedModel(NamedTuple):
    name: str
    window: int | None = None  # if the list gives one


def offered_models(endpoint: Endpoint) -> list[ListedModel]:
    """Each under the name that `--model` takes."""
    if endpoint.is_embedded:
        from longtalk.app.models.embedded.sources import downloaded

        return [ListedModel(EMBEDDED), *(ListedModel(f"{EMBEDDED}:{source}") for source in downloaded())]
    prefix = "" if endpoint.provider == OPENAI else f"{endpoint.provider}:"
    offered = _listed(make_clients(endpoint)[0])
    if not offered:
        raise _none_listed(endpoint)
    return [each._replace(name=prefix + each.name) for each in offered]


def only_model(client: openai.OpenAI, endpoint: Endpoint) -> str:
    """The name of the server's one chat model."""
    names = [each.name for each in _listed(client) if "embed" not in each.name.lower()]
    if len(names) == 1:
        return names[0]
    if not names:
        raise _none_listed(endpoint)
    more = f" and {len(names) - _LISTED_MODELS} more" if len(names) > _LISTED_MODELS else ""
    shown = ", ".join(names[:_LISTED_MODELS])
    raise UsageError(f"{endpoint.label} has several models. Choose one with --model: {shown}{more}.")


def _listed(client: openai.OpenAI) -> list[ListedModel]:
    try:
        listing = client.get("models", cast_to=object, options={"timeout": LIST_SECONDS})
    except openai.NotFoundError:
        listing = None
    except (openai.APIError, ValueError) as error:
        # There is no model yet from which `explain` could learn the key.
        failure = explain(error, None)
        raise type(failure)(mask_secrets(str(failure), [client.api_key])) from None
    # Together sends the list with nothing around it.
    entries = objects_at({"data": listing} if isinstance(listing, list) else listing, "data")
    windows = {
        str(entry["id"]): next(filter(None, (size_at(entry, field) for field in _WINDOW_FIELDS)), None)
        for entry in entries
        if entry.get("id")
    }
    return [ListedModel(name, windows[name]) for name in sorted(windows) if name.isprintable()]


def _none_listed(endpoint: Endpoint) -> UsageError:
    return UsageError(
        f"{endpoint.label} lists no model. Check the URL (most end in /v1), or name one with --model."
    )
