"""Several things go wrong at once, in any mixture that Hypothesis draws."""

import errno
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, event, example, given, settings
from hypothesis import strategies as st

from support import KEYS, BadCable, BadNetwork, ddr3_node, exact, keyed_node, random_matrix, random_vectors
from trinet import CheckError, Connection, LinkError, audit_log, connect, load_model
from trinet.cli.main import main
from trinet.link.in_process import VirtualLink
from trinet.log import writer
from trinet.session import breaks, conditions, session
from trinet.wire.common import DEFAULT_NODE_ID

ACCUSATION = "signed a wrong answer"
SETUPS = {
    "mac32": ["mac32"],
    "dot6": ["dot6"],
    "resident": ["resident"],
    "udp": ["udp"],
    "ddr3": ["ddr3"],
    "fleet": ["resident", "udp", "ddr3"],
}


def sometimes(strategy):
    return st.none() | strategy


def troubled_link(kind, index, lie, noise, interrupt, visits):
    """`interrupt` and `visits` count this link's writes. A visit is another host's, with other weights."""
    make = ddr3_node if kind == "ddr3" else keyed_node
    node = make(None if lie is None else f"wrong-answer@{lie}", node_id=DEFAULT_NODE_ID + index)
    if kind == "ddr3":
        # Every interrupt and visit would otherwise fall within the bring-up.
        with connect(Connection(VirtualLink(node), KEYS)):
            pass
    link = (
        BadNetwork(node, 0.03 * bool(noise), noise or 0)
        if kind == "udp"
        else BadCable(node, 9000 if noise else 1e99, noise)
    )
    write, writes = link.write, [0]

    def troubled_write(data):
        writes[0] += 1
        if writes[0] in visits and kind in ("resident", "udp", "ddr3") and lie is None:
            try:
                with connect(Connection(BadNetwork(node, 0), KEYS)) as other:
                    other.multiply([random_matrix(60, 100, seed=writes[0])], random_vectors(1, 100))
            except LinkError:
                pass
        if writes[0] == interrupt:
            raise KeyboardInterrupt
        write(data)

    link.write = troubled_write
    return link


def through_threads(links, protocol, retries):
    """Three threads share an engine, and go on whatever a call raises. Gives a status as a command would."""
    matrices, errors = [random_matrix(30, 100, seed=seed) for seed in range(3)], []

    def call(number):
        matrix, vectors = matrices[number % 3], random_vectors(2, 100, seed=number)
        try:
            assert np.array_equal(engine.multiply([matrix], vectors)[0], exact(matrix, vectors))
        except (CheckError, LinkError, KeyboardInterrupt) as error:
            errors.append(error)

    try:
        with connect(Connection(links, KEYS, protocol=protocol, retries=retries)) as engine:
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(call, range(9)))
            call(9)
    except (CheckError, LinkError, KeyboardInterrupt) as error:
        errors.append(error)
    return int(any(isinstance(error, CheckError) for error in errors)), " ".join(map(str, errors))


def through_command(patch, links, arguments):
    patch.setattr(Connection, "ports", lambda connection: [connection.port] if connection.port else links)
    with redirect_stdout(output := StringIO()), redirect_stderr(output):
        return main(list(map(str, arguments))), output.getvalue()


def fill_disk_after(patch, room):
    write = writer.LogWriter._write

    def limited(log, data):
        left = max(0, room - log._file.tell())
        write(log, data[:left])
        if len(data) > left:
            raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(writer.LogWriter, "_write", limited)
    patch.setattr(writer, "SEAL_BYTES", 2000)
    patch.setattr(writer, "BACKLOG_BYTES", 2000)


@pytest.mark.parametrize("setup", SETUPS)
@settings(max_examples=65, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example(job="run", lie=13, noise=800, interrupt=None, room=800, visits=set(), retries=0, victim=0)
@given(
    job=st.sampled_from(["run", "generate", "threads"]),
    lie=sometimes(st.integers(0, 40)),
    noise=sometimes(st.integers(1, 999)),
    interrupt=sometimes(st.integers(1, 40)),
    room=sometimes(st.integers(800, 9000)),
    visits=st.sets(st.integers(2, 30), max_size=3),
    retries=st.sampled_from([0, 1, 9]),
    victim=st.integers(0, 2),
)
def test_a_lie_that_was_judged_stands_and_no_honest_node_is_accused(
    tiny_path, key_file, setup, job, lie, noise, interrupt, room, visits, retries, victim
):
    kinds, judged_wrong = SETUPS[setup], []
    protocol, liar = setup if setup in ("mac32", "dot6") else "resident", victim % len(kinds)
    links = [
        troubled_link(kind, index, lie if index == liar else None, noise, interrupt if index == 0 else None, visits)
        for index, kind in enumerate(kinds)
    ]

    def judge(group, raw, signer):
        judgement = conditions.judge(group, raw, signer)
        judged_wrong.extend([signer.node_id] * bool(judgement.signed_wrong.any()))
        return judgement

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        for module in session, breaks:
            patch.setattr(module, "judge", judge)
        if job == "threads":
            status, output = through_threads(links, protocol, retries)
        else:
            if room:
                fill_disk_after(patch, room)
            work = (
                ("run", "--matrices", "wq,wk,wo", "--vectors", 6) if job == "run" else ("generate", "", "--tokens", 1)
            )
            options = (
                "--model",
                tiny_path,
                "--keys",
                key_file,
                "--protocol",
                protocol,
                "--retries",
                retries,
                "--challenge",
                "01",
            )
            status, output = through_command(patch, links, [*work, *options, "--log", log := Path(folder, "log")])
            if log.exists():
                assert (audit_log(log, load_model(tiny_path), keys=KEYS).verdict == "fail") == (status == 1)
    event(f"status {status}{', after a lie' * bool(judged_wrong)}")
    assert set(judged_wrong) <= {DEFAULT_NODE_ID + liar} if lie is not None else not judged_wrong
    assert (ACCUSATION in output) == bool(judged_wrong)
    # Without a lie, only a flipped bit can fail a check.
    assert status == 1 if judged_wrong else status != 1 or noise
