"""The kernels, compiled as for CPUs that lack this one's vector instructions."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1] / "inference"
AVX2 = "+sse2,+ssse3,+sse4.1,+sse4.2,+avx,+avx2"
CPUS = {"generic": ""} | ({"x86-64": AVX2} if platform.machine() == "x86_64" else {})


@pytest.mark.parametrize("name", CPUS)
def test_the_bits_are_the_same(name):
    chosen = "conformance_hash or packed_products or any_size or vectors"
    command = [sys.executable, "-m", "pytest", "-q", TESTS, "-k", chosen]
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": CPUS[name]}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
