import socket

import pytest
from distributed import Client, LocalCluster

from precision_support import command, write_contract
from trinet.certificate.document import read_certificate
from trinet.compiler.corpus.pieces import Piece
from trinet.compiler.evaluate import evaluator
from trinet.core.errors import CheckError, LinkError

pytestmark = pytest.mark.slow


def test_two_workers_give_the_same_integers(capsys, certified, source, opened, tmp_path, monkeypatch):
    folder, local = certified
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        contract, address = folder.with_name("contract.yaml"), cluster.scheduler_address
        assert (
            command(capsys, "compile", source, "--contract", contract, "--out", tmp_path, "--scheduler", address)[0]
            == 0
        )
        assert min(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 10
        with evaluator.open_workers(address) as workers:
            with pytest.raises(LinkError, match="the Dask cluster did not finish: IndexError"):
                evaluator.Evaluator(opened[0], workers).read(opened[1].network, [Piece("a", "a", (1, 999))])
            monkeypatch.setattr(evaluator, "arithmetic", lambda: ("another", "version"))
            with pytest.raises(CheckError, match="another numeric contract"):
                evaluator.Evaluator(opened[0], workers).read(opened[1].network, [Piece("a", "a", (1, 2))])
    shared = read_certificate(tmp_path)[0]
    assert shared.files == local.files
    assert [level.logits_sha256 for level in shared.evidence.levels] == [
        level.logits_sha256 for level in local.evidence.levels
    ]


def test_a_scheduler_that_is_not_there(capsys, source, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluator, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        options = "--out", tmp_path / "out", "--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        status, _, err = command(capsys, "compile", source, "--contract", write_contract(tmp_path), *options)
    assert status == 2
    assert "cannot reach a Dask scheduler" in err
