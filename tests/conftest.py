import pytest
from hypothesis import settings

from trinet.model.load import load_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def bundled():
    return load_model()


@pytest.fixture(autouse=True)
def no_port_from_the_environment(monkeypatch):
    monkeypatch.delenv("TRINET_PORT", raising=False)
