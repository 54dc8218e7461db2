"""Version 1 of each stored format, from files kept as they were first written, and damage to a compiled model."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from precision_support import command
from trinet import CpuEngine, Generation, InputError, PublicKey, check_certificate, load_model
from trinet.certificate import check
from trinet.certificate.document import read_certificate
from trinet.certificate.status import CertificateStatus
from trinet.certificate.trust import TrustStore
from trinet.compiler.contract.yaml_file import read_contract

SAMPLES = Path(__file__).parent / "samples"
COMPILED = SAMPLES / "compiled"


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(COMPILED, tmp_path / "sample")


def test_the_samples_still_read(tmp_path, monkeypatch):
    certificate = read_certificate(COMPILED)[0]
    assert read_contract(COMPILED / "contract.yaml")[0] == certificate.contract
    for number, level in enumerate(certificate.evidence.levels):
        assert load_model(COMPILED, level=number).weights_sha256 == level.weights_sha256
    monkeypatch.setattr(check, "datetime", type("Then", (datetime,), {"now": lambda _: certificate.issued}))
    signer = PublicKey.read(SAMPLES / "signer.pub")
    status, reasons = check_certificate(COMPILED, signer=signer, store=TrustStore(tmp_path))
    assert (certificate.status, status) == (CertificateStatus.CERTIFIED, CertificateStatus.PROVISIONAL)
    assert "640 documents in the slice would do" in reasons[0]
    assert str(check_certificate(COMPILED, signer=signer, store=TrustStore(SAMPLES))).endswith(': "a sample"')


def test_the_sample_certificate_of_version_2(tmp_path, monkeypatch):
    folder = SAMPLES / "compiled-2"
    certificate = read_certificate(folder)[0]
    monkeypatch.setattr(check, "datetime", type("Then", (datetime,), {"now": lambda _: certificate.issued}))
    signer = PublicKey(bytes.fromhex(certificate.signer))
    assert (certificate.version, check_certificate(folder, signer=signer, store=TrustStore(tmp_path)).status) == (
        2,
        CertificateStatus.CERTIFIED,
    )
    assert str(check_certificate(folder, signer=signer, store=TrustStore(SAMPLES))).endswith(': "a sample"')


def test_the_planes_lie_as_documented():
    matrix, digits = load_model(COMPILED, level=1).matrices[-1], []
    for level in (0, 1):
        for plane in load_file(COMPILED / f"level-{level}.safetensors").get(matrix.name, []):
            digits.append([(0, 1, -1)[byte // 3**place % 3] for byte in plane.tolist() for place in range(5)])
    weights = sum(np.array(plane) * 3**power for power, plane in enumerate(reversed(digits)))
    assert np.array_equal(weights[: matrix.weights.size], matrix.weights.ravel())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "version"),
        ({"levels": [[1]]}, "a plane count for each matrix"),
        ({"levels": [[2] * 7, [1] * 7]}, "fewer planes"),
        ({"levels": [[7] * 7, [7] * 7]}, "has shape"),
        ({"levels": [[1] * 7] * 3}, "level-2.safetensors is missing"),
        ({"levels": [[1] * 7]}, "not below the top"),
        ({"tied": False}, "the tensor head is missing"),
    ],
)
def test_a_bad_manifest(sample, changes, message):
    path = sample / "compiled.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        load_model(sample)


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        ("level-0", "0.wq", 243),
        ("level-0", "embedding", 2048),
        ("structure", "0.up", 257),
        ("structure", "final_norm.epsilon", -1),
    ],
)
def test_a_value_out_of_range(sample, file, name, value):
    path = sample / f"{file}.safetensors"
    tensors = {key: array.copy() for key, array in load_file(path).items()}
    tensors[name].flat[-1] = value
    save_file(tensors, path)
    with pytest.raises(InputError, match=name.removesuffix(".epsilon")):
        load_model(sample)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["compiled.json", "level-0.safetensors", "structure.safetensors"]), st.data())
def test_a_damaged_model_is_refused_or_has_another_hash(sample, name, data):
    original = (COMPILED / name).read_bytes()
    at, bit = data.draw(st.integers(0, len(original) - 1)), data.draw(st.integers(0, 7))
    (sample / name).write_bytes(original[:at] + bytes([original[at] ^ 1 << bit]) + original[at + 1 :])
    try:
        list(Generation(model := load_model(sample), "asa", 1).stream(CpuEngine()))
        assert model.sha256 != load_model(COMPILED).sha256
    except InputError as error:
        assert "\n" not in str(error)
    finally:
        (sample / name).write_bytes(original)


def test_a_level_that_is_not_there(capsys):
    status, _, err = command(capsys, "generate", "a", "--model", COMPILED, "--level", 2)
    assert (status, err) == (2, f"trinet: {COMPILED}: its levels are 0 to 1, and routed\n")
    assert command(capsys, "generate", "a", "--level", 0)[0] == 2
