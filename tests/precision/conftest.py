import shutil

import pytest
from threadpoolctl import threadpool_limits

from precision_support import compile_tiny, float_model, routable
from trinet.certificate.trust import TrustStore
from trinet.compiler.reference.source import open_source

EVERY_CLAUSE = {
    "protect": {
        "mean_kl": {"max": 0.02},
        "tail_kl": {"above": 0.2, "max": 0.05},
        "top1_agreement": {"min": 0.7},
        "perplexity_ratio": {"max": 1.05},
        "calibration_shift": {"max": 0.03},
    },
    "answers": [{"prompt": "asa btb", "tokens": 3}],
    "worst_input_kl": {"max": 0.2},
    "budget": {"nodes": 1, "planes": 5},
}


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """On matrices this small, threads only wait for each other."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return float_model().write_folder(tmp_path_factory.mktemp("float"))


@pytest.fixture(scope="session")
def opened(source):
    return open_source(source)


@pytest.fixture(scope="session")
def certified(source, tmp_path_factory):
    """The folder, and its certificate."""
    folder = tmp_path_factory.mktemp("certified")
    return folder / "out", compile_tiny(source, folder, **EVERY_CLAUSE)


@pytest.fixture(scope="session")
def routed(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("routed")
    return folder / "out", compile_tiny(source, folder, **routable())


@pytest.fixture(scope="session")
def abstaining(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("abstaining")
    contract = routable("abstain")
    contract["escalation"]["min_answered"] = 0.3
    return folder / "out", compile_tiny(source, folder, **contract)


@pytest.fixture
def copy(certified, tmp_path, monkeypatch):
    """A certified folder and a trust store that a test may spoil."""
    monkeypatch.setenv("TRINET_TRUST", str(shutil.copytree(TrustStore().folder, tmp_path / "trust")))
    return shutil.copytree(certified[0], tmp_path / "copy")
