"""Fixtures for a mock server, and for our client pointed at it."""

import pytest

from longtalk.app.models.connect import connect
from longtalk.app.models.endpoint import Endpoint
from tests.support.server import MockServer


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


@pytest.fixture
def model_of(server):
    """A model with a provider's habits, at the mock's address."""
    return lambda provider="openai", name="mock", key=None: connect(Endpoint(provider, name, server.url, key))


@pytest.fixture
def model(model_of):
    return model_of()
