"""Chat Completions as Kimi K2.5 answers them."""

import json
from dataclasses import replace

from tests.support.server import MockServer, Reply


class KimiServer(MockServer):
    """Thinks unless told not to, and then needs `reasoning_content` on every message with tool calls.

    The stock client never sends that field, so its tool loops pass only with
    `extra_body={"thinking": {"type": "disabled"}}`.
    """

    def __init__(self, window=None, default="OK."):
        super().__init__(window, default)
        self._own_calls = set()
        self._known_ids = set()

    def model(self, **options):
        return super().model(**{"model": "kimi-k2.5"} | options)

    def _reply_to(self, request):
        reply = super()._reply_to(request)
        if not isinstance(reply, Reply):
            return reply
        return replace(reply, reasoning=(reply.reasoning or "Let me think.") if _thinks(request) else "")

    def _wire_call(self, call):
        if call.id is None:
            call = replace(call, id=f"functions.{call.name}:{next(self._call_numbers) - 1}")
        wire = super()._wire_call(call)
        self._own_calls.add(_fingerprint(wire))
        self._known_ids.add(call.id)
        return wire

    def _overflow(self, request, tokens):
        return (
            f"Invalid request: Your request exceeded model token limit: {self.window} (requested: {tokens})"
        )

    def _faults(self, request):
        yield from super()._faults(request, id_pattern=r"\S+")
        for index, message in enumerate(request["messages"]):
            if message.get("tool_calls") and _thinks(request) and not message.get("reasoning_content"):
                yield (
                    "thinking is enabled but reasoning_content is missing in assistant tool call message "
                    f"at index {index}"
                )
            # A renamed call is known by its name and arguments. Another model's call that looks the same
            # is spared if it was seen first.
            for call in message.get("tool_calls") or ():
                if call["id"] not in self._known_ids and _fingerprint(call) in self._own_calls:
                    yield f"Invalid request: tool call id {call['id']} is not the one that was issued"
                self._known_ids.add(call["id"])


def _thinks(request):
    return (request.get("thinking") or {}).get("type") != "disabled"


def _fingerprint(call):
    try:
        arguments = json.dumps(json.loads(call["function"]["arguments"]), sort_keys=True)
    except ValueError:
        arguments = None
    return call["function"]["name"], arguments
