import json

import pytest

from longtalk.util.backends import open_backend
from longtalk.util.formats.importing import import_sessions


@pytest.fixture
def store(place):
    return open_backend(*place)


@pytest.fixture
def bring(store, tmp_path):
    """Saves a value as a file (bytes as they are, anything else as JSON) and imports it."""

    def bring(value, name="chat.json", **options):
        path = tmp_path / name
        path.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
        return import_sessions(str(path), store, **options)

    return bring
