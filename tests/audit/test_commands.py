"""keygen, --log, audit, proof and report, as a user meets them."""

import html
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time

import pytest

from logs import OPERATOR, edited, forge, log_run, log_text, nodes, read
from support import trinet
from trinet import Plan, RunLog, audit_log
from trinet.cli.main import main
from trinet.core.task import Energy

MARKUP = "</pre><script>alert(1)</script>\x1b[2J\u202e'\\"


@pytest.fixture
def cli(capsys, tiny_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cli(command, *more, status=0):
        words = [*command.split(), *more]
        model = [] if words[0] in ("keygen", "proof") else ["--model", str(tiny_path)]
        assert main(words + model) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words else out + err

    return cli


def test_from_a_new_key_to_a_checked_record(cli):
    cli("keygen --signing op")
    log = cli("run --matrices wq --challenge 01ab --log a.log --sign-key op --json")["log"]
    expected = f"--public-key op.pub --root {log['root']}"
    plan = "--matrices wq --layers all --act ternary --vectors 2"
    verdict = cli(f"audit a.log {expected} --challenge 01AB {plan} --sample 1 --json")
    assert (verdict["verdict"], verdict["root"], verdict["signer"]) == ("pass", log["root"], log["signer"])
    assert [gap.partition(":")[0] for gap in verdict["unchecked"]] == ["freshness", "receipts", "hardware"]
    assert verdict["soundness"] <= 2**-40 and verdict["coverage"]["rows"] == 64 and verdict["seconds"] > 0
    assert "FAIL" in cli("audit a.log --challenge 02", status=1)
    assert cli("audit a.log --vectors 3 --json", status=1)["failure"]["record"] == 0
    cli("proof make a.log 0 first.json")
    assert cli(f"proof check first.json {expected} --json")["record"][0] == "header"
    assert "FAIL" in cli(f"proof check first.json --root {'0' * 64}", status=1)
    assert "version 1" in cli("proof check op.pub", status=2)


def test_a_text_is_shown_as_text(cli, tmp_path):
    assert "root" in cli("generate --tokens 3 --port cpu --log t.log", MARKUP)
    output = cli("report t.log --tokens 3 --temperature 0 --raw --full --prompt", MARKUP)
    page = (tmp_path / "t.log.html").read_text()
    assert not {"\x1b", "\u202e"} & {*output, *page} and "<script" not in page and "&lt;script&gt;" in page
    assert not re.search("https?:|src=", page)
    copied = html.unescape(re.search('id="command">(.*?)</pre>', page)[1])
    command = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {copied}"], text=True).splitlines()
    assert f"--prompt={MARKUP}" in command and "as expected: root, prompt" in cli(*command[1:])


def test_the_report_marks_the_matrix_that_failed(cli, tiny, tmp_path):
    log_run(tmp_path / "bad.log", tiny, port=nodes("wrong-answer@5"))
    cli("report bad.log --out page.html", status=1)
    assert re.findall('<td class="(\\w+)"', (tmp_path / "page.html").read_text()) == ["pass", "fail", "incomplete"]
    (tmp_path / "empty.log").touch()
    assert "INCOMPLETE: no work" in cli("report empty.log", status=3)


def test_energy_is_given_as_the_operators_claim(cli, tiny, tmp_path):
    with RunLog(tmp_path / "e.log", Plan(), tiny) as log:
        log.on_end("incomplete", None, Energy("<b>supply", 1.5, 2.0, 4.0, 20))
    assert cli("report e.log --json", status=3)["energy"]["joules"] == 4
    assert "unverified claim: 1.500 W idle" in (page := (tmp_path / "e.log.html").read_text()) and "<b>" not in page


def test_a_model_that_a_log_names_is_never_opened(tiny, tiny_path, tmp_path, capsys):
    log_text(tmp_path / "log", tiny, port="cpu")
    assert main(["audit", str(forge(tmp_path / "log", edited(read(tmp_path / "log"), 0, model=str(tiny_path))))]) == 2
    assert tiny.sha256 in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run --log mine", "never overwritten"),
        ("run --log absent/log", "cannot create"),
        ("run --log new --port /no/such/port", "--keys"),
        ("run --sign-key mine", "--log"),
        ("run --log new --sign-key mine", "not an unencrypted"),
        ("run --seed 1 --challenge 01", "decides the seed"),
        ("generate a --seed 1 --challenge 01 --log new", "decides the seed"),
        ("proof make mine 0 mine", "never overwrites"),
        ("run --resume mine", "--log"),
        ("run --resume mine --log new", "not a trinet log"),
        ("audit absent", "cannot read"),
        ("audit .", "cannot read"),
        ("audit mine --sample 10001", "at most"),
        ("report mine --out mine", ".html"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(cli, tmp_path, command, cause):
    (tmp_path / "mine").write_text("precious")
    message = cli(command, status=2)
    assert cause in message and message.count("\n") == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine", "precious")]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_or_killed_run_audits_as_incomplete(tiny, tiny_path, tmp_path, how):
    log = tmp_path / "log"
    command = [sys.executable, "-m", "trinet", "run", "--model", tiny_path, "--vectors", "1000000", "--log", log]
    with subprocess.Popen([*command, "--port", "virtual", "--port", "virtual"], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (log.exists() and audit_log(log, tiny).coverage.get("rows")):
            time.sleep(0.1)
        process.send_signal(how)
        assert b"Traceback" not in process.stderr.read()
    verdict = audit_log(log, tiny)
    assert verdict.verdict == "incomplete" and verdict.coverage["rows"] > 0
    assert ("interrupted" in verdict.stopped) == (how == signal.SIGINT) == (process.returncode == 130)


def test_a_full_disk_stops_the_run_and_it_resumes(cli, tiny_path, tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    OPERATOR.write(tmp_path / "op")
    options = ["--model", tiny_path, "--matrices", "wq,wo", "--vectors", 960, "--log", "a", "--sign-key", "op"]
    # The writer's backlog is cut down, so that a short run has whole writes ahead of the one that fails.
    code = "import trinet.log.writer as w, trinet.cli.main as m; w.BACKLOG_BYTES = w.SEAL_BYTES = 9999; m.run()"
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, options)], preexec_fn=fill_disk, capture_output=True, text=True
    )
    assert result.returncode == 2 and "cannot write the log" in result.stderr and "PASS" not in result.stdout
    assert cli("audit a --json", status=3)["coverage"]["rows"] > 0
    assert "has vectors 960" in cli("run --resume a --log b --vectors 2", status=2)
    assert "came from the old log" in cli("run --resume a --log b --sign-key op --protocol resident")
    cli("audit b --public-key op.pub")


def test_a_run_without_a_log_imports_none_of_this():
    imports = trinet(
        "run", "--matrices", "wk", "--layers", "0", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ).stderr
    assert "trinet.verify.job" in imports and not re.search(
        "trinet.audit|trinet.log|msgspec|cryptography|jinja2", imports
    )
