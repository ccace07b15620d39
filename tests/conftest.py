import os

import pytest
from hypothesis import HealthCheck, settings

_SETTINGS = ("_API_KEY", "MODEL_NAME", "LM_API_TOKEN", "OLLAMA_HOST")

pytest_plugins = ["tests.support.stores", "tests.support.command", "tests.support.clients"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keep every test away from the developer's own settings, keys and sessions."""
    for name in list(os.environ):
        if name.startswith(("LONGTALK_", "OPENAI_", "LANGSMITH_")) or name.endswith(_SETTINGS):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("LONGTALK_HOME", str(folder))
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI runs every test, but this one was skipped: {report.longrepr}"
    return report
