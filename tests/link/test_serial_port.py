"""Faults that people have met on real serial ports."""

import errno
import os
import threading
import time
import tty

import pytest
import serial

from support import PROTOCOLS, Tampered, keyed_node, pty_for, run_on, splice
from trinet import InputError, Plan
from trinet.link.base import LinkLostError
from trinet.link.in_process import VirtualLink
from trinet.link.serial_port import SerialLink
from trinet.link.usb_bridge import actual_baud, baud_warning


@pytest.fixture
def bare_pty():
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    link = SerialLink(os.ttyname(theirs), 115200, timeout=0.2)
    yield ours, link
    link.close()
    os.close(theirs)


def test_a_lost_byte_and_then_a_host_that_stops_reading(tiny, monkeypatch):
    node, read, backlog = Tampered(keyed_node(), to_host=splice(19 * 3 + 8, lose=1)), SerialLink.read, []

    def slow_read(link, wanted, timeout):
        if len(backlog) == 1:
            time.sleep(0.2)
        backlog.append(link._stream._port.in_waiting)
        return read(link, wanted, timeout)

    monkeypatch.setattr(SerialLink, "read", slow_read)
    with pty_for(node) as port:
        report = run_on(port, tiny, retries=1, timeout=1)
    assert (report.verdict, report.tally.retries, report.tally.receipts) == ("pass", 1, 1600)
    assert max(backlog) <= 24 * 19


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("delivered", [5, None])
def test_a_write_that_fails_after_part_or_all_of_it_arrived(tiny, protocol, delivered):
    class Flaky(VirtualLink):
        writes = 0

        def write(self, data):
            self.writes += 1
            super().write(data[:delivered] if self.writes == 4 else data)
            if self.writes == 4:
                raise LinkLostError("write timeout")

    report = run_on(Flaky(keyed_node()), tiny, protocol, retries=1)
    assert (report.verdict, report.tally.retries, report.tally.receipts) == ("pass", 1, report.jobs)


def test_a_write_to_a_port_that_nobody_drains_gives_up(bare_pty):
    ours, link = bare_pty
    with pytest.raises(LinkLostError, match="took no more bytes"):
        link.write(bytes(1 << 20))
    os.close(ours)


@pytest.mark.parametrize("call", [lambda link: link.read(1, 1), lambda link: link.write(b"x")])
def test_every_call_on_an_unplugged_port_raises_the_one_error(bare_pty, call):
    ours, link = bare_pty
    os.close(ours)
    with pytest.raises(LinkLostError, match="unplugged"):
        call(link)


def test_an_unplugged_port_leaves_the_run_incomplete(tiny):
    with pty_for(keyed_node(), hang_up_after=20_000) as port:
        report = run_on(port, tiny)
    assert report.verdict == "incomplete"
    assert 0 < report.tally.receipts < report.jobs
    assert "unplugged" in report.stopped


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_port_that_vanishes_and_returns_with_a_blank_node(tiny, tmp_path, protocol):
    """Opening a port resets some boards, so the node comes back with no key and no weights."""
    name, finished = tmp_path / "ttyUSB0", threading.Event()

    def replug():
        while os.path.exists(first):  # noqa: PTH110
            time.sleep(0.01)
        name.unlink()
        time.sleep(0.2)
        with pty_for(type(node)()) as second:
            name.symlink_to(second)
            finished.wait()

    node = keyed_node()
    with pty_for(node, hang_up_after=9000) as first:
        name.symlink_to(first)
        thread = threading.Thread(target=replug)
        thread.start()
        try:
            report = run_on(str(name), tiny, protocol, Plan(), retries=3, setkey=True, timeout=10)
        finally:
            finished.set()
            thread.join()
    assert (report.verdict, report.tally.receipts) == ("pass", report.jobs)
    assert report.tally.retries >= 1


def test_the_modem_lines_are_set_before_the_port_opens(monkeypatch):
    seen = []
    monkeypatch.setattr(serial.Serial, "open", lambda port: seen.append((port.dtr, port.rts, port.rtscts)))
    with pytest.raises(InputError, match="not open"):
        SerialLink("/dev/board", 115200, rtscts=True)
    assert seen == [(False, True, True)]


def test_a_refused_rate_is_named_with_its_port(monkeypatch):
    def refuse(port):
        raise OSError(errno.ENOTTY, "Inappropriate ioctl for device")

    monkeypatch.setattr(serial.Serial, "open", refuse)
    with pytest.raises(InputError, match="/dev/board at 3,000,000 baud"):
        SerialLink("/dev/board", 3_000_000)


def test_rates_that_the_bridge_cannot_make_are_flagged():
    assert "2,400,000" in baud_warning(2_500_000)
    assert "3,000,000" in baud_warning(4_000_000)
    assert [baud_warning(rate) for rate in (1_144_744, 921_600, 3_000_000)] == [None] * 3
    assert [round(actual_baud(rate)) for rate in (1_144_744, 921_600)] == [1_142_857, 923_077]
