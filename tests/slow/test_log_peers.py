"""Programs that we did not write read our checkpoints, proofs, keys and reports."""

import json
import os
import shutil
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from logs import OPERATOR, log_run, log_text
from support import BadCable, keyed_node
from trinet import PublicKey, SigningKey, audit_log
from trinet.audit.proof import Proof
from trinet.cli.main import main
from trinet.log.container import LogReader

MARKUP = """</span></pre><script>document.title="x"</script><img src=x onerror='document.title="x"'>&amp;{{7*7}}"""


def test_go_verifies_a_checkpoint_its_root_and_a_proof(tiny, tmp_path):
    program, log = tmp_path / "check_note", tmp_path / "log"
    paths = f"/usr/share/gocode:{os.environ.get('GOPATH', tmp_path)}"
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": paths, "CGO_ENABLED": "0"}
    subprocess.run(
        ["go", "build", "-o", program, Path(__file__).with_name("check_note.go")], env=environment, check=True
    )
    log_text(log, tiny)
    verdict, proof = audit_log(log, tiny), Proof.make(log, 21)
    given = {
        "Key": verdict.verifier_key,
        "Note": verdict.checkpoint,
        "Entries": [b64encode(entry).decode() for entry in LogReader(log)],
        "Index": proof.index,
        "Path": [b64encode(bytes.fromhex(node)).decode() for node in proof.path],
    }

    def go(**changes):
        return subprocess.run([program], input=json.dumps(given | changes), capture_output=True, text=True)

    _, size, signed_root, computed_root = go().stdout.split("\n")
    assert int(size) == len(given["Entries"])
    assert signed_root == computed_root == b64encode(bytes.fromhex(verdict.root)).decode()
    assert "invalid signature" in go(Note=verdict.checkpoint.replace(f"\n{size}\n", "\n1\n")).stderr
    assert go(Index=20).returncode


def test_openssl_reads_our_keys_and_we_read_its_keys(tmp_path):
    public = OPERATOR.write(tmp_path / "ours")
    assert subprocess.check_output(["openssl", "pkey", "-in", tmp_path / "ours", "-pubout"]) == public.read_bytes()
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", tmp_path / "theirs"], check=True)
    subprocess.run(["openssl", "pkey", "-in", tmp_path / "theirs", "-pubout", "-out", public], check=True)
    assert SigningKey.read(tmp_path / "theirs").public == PublicKey.read(public)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    for flag in ["--headless", "--disable-gpu", "--disable-quic", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_markup_stays_text_in_a_browser(browser, tiny, tiny_path, tmp_path):
    port = BadCable(keyed_node(), 30_000, 1)
    port.name = port.answerer = MARKUP
    log_text(tmp_path / "log", tiny, MARKUP, port=port, retries=50)
    assert main(["report", str(tmp_path / "log"), "--model", str(tiny_path), "--prompt", MARKUP]) == 0
    browser.get((tmp_path / "log.html").as_uri())
    assert browser.title == "trinet audit: pass"
    assert browser.find_element(By.ID, "prompt").text == MARKUP
    assert browser.find_element(By.ID, "nodes").text.count(MARKUP[:20]) == 2
    assert not browser.find_elements(By.CSS_SELECTOR, "script, img")
    assert all(browser.find_elements(By.CSS_SELECTOR, f"#rate .{mark}") for mark in ("holes", "retried"))
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_a_report_fits_a_narrow_window(browser, tiny, tiny_path, tmp_path):
    log_run(tmp_path / "log", tiny)
    assert main(["report", str(tmp_path / "log"), "--model", str(tiny_path)]) == 0
    browser.set_window_size(400, 800)
    browser.get((tmp_path / "log.html").as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert len(browser.find_elements(By.CSS_SELECTOR, "#map .pass")) == 3
