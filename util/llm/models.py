"""Telling LangChain's chat models apart, by the attributes that their clients have in common."""

import hashlib
import secrets
import traceback
import weakref
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from longtalk.util._base import sync

# A chat model, or what `bind` and its like make of one.
Model = Runnable[Any, Any]

_nameless: dict[int, str] = {}  # by id, since pydantic's objects have no hash


def setting(model: Model | None, *names: str) -> Any:
    """The first of these settings that has a value, be it bound to the model or the model's own."""
    bound = getattr(model, "kwargs", None)
    values = (bound.get(name) if isinstance(bound, dict) else None for name in names)
    return next(filter(None, values), None) or next(
        filter(None, (getattr(model, n, None) for n in names)), None
    )


def model_name(model: Model | None) -> str:
    name = setting(model, "model_name", "model")
    return name if isinstance(name, str) else ""


def server_of(model: Model | None) -> str:
    """The server's address, or the client's class if it uses its provider's own."""
    url = setting(model, "openai_api_base", "azure_endpoint", "anthropic_api_url", "base_url")
    return str(url or type(unbound(model)).__name__)


def model_key(model: Model | None) -> str:
    """The same for all objects that stand for one model on one server. A hash, as a URL may hold a key."""
    if model is None:
        return ""
    if name := model_name(model):
        return hashlib.sha256(ascii((server_of(model), name)).encode()).hexdigest()[:32]
    model = unbound(model)
    if id(model) not in _nameless:  # a model without a name stands for itself
        _nameless[id(model)] = secrets.token_hex(16)
        weakref.finalize(model, _nameless.pop, id(model), None)
    return _nameless[id(model)]


def configured(model: Model, config: RunnableConfig) -> Model:
    """The model that a configurable one becomes under `config`. Any other stays itself."""
    if prepare := getattr(type(model), "prepare", None):  # configurable_fields, configurable_alternatives
        chosen: Model = prepare(model, config)[0]
        return chosen
    if choose := getattr(type(model), "_model", None):  # init_chat_model, which has no public way to ask
        return choose(model, config) if callable(choose) else model
    return model


def raised_by(error: BaseException) -> Model | None:
    """The chat model whose call raised this. Behind a fallback, that is not the model that was asked."""
    from langchain_core.language_models import BaseChatModel  # slow to import, but loaded if one has raised

    cause: BaseException | None = error
    found = None
    while cause and not found:
        owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(cause.__traceback__))
        found = [owner for owner in owners if isinstance(owner, BaseChatModel)]
        cause = cause.__cause__
    return found[-1] if found else None


async def invoke_unstreamed(model: Model, request: Any, config: RunnableConfig) -> Any:
    return await sync.invoke(model.bind(**off) if (off := streaming_off(model)) else model, request, config)


def streaming_off(model: Model) -> dict[str, Any]:
    """A chat model streams even under `invoke` when its run is watched by `astream_events`."""
    return {"stream": False} if hasattr(type(unbound(model)), "_should_stream") else {}


def unbound(model: Any) -> Any:
    while (inner := getattr(model, "__dict__", {}).get("bound")) is not None:
        model = inner
    return model
