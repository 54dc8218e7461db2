"""No damage to a log gives a pass or a traceback."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logs import OPERATOR, SAMPLES, log_run, log_text, numbered, read, signed
from support import KEYS
from trinet import Expectations, InputError, PublicKey, audit_log
from trinet.log import container
from trinet.log.checkpoint import Checkpoint, origin_of
from trinet.log.container import CHECKPOINT, ENTRY, MAGIC, MAX_FRAME, LogReader, frame_head
from trinet.log.finding import Finding
from trinet.log.merkle import leaf_hash

SAMPLE = (SAMPLES / "run.trinet").read_bytes()


@pytest.fixture(scope="module")
def judge(bundled, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "log"

    def judge(content, model=bundled, **options):
        path.write_bytes(content)
        try:
            return audit_log(path, model, **options).verdict
        except InputError:
            return "refused"

    return judge


@pytest.fixture(scope="module")
def logs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    log_text(folder / "text", tiny, tokens=2)
    log_run(folder / "run", tiny, protocol="dot6")
    return [folder / "text", folder / "run"]


@pytest.mark.parametrize("name", ["run.trinet", "text.trinet"])
def test_the_stored_logs_pass(bundled, name):
    expect = Expectations(PublicKey.read(SAMPLES / "signing.pem.pub"), challenge=b"sample")
    assert audit_log(SAMPLES / name, bundled, expect, keys=KEYS, full=True).verdict == "pass"


def test_the_reader_refuses_a_flip_of_any_byte(tmp_path):
    path, whole = tmp_path / "log", signed([b"one", b"two"])
    for at in range(len(whole)):
        for bit in 1, 2, 32:
            path.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
            with pytest.raises((Finding, InputError)):
                list(LogReader(path))


@given(st.data())
def test_a_flipped_byte_fails_and_a_cut_is_incomplete(judge, logs, tiny, data):
    whole = signed(numbered(read(data.draw(st.sampled_from(logs)))))
    # Spread over the file: plain integers would mostly be small.
    at = data.draw(st.integers(0, 1 << 30)) * 7919 % len(whole)
    flipped = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    assert judge(flipped, tiny) == ("refused" if at < len(MAGIC) else "fail")
    assert judge(whole[:at], tiny) == "incomplete"


def test_every_cut_of_the_stored_log_is_incomplete(judge):
    assert {judge(SAMPLE[:size]) for size in range(len(SAMPLE))} == {"incomplete"}


@pytest.mark.parametrize("change", [{"origin": "trinet/" + "0" * 32}, {"size": 2}, {"root": bytes(32)}])
def test_a_checkpoint_must_be_this_logs_own(tmp_path, change):
    note = Checkpoint(origin_of(b"x"), 1, leaf_hash(b"x"))._replace(**change).sign(OPERATOR).encode()
    frames = frame_head(ENTRY, 1) + b"x" + frame_head(CHECKPOINT, len(note)) + note
    (tmp_path / "log").write_bytes(MAGIC + OPERATOR.public.raw + frames)
    with pytest.raises(Finding, match="root that was signed"):
        list(LogReader(tmp_path / "log"))


def test_nothing_may_follow_the_end(judge):
    assert judge(SAMPLE + b"\0") == judge(SAMPLE + frame_head(ENTRY, 1) + b"x") == "fail"


def test_zeros_from_a_power_cut_are_a_cut(judge):
    assert judge(signed(list(LogReader(SAMPLES / "run.trinet"))[:-1]) + bytes(4096)) == "incomplete"


def test_sizes_past_the_limits_are_refused_unread(judge, monkeypatch):
    start = MAGIC + bytes(32)
    assert judge(start + frame_head(ENTRY, MAX_FRAME)) == "incomplete"
    assert judge(start + frame_head(ENTRY, MAX_FRAME + 1)) == judge(start + frame_head(b"X", 1)) == "fail"
    monkeypatch.setattr(container, "MAX_UNSIGNED", 100)
    assert judge(start + frame_head(ENTRY, 0) * 12) == "fail"


VALUES = st.one_of(
    st.sampled_from([0, 1, 2, 4, 255, 256, 2**31, 2**32 - 1, 2**62, 2**64 - 1, -1, None, [], "0.wo", "0.down"]),
    st.floats(),
    st.text(max_size=4),
    st.binary(max_size=16),
)


@settings(max_examples=150)
@given(st.data())
def test_a_signed_record_with_any_value_gives_a_verdict(judge, logs, tiny, data):
    entries = numbered(read(data.draw(st.sampled_from(logs))))
    at = data.draw(st.integers(0, len(entries) - 1))
    entry = msgspec.msgpack.decode(entries[at])
    place = entry[2]
    while isinstance(place[slot := data.draw(st.integers(0, len(place) - 1))], list) and place[slot]:
        place = place[slot]
    place[slot] = data.draw(VALUES)
    entries[at] = msgspec.msgpack.encode(entry)
    verdict = judge(signed(entries), tiny, keys=KEYS)
    # Labels are the operator's word, and every other change shows.
    assert (
        verdict != "pass"
        or entry[2][0] in ("header", "node", "end")
        or entries in [numbered(read(log)) for log in logs]
    )
