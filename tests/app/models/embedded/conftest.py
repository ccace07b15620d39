import threading

import pytest

from longtalk.app.models.embedded import convert, server
from longtalk.util._base.folders import model_folder
from tests.app.models.embedded.mock_hub import MockHub
from tests.app.models.embedded.tiny import write_model


@pytest.fixture
def restart(monkeypatch):
    """Forget the running servers, as a new process would have."""
    monkeypatch.setattr(server, "_servers", {})
    return server._servers.clear


@pytest.fixture
def cache(tmp_path, monkeypatch, restart):
    """An empty folder of models."""
    for name in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    assert model_folder().is_relative_to(tmp_path)
    return model_folder()


@pytest.fixture
def hub(cache, monkeypatch):
    with MockHub() as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", mock.url)
        yield mock
        mock.released.set()
        mock.shutdown()


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("tiny"))
    return convert.write_gguf(convert.describe(folder, "tiny"), folder).read_bytes()
