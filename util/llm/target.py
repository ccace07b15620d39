"""What the model in use can take. Nothing is known of a client that isn't named here, so it gets all."""

import hashlib
import re
from typing import Any, Literal, NamedTuple

from longtalk.util.llm.models import Model, model_name, server_of, unbound

Api = Literal["anthropic", "responses", "chat", "ollama", ""]

_ANY_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_LONG_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_KIMI_ID = re.compile(r"functions\.[\w-]+:\d+")
_KIMI = re.compile("kimi|moonshot", re.IGNORECASE)


class Target(NamedTuple):
    api: Api = ""
    server: str = ""  # a short hash of the address and the API; empty if the model isn't known
    is_kimi: bool = False
    without: tuple[str, ...] = ()  # the parts that it has refused, as `Window.without` names them

    def takes_call_id(self, call_id: str, is_repeated: bool) -> bool:
        if self.is_kimi and _KIMI_ID.fullmatch(call_id):
            return True  # it reads the tool's name from the id
        pattern = _LONG_ID if self.api in ("anthropic", "responses") else _ANY_ID
        return not is_repeated and bool(pattern.fullmatch(call_id))


def target_of(model: Model | None, tools: list[dict[str, Any]]) -> Target:
    if model is None:
        return Target()
    api, server = _api_of(model, tools), server_of(model)
    digest = hashlib.sha256(ascii((api, server.rstrip("/"))).encode()).hexdigest()[:8]
    return Target(api, digest, bool(_KIMI.search(f"{model_name(model)} {server}")))


def _api_of(model: Model, tools: list[dict[str, Any]]) -> Api:
    client = unbound(model)
    classes = {kind.__name__ for kind in type(client).__mro__}
    if "BaseChatOpenAI" in classes:
        # The client decides for each request, and has no public way to ask it.
        request = {**(getattr(client, "model_kwargs", None) or {}), **getattr(model, "kwargs", {})}
        request |= {"tools": tools} if tools else {}
        return "responses" if getattr(client, "_use_responses_api", lambda _: False)(request) else "chat"
    if "ChatAnthropic" in classes:
        return "anthropic"
    return "ollama" if "ChatOllama" in classes else ""
