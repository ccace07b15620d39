"""Ollama's own chat API."""

import json
from dataclasses import dataclass

from tests.support.providers.native import NativeServer, Piece, arguments_object, chat_call, written_tokens
from tests.support.server import request_tokens

_DEFAULT_NUM_CTX = 2048


@dataclass
class Cut:
    """A request that did not fit. Nothing is dropped if only its last message could have been."""

    sent: int
    read: int
    dropped: list[dict]


class OllamaServer(NativeServer):
    """Never complains of size, but drops the oldest messages until the rest fits `options.num_ctx`.

    `window` is the size the model was trained for, which caps `num_ctx`. `transcript` shows only the
    messages that are left, so a scripted reply forgets what the model would.
    """

    _path = "/api/chat"
    _streams_by_default = True
    _stream_type = "application/x-ndjson"

    def __init__(self, window=None, default="OK."):
        super().__init__(window, default)
        self.cuts = []

    def model(self, **options):
        from langchain_ollama import ChatOllama

        # This client never retries, so it has no `max_retries`.
        return ChatOllama(**{"model": "mock", "base_url": self.origin} | options)

    def tokens(self, request):
        return min(super().tokens(request), self._num_ctx(request))

    def _num_ctx(self, request):
        asked = (request.get("options") or {}).get("num_ctx") or _DEFAULT_NUM_CTX
        return min(asked, self.window or asked)

    def _fit(self, request):
        """The size as sent, and the indexes to drop. Like Ollama, this will part a call from its result."""
        sizes = [request_tokens({"messages": [_chat_message(message)]}) for message in request["messages"]]
        sent = left = sum(sizes) + request_tokens({"messages": [], "tools": request.get("tools")})
        dropped = set()
        for index, message in enumerate(request["messages"][:-1]):
            if left > self._num_ctx(request) and message["role"] != "system":
                dropped.add(index)
                left -= sizes[index]
        return sent, dropped

    def _as_chat(self, request):
        _, dropped = self._fit(request)
        kept = [_chat_message(m) for index, m in enumerate(request["messages"]) if index not in dropped]
        return {"messages": kept, "tools": request.get("tools")}

    def _check(self, request):
        sent, dropped = self._fit(request)
        if sent > self._num_ctx(request):
            self.cuts.append(
                Cut(sent, self.tokens(request), [request["messages"][i] for i in sorted(dropped)])
            )

    def _frame(self, event):
        return json.dumps(event) + "\n"

    def _error_body(self, status, message):
        return {"error": message}

    def _render(self, request, reply):
        def line(**fields):
            message = {"role": "assistant", "content": "", **fields}
            return {"model": request["model"], "created_at": "2026-01-01T00:00:00Z", "message": message}

        thinking = "" if request.get("think") is False else reply.reasoning
        calls = [{"function": {"name": c.name, "arguments": arguments_object(c)}} for c in reply.tool_calls]
        # Ollama says "stop" after tool calls too.
        end = {"done": True, "done_reason": reply.finish_reason or "stop"}
        end |= {"prompt_eval_count": self.tokens(request), "eval_count": written_tokens(reply), **reply.usage}
        deltas = [{"thinking": piece} for piece in reply.pieces(thinking)]
        deltas += [{"content": piece} for piece in reply.pieces(reply.text)]
        deltas += [{"tool_calls": [call]} for call in calls]
        whole = {"content": reply.text, "thinking": thinking, "tool_calls": calls}
        body = line(**{name: value for name, value in whole.items() if value}) | end
        return body, [*(Piece(line(**delta), done=False) for delta in deltas), line() | end]


def _chat_message(message):
    text = [{"text": message["content"]}] if message.get("content") else []
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return {
        "role": message["role"],
        "content": text + [{"type": "image"} for _ in message.get("images") or ()],
        "reasoning": message.get("thinking"),
        "tool_calls": [chat_call(function["name"], function.get("arguments", {})) for function in functions],
    }
