"""Reads a bench supply while work is done. It sends only SCPI queries, so it never changes an output."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trinet.core.errors import InputError
from trinet.core.task import Energy

INTERVAL = 0.1
IDLE_SAMPLES = 10
LAST_READING_SECONDS, STALLED_SECONDS = 0.3, 10
"""How long the last reading is waited for: after an error or Ctrl-C, and otherwise."""
SCPI_OVERLOAD = 9e37
"""SCPI spells infinity and not-a-number as values above this."""


@contextmanager
def metered(resource: str | None) -> Iterator[Energy | None]:
    """Reads the idle power first. The figures under load are filled in when the block ends."""
    if resource is None:
        yield None
        return
    try:
        import pyvisa
    except ImportError:
        raise InputError("--power needs PyVISA; run `pip install pyvisa pyvisa-py`") from None
    try:
        manager = pyvisa.ResourceManager()
        supply: Any = manager.open_resource(resource, read_termination="\n", write_termination="\n")
        name = supply.query("*IDN?").strip()
        idle = []
        for _ in range(IDLE_SAMPLES):
            idle.append(_watts(supply))
            time.sleep(INTERVAL)
    # Each VISA backend has errors of its own.
    except Exception as error:
        raise InputError(f"cannot read the supply {resource}: {error}") from error
    simulated = " (simulated)" if type(manager.visalib).__module__.startswith("pyvisa_sim") else ""
    energy, stop = Energy(name + simulated, sum(idle) / len(idle)), threading.Event()
    sampler = threading.Thread(target=_integrate, args=(supply, energy, stop), daemon=True)
    sampler.start()
    try:
        yield energy
    finally:
        stop.set()
        sampler.join(LAST_READING_SECONDS if sys.exception() else STALLED_SECONDS)
        if sampler.is_alive():
            energy.problem = "the supply gave no last reading"
        else:
            supply.close()


def _watts(supply: Any) -> float:
    volts, amperes = (float(supply.query(query)) for query in ("MEAS:VOLT?", "MEAS:CURR?"))
    if not math.isfinite(volts * amperes) or max(abs(volts), abs(amperes)) > SCPI_OVERLOAD:
        raise ValueError("its reading is out of range")
    return volts * amperes


def _integrate(supply: Any, energy: Energy, stop: threading.Event) -> None:
    """By trapezoids, from the moment that the work starts to the moment that it ends."""
    try:
        started = then = time.perf_counter()
        before, joules, ended = _watts(supply), 0.0, False
        while not ended:
            ended = stop.wait(INTERVAL)
            now, watts = time.perf_counter(), _watts(supply)
            joules += (now - then) * (before + watts) / 2
            then, before = now, watts
            energy.samples += 1
        energy.joules, energy.load_watts = joules, joules / (then - started)
    except Exception as error:
        energy.problem = f"the supply stopped answering: {error}"
