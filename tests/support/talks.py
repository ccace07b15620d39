"""The real clients, each with a strict mock of its provider, and a long talk to hold with them."""

from itertools import count

from langchain_core.tools import tool

import longtalk
from longtalk.app.models.connect import connect
from longtalk.app.models.endpoint import Endpoint
from tests.support.doors import DOORS
from tests.support.providers import AnthropicServer, KimiServer, OllamaServer, ResponsesServer
from tests.support.server import Call, MockServer, Reply

CLIENTS = {
    "claude": (AnthropicServer, lambda server: server.model()),
    "claude, standard blocks": (AnthropicServer, lambda server: server.model(output_version="v1")),
    "older claude": (lambda: AnthropicServer(binding=False), lambda server: server.model()),
    "responses": (ResponsesServer, lambda server: server.model()),
    "responses, standard blocks": (ResponsesServer, lambda server: server.model(output_version="v1")),
    "chat completions": (MockServer, lambda server: server.model()),
    "ollama": (OllamaServer, lambda server: server.model(num_ctx=4096, reasoning=True)),
    "ours, at kimi": (KimiServer, lambda server: connect(Endpoint("kimi", "kimi-k2.6", server.url, "key"))),
}


@tool
def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"All about {topic}. " + "More detail. " * 20


def thinking_agent(server):
    """Thinks before each reply, and looks up every third question."""
    numbers = count()

    def reply(request):
        transcript = server.transcript(request)
        if "running summary" in transcript[0][1]:
            return Reply("They spoke of soups, and of lockers.")
        number = next(numbers)
        calls = [Call("lookup", {"topic": f"soup {number}"})] * (
            number % 4 == 0 and server.offers_tools(request)
        )
        searches = ["soup"] * (number % 7 == 0)
        return Reply(f"Step {number} of the soup. " * 6, "Let me think.", calls, searches=searches)

    return reply


def talk(server, model, door, turns):
    """Turns with tools, thinking, summaries, pins and recall. One that fails raises."""
    server.default, history = thinking_agent(server), longtalk.create_history()
    ask = DOORS[door](model, history, tools=[lookup], strategy="auto", budget=1100)
    for number in range(turns):
        if number % 10 == 5:
            longtalk.Memory(history).remember(f"Fact {number}.")
        assert "of the soup" in ask(f"What did I say of locker {number % 5}? " + "I do wonder. " * 5)


def complaints(server):
    """All that the mock has refused or cut."""
    return [*server.rejections, *getattr(server, "cuts", [])]
