"""Scripted servers that keep one provider's own rules, for its real LangChain client."""

from tests.support.providers.anthropic import AnthropicServer
from tests.support.providers.kimi import KimiServer
from tests.support.providers.ollama import OllamaServer
from tests.support.providers.responses import ResponsesServer

__all__ = ["AnthropicServer", "KimiServer", "OllamaServer", "ResponsesServer"]
