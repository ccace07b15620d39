"""What the servers with a protocol of their own have in common."""

import json
import threading
from uuid import uuid4

from tests.support.server import Events, Failure, MockServer, _Handler, count_tokens


class Piece(dict):
    """An event that carries a piece of the reply, and so counts towards `delay` and `cut_after`."""


class NativeServer(MockServer):
    """A subclass names its `_path`, and has `_render` turn a reply into a whole body and a stream."""

    _path = None
    _also_chat = False
    _streams_by_default = False
    _stream_type = "text/event-stream"

    def __init__(self, window=None, default="OK."):
        super().__init__(window, default)
        self._current = threading.local()  # Each request has a thread of its own.

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    def _handler(self):
        return _NativeHandler

    def _frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def _error_body(self, status, message):
        return {"error": {"message": message}}


class _NativeHandler(_Handler):
    def do_POST(self):
        mock = self.mock
        path = self.path.partition("?")[0]
        if mock._also_chat and path != mock._path:
            super().do_POST()
            return
        self._note_headers()
        mock._current.headers = self.headers
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if path != mock._path or self.path in mock.pages:
            self._send_page()
            return
        reply = mock._reply_to(request)
        if isinstance(reply, Failure):
            body = mock._error_body(reply.status, reply.body) if isinstance(reply.body, str) else reply.body
            self._send(body, reply.status, reply.headers)
        elif isinstance(reply, Events):
            self._stream(reply.events)
        else:
            body, events = mock._render(request, reply)
            if request.get("stream", mock._streams_by_default):
                self._stream(events, reply.delay, reply.cut_after)
            elif reply.cut_after is None and not mock._closing.wait(reply.delay):
                self._send(body)

    def _stream(self, events, delay=0, cut_after=None):
        self._begin(200, {"Content-Type": self.mock._stream_type})
        if cut_after is not None:
            ends = [0] + [index + 1 for index, event in enumerate(events) if isinstance(event, Piece)]
            events = events[: ends[min(cut_after, len(ends) - 1)]]
        for event in events:
            if delay and isinstance(event, Piece) and self.mock._closing.wait(delay):
                return
            self.wfile.write(self.mock._frame(event).encode())


def mint(prefix):
    """An id or secret that no other server has given out."""
    return f"{prefix}_{uuid4().hex}"


def as_parts(content, kind="text"):
    return [{"type": kind, "text": content}] if isinstance(content, str) else content or []


def chat_call(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"function": {"name": name, "arguments": text}}


def arguments_text(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def arguments_object(call):
    """Where a protocol sends arguments as an object, broken JSON can only arrive as an empty one."""
    try:
        return json.loads(arguments_text(call))
    except ValueError:
        return {}


def written_tokens(reply):
    return sum(map(count_tokens, [reply.text, reply.reasoning, *map(arguments_text, reply.tool_calls)]))
