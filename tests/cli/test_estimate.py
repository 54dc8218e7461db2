"""`trinet estimate`, and what `generate` says and shows before its first token."""

import json
import os
import subprocess
import sys

import pytest

from support import tc02_bytes
from trinet.cli import waiting
from trinet.cli.display import duration
from trinet.cli.main import main


def builds_for(capsys, *options):
    assert main(["estimate", "--json", *map(str, options)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert "No figure is from a board" in found["basis"]
    return {(build["board"], build["options"], build["link"].split()[-1]): build for build in found["builds"]}


def test_nodes_follow_from_each_builds_memory(capsys):
    builds = builds_for(capsys)
    assert builds["ax7203", "--node ethernet", "baud"]["nodes"] == -(-6_451_200 // 901_120)
    assert builds["ax7203", "--node ddr3", "Ethernet"]["nodes"] == 1
    assert "icebreaker" not in {board for board, _, _ in builds}
    paged = builds["ax7203", "--node ethernet", "baud"]
    assert paged["one_node_token_seconds"] > 10 * paged["token_seconds"]


def test_a_row_that_no_block_ram_node_takes_is_too_wide(capsys, tmp_path):
    (model := tmp_path / "wide.tc02").write_bytes(tc02_bytes(width=8, feed_forward=23_040))
    nodes = {
        options.split()[1]: build["nodes"] for (_, options, _), build in builds_for(capsys, "--model", model).items()
    }
    assert nodes == {"ethernet": None, "resident": None, "ddr3": 1, "ddr3-32": 1}
    assert main(["estimate", "--model", str(model)]) == 0
    assert "too wide" in capsys.readouterr().out
    assert main(["generate", "a", "--tokens", "1", "--model", str(model)]) == 0


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.0048, "4.8 ms"), (0.38, "380 ms"), (42, "42 s"), (960, "16 min"), (90_000, "25 h")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words


@pytest.mark.parametrize(
    ("port", "slow_seconds", "said"),
    [
        ("virtual", 10, ""),
        ("cpu", 0, ""),
        ("virtual:ddr3", 0, "to load the weights unless they are there"),
        ("virtual:small", 0, "`trinet estimate` shows the builds that hold this model"),
    ],
)
def test_generate_says_how_long_slow_work_will_take(capsys, monkeypatch, tiny_path, port, slow_seconds, said):
    monkeypatch.setattr(waiting, "SLOW_SECONDS", slow_seconds)
    assert main(["generate", "a", "--tokens", "1", "--model", str(tiny_path), "--port", port]) == 0
    errors = capsys.readouterr().err
    assert (said in errors, "expect" in errors) == (True, bool(said))


def test_a_terminal_shows_the_load_and_the_prompt(tiny_path):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "trinet", "generate", "abc", "--tokens", "1", "--model", tiny_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        shown = b""
        while b"PASS" not in shown and b"trinet:" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert all(words in shown for words in (b"loading the weights", b"the first token", b"100%", b"left", b"PASS"))
