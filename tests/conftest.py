import os
import signal
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

from support import KEYS, tc02_bytes
from trinet import load_model
from trinet.session.session import Session

MOST_GREETINGS = 5000

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# Kept between runs, since the kernels take a while to compile.
os.environ["TRINET_CACHE"] = str(Path(__file__).parents[1] / "build/cache")
# A shell starts a background job with Ctrl-C ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def bundled():
    return load_model()


@pytest.fixture(autouse=True)
def no_port_from_the_environment(monkeypatch):
    monkeypatch.delenv("TRINET_PORT", raising=False)


@pytest.fixture(autouse=True)
def freivalds_in_short_runs_too(monkeypatch):
    monkeypatch.setattr("trinet.engine.pages.FREIVALDS_MIN_USES", 4)


@pytest.fixture(autouse=True)
def retries_come_to_an_end(monkeypatch):
    """A host that never gives up fails the test, and does not hang it."""
    greet = Session._greet

    def counted(session, **options):
        session.greetings = getattr(session, "greetings", 0) + 1
        assert session.greetings < MOST_GREETINGS
        return greet(session, **options)

    monkeypatch.setattr(Session, "_greet", counted)


@pytest.fixture(scope="session", autouse=True)
def own_trust_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRINET_TRUST", str(tmp_path_factory.mktemp("trust")))
        yield


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.tc02"
    path.write_bytes(tc02_bytes())
    return path


@pytest.fixture(scope="session")
def tiny(tiny_path):
    return load_model(tiny_path)


@pytest.fixture(scope="session")
def chat_path(tmp_path_factory):
    from serving import write_chat_model

    return write_chat_model(tmp_path_factory.mktemp("chat") / "chatty")


@pytest.fixture(scope="session")
def chatty(chat_path):
    return load_model(chat_path)


@pytest.fixture
def key_file(tmp_path):
    path = tmp_path / "test.keys"
    path.write_text("".join(f"{node_id:08x} {key.hex()}\n" for node_id, key in KEYS.items()))
    return path


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "slow":
            item.add_marker("slow")


def pytest_terminal_summary(terminalreporter):
    """The fault suite's table: what was injected, and what caught it."""
    table = defaultdict(lambda: defaultdict(set))
    for report in terminalreporter.stats.get("passed", []):
        for _, (fault, protocol, caught_by) in (item for item in report.user_properties if item[0] == "fault"):
            table[fault][caught_by].add(protocol)
    if table:
        terminalreporter.section("faults, and what caught them")
    for fault, catches in sorted(table.items()):
        line = "; ".join(f"{check} ({', '.join(sorted(protocols))})" for check, protocols in sorted(catches.items()))
        terminalreporter.line(f"{fault:<22}{line}")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and reporter.stats.get("skipped"):
        reporter.line("A skipped test counts as a missing one.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
