"""Requests as a provider would receive them."""

import json
from itertools import pairwise
from os.path import commonprefix

from langchain_openai.chat_models.base import _convert_message_to_dict

from longtalk.app.models.connect import connect
from longtalk.app.models.endpoint import Endpoint
from tests.support.server import shape_faults


def model_at(server, context_window=None):
    return connect(Endpoint("openai", f"mock-{id(server)}", server.url), context_window)


def faults_of(request):
    wire = [_convert_message_to_dict(message) for message in request]
    json.dumps(wire, ensure_ascii=False).encode()  # raises on what no HTTP client could send
    return shape_faults(wire)


def reused_share(prompts, count=len):
    """The share of all prompts that repeats the beginning of the prompt before."""
    repeated = sum(count(commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    return repeated / sum(map(count, prompts))
