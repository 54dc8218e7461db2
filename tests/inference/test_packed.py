"""Packed weights, the kernels that read them, and the cache that keeps both."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import trinet
from tiny_models import Tiny, Type, logits_of
from trinet import Connection, CpuEngine, Decoder, InputError, Matrix, Plan, connect, load_model, run
from trinet.core import threads
from trinet.core.jit import entry
from trinet.core.matrix import PackedMatrix
from trinet.core.packing import pack
from trinet.engine.freivalds import project
from trinet.kernels import crew
from trinet.kernels.packed import multiply
from trinet.model import load, store

sizes, limits = st.integers(1, 70), st.sampled_from([1, 2, 127, 128, 2047, 2048])


@given(
    sizes, sizes | st.just(2100), st.integers(1, 14) | st.just(77), limits, st.sampled_from([None, 1, -1]), st.data()
)
def test_packed_products_are_exact_at_the_worst_magnitudes(rows, columns, count, limit, sign, data):
    random = np.random.default_rng(rows)
    weights = np.full((rows, columns), sign * limit) if sign else random.integers(-limit, limit + 1, (rows, columns))
    vectors = np.full((count, columns), 2047) if sign else random.integers(-2047, 2048, (count, columns))
    packed, first = pack(weights), data.draw(st.integers(0, rows - 1))
    secrets = random.integers(0, 2**16, (3, data.draw(st.integers(1, rows - first))), np.uint16)
    assert np.array_equal(packed[first:], weights[first:])
    assert np.abs(weights[packed.heaviest_row]).sum() == np.abs(weights).sum(axis=1).max()
    assert np.array_equal(multiply(packed, vectors), vectors @ weights.T)
    assert np.array_equal(project(packed, first, secrets), secrets @ weights[first:][: secrets.shape[1]])


def test_threads_change_no_bit(bundled, monkeypatch):
    def states(tokens):
        decoder = Decoder(bundled.network, CpuEngine())
        return np.concatenate([decoder.advance(tokens), *(decoder.advance([token]) for token in tokens)]).tolist()

    texts = [list(range(first, first + 40)) for first in range(6)]
    monkeypatch.setattr(crew, "usable_threads", lambda: 1)
    alone = list(map(states, texts))
    monkeypatch.setattr(crew, "usable_threads", lambda: 3)
    with ThreadPoolExecutor(2) as pool:
        assert list(map(states, texts)) == list(pool.map(states, texts)) == alone
    assert sum(thread.name.endswith("(_help)") for thread in threading.enumerate()) >= 2


@pytest.mark.parametrize("stated", ["0", "two", "-1"])
def test_a_bad_count_of_threads_is_named(monkeypatch, stated):
    monkeypatch.setenv("TRINET_THREADS", stated)
    with pytest.raises(InputError, match="TRINET_THREADS must be a whole number"):
        threads._allowed_threads.__wrapped__()


def double(value):
    return 2 * value


def test_a_damaged_or_unwritable_cache_of_kernels_is_not_used(tmp_path, monkeypatch):
    def start():
        loop = entry("int64(int64)")(double)
        assert loop(21) == 42
        return "cached" if loop.stats.cache_hits else "compiled"

    monkeypatch.setenv("TRINET_CACHE", str(tmp_path))
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "InTreeCacheLocator", raising=False)
    assert [start(), start()] == ["compiled", "cached"]
    (code,) = tmp_path.rglob("*.nbc")
    code.write_bytes(code.read_bytes().replace(b"ELF", b"ELG"))
    assert [start(), start()] == ["compiled", "cached"]
    # Root can write anywhere, so the folder only says that it is read-only.
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        patch.setattr("trinet.core.jit.TemporaryFile", lambda dir: (code / "under a file").open("wb"))
        assert start() == "cached"
    monkeypatch.setenv("TRINET_CACHE", str(code))
    assert [start(), start()] == ["compiled", "compiled"]


def test_numba_must_be_allowed_to_compile():
    result = trinet("generate", "a", "--port", "cpu", env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert (result.returncode, "NUMBA_DISABLE_JIT is set" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "generate --help",
        "audit --help",
        "run --protocol resident --act int8 --vectors 9 --layers 0 --log LOG",
    ],
)
def test_a_run_and_the_help_start_no_compiler(tmp_path, command):
    arguments = [sys.executable, "-X", "importtime", "-m", "trinet", *command.split()]
    assert "numba" not in subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stderr


def test_the_kernels_load_no_second_blas_and_leave_it_to_be_loaded():
    script = "import sys, trinet.kernels.crew; print('scipy.linalg' in sys.modules); import scipy.linalg.cython_blas"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"False\n"


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Loads any model as a large one, and says whether its tensors had to be read."""
    monkeypatch.setenv("TRINET_CACHE", str(tmp_path / "cache"))

    def loaded(path, **options):
        with monkeypatch.context() as patch:
            reads, real = [], load.round_model
            patch.setattr(load, "LARGE_MODEL", 0)
            patch.setattr(load, "round_model", lambda *given, **named: reads.append(1) or real(*given, **named))
            return load_model(path, **options), bool(reads)

    return loaded


@pytest.mark.parametrize(
    ("tiny", "planes"), [(Tiny("bitnet"), 5), (Tiny(ternary=False, tied=False), 6)], ids=["ternary", "planes"]
)
def test_a_model_from_the_cache_is_the_same_model(large, tmp_path, tiny, planes):
    plain = load_model(folder := tiny.write_folder(tmp_path / "model"), planes)
    for is_first in True, False:
        model, was_read = large(folder, planes=planes)
        assert was_read == is_first
        assert all(isinstance(matrix, PackedMatrix) for matrix in model.matrices)
        assert (model.sha256, model.weights_sha256, model.rounded_to) == (
            plain.sha256,
            plain.weights_sha256,
            plain.rounded_to,
        )
        assert np.array_equal(logits_of(model, [1, 9, 300]), logits_of(plain, [1, 9, 300]))
    part, vectors = model.matrices[6].part(3, 99).part(20, 50), np.ones((5, 512), int)
    with connect(Connection(["virtual", "virtual"])) as fleet:
        for engine in fleet, CpuEngine():
            assert np.array_equal(engine.multiply([part], vectors)[0], vectors @ plain.matrices[6].weights[23:53].T)


def test_nothing_stale_or_damaged_comes_from_the_cache(large, tmp_path):
    path = Tiny(ternary=False).write_gguf(tmp_path / "model.gguf")
    first, _ = large(path)
    assert large(path, planes=4)[1]
    state, content = path.stat(), bytearray(path.read_bytes())
    content[-2000] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    second, was_read = large(path)
    assert was_read and second.sha256 != first.sha256
    due = second.weights_sha256
    for damage in lambda data: b"", lambda data: data[:-99], lambda data: data[:9999] + b"\xa5\x5a" + data[10001:]:
        for file in (tmp_path / "cache/models").iterdir():
            file.write_bytes(damage(file.read_bytes()))
        (model, was_read), (_, read_again) = large(path), large(path)
        assert (model.weights_sha256, was_read, read_again) == (due, True, False)


def test_a_cache_that_is_full_or_cannot_be_written_only_costs_time(large, tmp_path, monkeypatch):
    path = Tiny(ternary=False).write_gguf(tmp_path / "model.gguf")
    monkeypatch.setattr(store, "MOST_BYTES", 1)
    assert [large(path, planes=planes)[1] for planes in (3, 3, 4, 3)] == [True, False, True, True]
    monkeypatch.setenv("TRINET_CACHE", str(path))
    assert [large(path)[1] for _ in range(2)] == [True, True]


def test_making_room_in_the_cache_removes_none_of_the_users_files(large, tmp_path, monkeypatch):
    (folder := tmp_path / "cache/models").mkdir(parents=True)
    own = {folder / name for name in ("large.gguf", "download.part", "0" * 64)}
    for file in *own, folder / f"{store.SUFFIX}abandoned.part":
        file.write_text("mine")
        os.utime(file, (0, 0))
    monkeypatch.setattr(store, "MOST_BYTES", 1)
    large(Tiny().write_gguf(tmp_path / "model.gguf"))
    assert [file.suffix for file in set(folder.iterdir()) ^ own] == [store.SUFFIX]


@pytest.mark.parametrize("port", ["virtual", "virtual:resident"])
def test_the_row_check_of_a_run_takes_its_weights_from_the_file(large, tmp_path, port):
    model, _ = large(Tiny().write_gguf(tmp_path / "model.gguf", Type.TQ2_0))
    plan, matrix = Plan(["wq"], [0], act="int8"), model.matrices[0]
    assert run(plan, Connection(port, protocol="resident"), model).verdict == "pass"
    negated = PackedMatrix(Matrix(0, "wq", -matrix.weights)).packed
    vars(matrix).update(_stored=negated, packed=negated)
    assert set(run(plan, Connection(port, protocol="resident"), model).tally.rejected) == {"row_sum"}
