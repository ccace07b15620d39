"""A real model with nothing to set up: downloaded once, then served on loopback by llama.cpp."""

from longtalk.app.models.embedded.server import Server as Server
from longtalk.app.models.embedded.server import serve as serve
