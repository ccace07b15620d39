"""A scripted chat model."""

import json
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult


class ScriptedModel(BaseChatModel):
    """Gives its `replies` in order, then `default`.

    A reply is a string, an AIMessage, an exception to raise, or a function from the request to one of these.
    """

    replies: list[Any] = []  # noqa: RUF012
    default: Any = "OK."
    requests: list[Any] = []  # noqa: RUF012
    offered: list[Any] = []  # noqa: RUF012  (the names of the tools bound for each request)

    def __init__(self, *replies, **fields):
        super().__init__(replies=list(replies), **fields)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[tool.name for tool in tools])

    def _next(self, messages, tools):
        self.requests.append(messages)
        self.offered.append(tools)
        reply = self.replies.pop(0) if self.replies else self.default
        reply = reply(messages) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        return AIMessage(reply) if isinstance(reply, str) else reply.model_copy()

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **_):
        return ChatResult(generations=[ChatGeneration(message=self._next(messages, tools))])

    def _stream(self, messages, stop=None, run_manager=None, tools=(), **_):
        reply = self._next(messages, tools)
        for start in range(0, len(reply.text), 4):
            yield ChatGenerationChunk(message=AIMessageChunk(reply.text[start : start + 4]))
        calls = [
            {"id": call["id"], "name": call["name"], "args": json.dumps(call["args"]), "index": index}
            for index, call in enumerate(reply.tool_calls)
        ]
        last = AIMessageChunk(
            "",
            tool_call_chunks=calls,
            usage_metadata=reply.usage_metadata,
            response_metadata=reply.response_metadata,
        )
        yield ChatGenerationChunk(message=last)


def prompt_text(request):
    return "\n".join(message.text for message in request)
