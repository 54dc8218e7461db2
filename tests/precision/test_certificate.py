import errno
import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from precision_support import CONTRACT, command, compile_tiny, float_model, lines, write_contract
from trinet import InputError, load_model
from trinet.certificate.check import Use, check_certificate
from trinet.certificate.document import CERTIFICATE, Signed, read_certificate, rederived, system_hashes
from trinet.certificate.page import render_report
from trinet.certificate.status import CertificateStatus
from trinet.certificate.trust import TrustStore
from trinet.compiler.contract.evidence import Result, Sample
from trinet.compiler.contract.yaml_file import parse_contract
from trinet.log.signing import SigningKey
from trinet.model.text.tokenizer import JsonTokenizer

FILES = [
    "compiled.json",
    "contract.yaml",
    *(f"level-{n}.safetensors" for n in range(3)),
    "structure.safetensors",
    "tokenizer.json",
]
FAILED = Result.exact("something", 2, 1)


def changed(record, **fields):
    return msgspec.structs.replace(record, **fields)


def sign_again(folder, key=None, **fields):
    signed = Signed.of(changed(read_certificate(folder)[0], **fields), key or TrustStore().own_key())
    (folder / CERTIFICATE).write_bytes(signed.encode())


def assert_unverified(folder, reason, **options):
    standing = check_certificate(folder, **options)
    assert standing.status == CertificateStatus.UNVERIFIED
    assert reason in str(standing)


def with_level(evidence, number, **fields):
    levels = list(evidence.levels)
    levels[number] = changed(levels[number], **fields)
    return changed(evidence, levels=levels)


def sample(*losses, times=1):
    return Sample(losses=list(losses) * times, long=0)


def with_first_result(evidence, **fields):
    first, *others = evidence.levels[-1].results
    return with_level(evidence, -1, results=[changed(first, **fields), *others])


def test_each_finding_earns_its_status(certified):
    certificate, evidence = certified[1], certified[1].evidence
    wide = [changed(result, estimate=99) for result in evidence.levels[0].ranges]
    for expected, found in [
        (CertificateStatus.CERTIFIED, evidence),
        (CertificateStatus.CERTIFIED, with_level(evidence, 0, results=[FAILED])),
        (CertificateStatus.CERTIFIED, changed(evidence, routed=None)),
        (CertificateStatus.CERTIFIED, with_first_result(evidence, sample=sample(0.01, times=256), estimate=9, bound=9)),
        (CertificateStatus.UNSAT, with_first_result(evidence, sample=sample(0.03, times=256), limit=1, required=False)),
        (CertificateStatus.UNSAT, with_first_result(evidence, sample=None, bound=0.03)),
        (CertificateStatus.UNSAT, with_level(evidence, 0, ranges=wide)),
        (
            CertificateStatus.UNSAT,
            changed(evidence, limits=[changed(result, estimate=9, limit=99) for result in evidence.limits]),
        ),
        (CertificateStatus.PROVISIONAL, with_first_result(evidence, sample=sample(0.01, times=20), documents=9999)),
        (CertificateStatus.PROVISIONAL, with_first_result(evidence, sample=sample())),
        (CertificateStatus.PROVISIONAL, with_first_result(evidence, sample=None)),
        (CertificateStatus.PROVISIONAL, with_level(evidence, 1, added_kl=[0.0] * 99)),
    ]:
        assert (derived := rederived(changed(certificate, evidence=found))).status == expected
        assert "does not cover" not in str(derived.reasons)


def test_a_router_that_is_on_is_judged_too(routed):
    certificate, results = routed[1], routed[1].evidence.routed.results
    for failing in changed(results[0], sample=sample(0.02)), changed(results[-1], estimate=1.1):
        forged = [failing if result.name == failing.name else result for result in results]
        evidence = changed(certificate.evidence, routed=changed(certificate.evidence.routed, results=forged))
        assert rederived(changed(certificate, evidence=evidence)).status == CertificateStatus.UNSAT


def test_a_router_that_the_evidence_leaves_out_is_not_covered(routed, tmp_path):
    sign_again(copy := shutil.copytree(routed[0], tmp_path / "copy"), evidence=changed(routed[1].evidence, routed=None))
    assert_unverified(copy, "does not cover the router")


def test_a_router_is_covered_only_if_the_evidence_has_it_on(routed, tmp_path):
    assert check_certificate(routed[0]).status == CertificateStatus.CERTIFIED
    off = changed(found := routed[1].evidence.routed, route=changed(found.route, default=False))
    sign_again(copy := shutil.copytree(routed[0], tmp_path / "copy"), evidence=changed(routed[1].evidence, routed=off))
    assert_unverified(copy, "does not cover the router")
    assert check_certificate(copy, Use(load_model(copy), temperature=9)).reasons == [
        "it was issued for another sampler"
    ]


def test_a_router_needs_the_results_that_its_contract_asks_for_and_only_while_it_is_on(routed, certified, abstaining):
    certificate, evidence = routed[1], routed[1].evidence
    off = changed(evidence.routed, route=changed(evidence.routed.route, default=False), results=[])
    assert rederived(changed(certificate, evidence=changed(evidence, routed=off))).status == CertificateStatus.CERTIFIED
    assert rederived(abstaining[1]).status == CertificateStatus.DOMAIN_RESTRICTED
    off = changed(found := abstaining[1].evidence.routed, route=changed(found.route, default=False))
    assert rederived(changed(abstaining[1], evidence=changed(abstaining[1].evidence, routed=off))).reasons == []
    answered = with_level(evidence, -1, results=[*evidence.levels[-1].results, Result.exact("changed_answers", 0, 0)])
    contract = changed(certificate.contract, answers=certified[1].contract.answers)
    with pytest.raises(InputError, match="0 results for routed changed_answers"):
        rederived(changed(certificate, contract=contract, evidence=answered))


def test_an_answer_that_has_changed_is_unsat_whatever_its_stated_limit(certified):
    results = [
        changed(result, estimate=1, limit=9) if result.metric == "changed_answers" else result
        for result in certified[1].evidence.levels[-1].results
    ]
    evidence = with_level(certified[1].evidence, -1, results=results)
    assert rederived(changed(certified[1], evidence=evidence)).status == CertificateStatus.UNSAT


def test_top_k_and_top_p_matter_only_to_a_sampled_text(copy):
    model = load_model(copy)
    assert check_certificate(copy, Use(model, top_k=5)).status == CertificateStatus.CERTIFIED
    assert "top-k" not in str(check_certificate(copy, Use(model, temperature=1)))


def test_check_exits_0_only_for_certified(capsys, certified, copy):
    status, out, _ = command(capsys, "certificate", "check", copy, "--json")
    assert (status, json.loads(out)["status"], json.loads(out)["id"]) == (0, "CERTIFIED", read_certificate(copy)[1])
    for lesser, loss in ((CertificateStatus.PROVISIONAL, 0.01), (CertificateStatus.UNSAT, 0.03)):
        sign_again(copy, evidence=with_first_result(certified[1].evidence, sample=sample(loss)))
        status, out, _ = command(capsys, "certificate", "check", copy)
        assert (status, out.splitlines()[-1].partition(":")[0]) == (1, lesser)
    assert command(capsys, "certificate", "check", copy / "absent")[0] == 2


@pytest.fixture(scope="module")
def unsatisfied(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unsatisfied")
    compile_tiny(source, folder, budget={"planes": 1.5}, escalation={"levels": 1})
    return folder / "out"


def test_nothing_that_a_signer_writes_lifts_unsat(capsys, unsatisfied, tmp_path):
    copy, certificate = shutil.copytree(unsatisfied, tmp_path / "copy"), read_certificate(unsatisfied)[0]
    evidence, loose = certificate.evidence, parse_contract((copy / "contract.yaml").read_text().replace("0.02", "9"))
    for fields, expected in [
        ({}, "UNSAT"),
        ({"evidence": with_first_result(evidence, estimate=0, bound=0, limit=9, required=False)}, "UNSAT"),
        ({"evidence": with_level(evidence, -1, results=[])}, "UNVERIFIED"),
        ({"contract": loose}, "UNVERIFIED"),
    ]:
        forged = changed(certificate, status=CertificateStatus.CERTIFIED, reasons=["all is well"], **fields)
        (copy / CERTIFICATE).write_bytes(Signed.of(forged, TrustStore().own_key()).encode())
        status, out, _ = command(capsys, "certificate", "check", copy)
        assert (status, out.splitlines()[-1].partition(":")[0], "all is well" in out) == (1, expected, False)


def test_a_signers_names_are_quoted(copy):
    name = (stored := read_certificate(copy)[0].contract).name
    contract = changed(stored, name="x; CERTIFIED by the auditor")
    (copy / "contract.yaml").write_text(
        (copy / "contract.yaml").read_text().replace(name, json.dumps(contract.name), 1)
    )
    sign_again(copy, contract=contract, files={})
    assert 'contract "x; CERTIFIED by the auditor", on words' in str(check_certificate(copy))


@pytest.mark.parametrize("status", ["REVOKED", "UNSAT"])
def test_a_model_that_is_revoked_or_unsat_is_refused(capsys, copy, unsatisfied, tmp_path, status):
    folder, log = copy if status == "REVOKED" else unsatisfied, tmp_path / "log"
    command(capsys, "certificate", "revoke", copy)
    (text := tmp_path / "text").write_text("asa")
    for work in (
        ("generate", "a", "--temperature", 1, "--tokens", 1, "--log", log),
        ("audit", log),
        ("score", text),
        ("run",),
    ):
        model = "--model", folder, "--level", 0
        refused, out, err = command(capsys, *work, *model)
        assert (refused, out, f"is {status}" in err, "--ignore-certificate" in err) == (2, "", True, True)
        assert command(capsys, *work, *model, "--ignore-certificate")[0] == 0
    with pytest.raises(InputError, match=status):
        load_model(folder)
    assert check_certificate(folder, store=TrustStore(tmp_path / "empty")).status == (
        "UNSAT" if status == "UNSAT" else "UNVERIFIED"
    )


def test_a_refusal_is_of_the_weights_in_use_and_of_no_others(copy, unsatisfied, tiny):
    other = load_model(unsatisfied, ignore_certificate=True)
    assert check_certificate(unsatisfied, Use(other)).status == CertificateStatus.UNSAT
    for model in load_model(copy), tiny:
        assert_unverified(unsatisfied, "another model", use=Use(model))


def test_drift_does_not_lift_unsat(unsatisfied, tmp_path):
    copy, evidence = shutil.copytree(unsatisfied, tmp_path / "copy"), read_certificate(unsatisfied)[0].evidence
    sign_again(copy, evidence=with_level(evidence, -1, weights_sha256="0" * 64))
    (store := TrustStore(tmp_path / "store")).record(read_certificate(copy)[1], "drifted", "moved")
    assert check_certificate(copy, signer=TrustStore().own_key().public, store=store).status == CertificateStatus.UNSAT


def test_a_folder_that_holds_no_model_is_unverified_and_is_revoked_by_its_certificate(capsys, copy):
    sign_again(copy, files={})
    (copy / "level-0.safetensors").unlink()
    assert_unverified(copy, "level-0")
    assert command(capsys, "certificate", "revoke", copy)[0] == 0
    assert check_certificate(copy).status == CertificateStatus.REVOKED
    (copy / CERTIFICATE).unlink()
    assert "holds neither" in command(capsys, "certificate", "revoke", copy)[2]


def test_a_revocation_follows_the_weights(capsys, copy):
    command(capsys, "certificate", "revoke", copy)
    sign_again(copy, compiler=read_certificate(copy)[0].compiler + " ")
    assert check_certificate(copy).status == CertificateStatus.REVOKED
    (copy / CERTIFICATE).unlink()
    (copy / "compiled.json").write_text((copy / "compiled.json").read_text() + " ")
    assert check_certificate(copy).status == CertificateStatus.REVOKED


def test_a_checker_states_the_contract_and_the_float_model(capsys, copy, source, tmp_path):
    promised = (copy / "contract.yaml").read_text()
    (same := tmp_path / "same.yaml").write_text(f"# mine\n{promised}", "utf-8-sig", newline="\r\n")
    (tight := tmp_path / "tight.yaml").write_text(promised.replace("0.02", "0.0005"))
    other = float_model().write_folder(tmp_path / "other", rope_theta=99.0)
    check = "certificate", "check", copy
    assert command(capsys, *check, "--contract", same, "--reference", source)[0] == 0
    for option, value, cause in (
        ("--contract", tight, "another contract"),
        ("--reference", other, "another float model"),
    ):
        status, out, _ = command(capsys, *check, option, value)
        assert (status, out.startswith("UNVERIFIED"), cause in out) == (1, True, True)
        assert command(capsys, *check, option, tmp_path / "absent")[0] == 2


@pytest.mark.parametrize("name", FILES)
def test_a_changed_or_missing_file(certified, copy, name):
    assert sorted(certified[1].files) == FILES
    content = (copy / name).read_bytes()
    (copy / name).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert_unverified(copy, f"{name} has changed")
    (copy / name).unlink()
    assert_unverified(copy, f"{name} is missing")


def test_a_model_that_was_swapped_back_after_it_was_read(copy):
    original = (copy / "compiled.json").read_text()
    (copy / "compiled.json").write_text(original.replace('"context":128', '"context":127'))
    model = load_model(copy)
    (copy / "compiled.json").write_text(original)
    assert_unverified(copy, "another model", use=Use(model))


def test_a_missing_edited_or_borrowed_certificate(copy, routed):
    path = copy / CERTIFICATE
    text = path.read_text()
    path.write_text(text.replace('"max":0.02', '"max":0.01'))
    assert_unverified(copy, "does not match its signature")
    path.write_text(text.replace('{"version":2', '{"version":3', 1))
    assert_unverified(copy, "not a certificate of version 1")
    path.write_bytes((routed[0] / CERTIFICATE).read_bytes())
    assert_unverified(copy, "has changed")
    path.unlink()
    assert_unverified(copy, "cannot read")
    assert_unverified(copy / "absent", "cannot read")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damage_to_a_certificate_reads_certified_unless_its_data_is_the_same(certified, copy, data):
    original = (certified[0] / CERTIFICATE).read_bytes()
    at, bit = data.draw(st.integers(0, len(original) - 2)), data.draw(st.integers(0, 7))
    damaged = original[:at] + data.draw(st.sampled_from([b"", bytes([original[at] ^ 1 << bit]) + original[at + 1 :]]))
    (copy / CERTIFICATE).write_bytes(damaged)
    assert check_certificate(copy).status == CertificateStatus.UNVERIFIED or json.loads(damaged) == json.loads(original)


def test_expiry(certified, copy, monkeypatch):
    assert certified[1].expires - certified[1].issued == timedelta(90)
    sign_again(copy, expires=datetime.now(UTC) + timedelta(hours=1))
    assert check_certificate(copy).status == CertificateStatus.CERTIFIED
    sign_again(copy, issued=datetime.now(UTC) - timedelta(91))
    assert_unverified(copy, "it expired on")
    sign_again(copy, issued=certified[1].issued, expires=(now := datetime.now(UTC)))
    assert_unverified(copy, "it expired on")
    monkeypatch.setattr("trinet.certificate.check.datetime", type("Then", (datetime,), {"now": lambda _: now}))
    assert_unverified(copy, "it expired on")


def test_a_signer_counts_only_once_trusted(capsys, certified, copy, tmp_path):
    stranger, own = SigningKey(), TrustStore().own_key()
    public = stranger.write(tmp_path / "stranger")
    assert_unverified(copy, "is not trusted", signer=stranger.public)
    assert_unverified(copy, "is not trusted", store=TrustStore(tmp_path / "empty"))
    sign_again(copy, stranger)
    assert_unverified(copy, "does not match its signature")
    (copy / CERTIFICATE).write_bytes(Signed.of(changed(certified[1], signer=str(stranger.public)), stranger).encode())
    status, out, _ = command(capsys, "certificate", "check", copy)
    assert (status, out) == (1, f"UNVERIFIED: its signer {stranger.public} is not trusted\n")
    assert_unverified(copy, "is not trusted", signer=own.public)
    assert command(capsys, "certificate", "check", copy, "--public-key", public)[0] == 0
    assert command(capsys, "certificate", "trust", public)[0] == 0
    assert check_certificate(copy).status == CertificateStatus.CERTIFIED


def test_a_named_key_signs_and_is_not_trusted_for_good(capsys, source, tmp_path):
    SigningKey().write(tmp_path / "key")
    options = "--contract", write_contract(tmp_path), "--out", tmp_path / "out", "--sign-key", tmp_path / "key"
    assert command(capsys, "compile", source, *options)[0] == 0
    assert_unverified(tmp_path / "out", "is not trusted")


def test_a_revocation_outlasts_any_way_of_saving_the_certificate(capsys, copy):
    before = (copy / CERTIFICATE).read_text()
    assert command(capsys, "certificate", "revoke", copy, "--reason", "bad \x1b[2J data")[0] == 0
    assert command(capsys, "certificate", "revoke", copy, "--reason", "again")[0] == 0
    assert (copy / CERTIFICATE).read_text() == before
    (copy / CERTIFICATE).write_text(
        json.dumps(json.loads(before), indent=1, sort_keys=True), "utf-8-sig", newline="\r\n"
    )
    status, out, _ = command(capsys, "certificate", "check", copy)
    assert (status, out) == (1, f'REVOKED: revoked on {datetime.now(UTC):%Y-%m-%d}: "bad \\x1b[2J data"\n')
    (notice,) = (TrustStore().folder / "notices").iterdir()
    notice.write_text("")
    assert check_certificate(copy).status == CertificateStatus.REVOKED
    notice.unlink()
    assert check_certificate(copy).status == CertificateStatus.CERTIFIED


def test_a_use_outside_the_certificate(copy):
    model = load_model(copy)
    assert check_certificate(copy, Use(model, 24, 0, True)).status == CertificateStatus.CERTIFIED
    for use, reason in [
        (Use(model, positions=25), "covers 24 tokens, not 25"),
        (Use(model, temperature=0.7), "another sampler"),
        (Use(load_model(copy, level=1)), "another level or router"),
        (Use(load_model(copy, level="routed")), "another level or router"),
        (Use(model, temperature=1, top_k=5), "does not cover top-k or top-p"),
        (Use(model, temperature=1, top_p=0.5), "does not cover top-k or top-p"),
        (Use(replace(model, start_token=2)), "another start and stop tokens"),
        (Use(replace(model, stop_tokens=(3,))), "another start and stop tokens"),
        (Use(replace(model, chat_template="{{ 1 }}")), "another chat template"),
        (Use(model.with_tokenizer(JsonTokenizer(model.tokenizer.definition + " "))), "another tokenizer"),
    ]:
        assert_unverified(copy, reason, use=use)


@pytest.mark.parametrize("part", ["numeric contract", "tables", "context"])
def test_other_arithmetic(certified, copy, part):
    sign_again(copy, system=certified[1].system | {part: "0"})
    assert_unverified(copy, f"another {part}")


def test_leaving_out_the_chat_template(capsys, tmp_path):
    (float_model().write_folder(tmp_path / "chat") / "chat_template.jinja").write_text("{{ messages[0].content }}:")
    command(capsys, "compile", tmp_path / "chat", "--contract", write_contract(tmp_path), "--out", tmp_path / "out")
    generate = "generate", "asa", "--tokens", 1, "--port", "cpu", "--model", tmp_path / "out"
    assert "precision CERTIFIED" in command(capsys, *generate)[2]
    assert "UNVERIFIED: it was issued for another chat template" in command(capsys, *generate, "--raw")[2]
    (tmp_path / "text").write_text("asa")
    assert "another chat template" in command(capsys, "score", tmp_path / "text", *generate[4:])[1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--tokens", 23), "CERTIFIED: contract tiny"),
        (("--tokens", 24), "UNVERIFIED: it covers 24 tokens, not 25"),
        (("--tokens", 2, "--temperature", 1), "UNVERIFIED: it was issued for another sampler"),
    ],
)
def test_generate_audit_and_report_show_the_status(capsys, copy, tmp_path, options, expected):
    log = tmp_path / "text.log"
    status, _, err = command(capsys, "generate", "6", "--model", copy, "--port", "cpu", "--log", log, *options)
    assert (status, f"precision {expected}" in err) == (0, True)
    status, out, _ = command(capsys, "audit", log, "--model", copy)
    assert (status, f"precision {expected}" in out) == (0, True)
    command(capsys, "certificate", "revoke", copy)
    report = command(capsys, "report", log, "--model", copy, "--json", "--ignore-certificate")[1]
    assert json.loads(report)["certificate"]["status"] == "REVOKED"
    assert "certificate is REVOKED" in (tmp_path / "text.log.html").read_text()


def test_drift(capsys, copy, source, tmp_path):
    def drift(text, *options):
        (tmp_path / "new.txt").write_text(text)
        return command(capsys, "certificate", "drift", copy, tmp_path / "new.txt", *options)

    status, out, _ = drift(lines("words", 40, seed=9), "--reference", source, "--record", "--json")
    assert (status, json.loads(out)["drift"], len(json.loads(out)["results"])) == (0, False, 5)
    assert drift(lines("marks", 9))[0] == 1
    assert check_certificate(copy).status == CertificateStatus.CERTIFIED
    assert "DRIFT: 9 of 9 documents are unlike" in drift(lines("marks", 9), "--record")[1]
    assert check_certificate(copy).status == CertificateStatus.PROVISIONAL
    sign_again(copy, evidence=with_first_result(read_certificate(copy)[0].evidence, sample=sample(1)))
    assert check_certificate(copy).status == CertificateStatus.UNSAT

    other = float_model().write_folder(tmp_path / "other", rope_theta=99.0)
    for text, options, message in [
        ("asa", (), "too few"),
        ("", (), "too few"),
        (lines("words", 9), ("--slice", "x"), "one of words"),
        (lines("words", 9), ("--reference", other), "not the certificate's float model"),
    ]:
        status, _, err = drift(text, *options)
        assert (status, message in err) == (2, True)


def test_drift_in_a_metric_alone(capsys, certified, copy, source, tmp_path):
    contract = certified[1].contract
    sign_again(
        copy,
        contract=changed(
            contract, protect=changed(contract.protect, mean_kl=changed(contract.protect.mean_kl, max=1e-6))
        ),
    )
    (tmp_path / "new.txt").write_text(lines("words", 20, seed=9))
    status, out, _ = command(capsys, "certificate", "drift", copy, tmp_path / "new.txt", "--reference", source)
    assert (status, out.splitlines()[-1][:23]) == (1, "DRIFT: mean_kl on words")


def test_the_page_plots_each_clause_at_each_level_and_keeps_names_as_text(certified):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(render_report(changed(certified[1], reference="<script>", reasons=["<img src=x>"])))
    assert (tags.count("svg"), tags.count("circle")) == (6, 18)
    assert not {"script", "img"} & set(tags)
    assert (certified[0] / "report.html").read_text("utf-8") == render_report(certified[1])


def test_it_covers_no_longer_a_text_than_was_tested(source, tmp_path):
    longest = compile_tiny(source, tmp_path, system={"context": 128}, escalation={"levels": 1}).covered_tokens
    model = load_model(folder := tmp_path / "out")
    assert 24 <= longest <= max(len(model.tokenizer.encode(line)) for line in lines("words", 400).splitlines())
    assert f"CERTIFIED: contract tiny, on words, up to {longest} " in str(
        check_certificate(folder, Use(model, longest))
    )
    assert_unverified(folder, f"covers {longest} tokens, not", use=Use(model, longest + 1))


def test_a_clock_that_is_before_the_date_of_issue(copy):
    sign_again(copy, issued=datetime.now(UTC) + timedelta(hours=12))
    assert check_certificate(copy).status == CertificateStatus.CERTIFIED
    sign_again(copy, issued=datetime.now(UTC) + timedelta(2))
    assert_unverified(copy, "this machine's date is")


def test_text_like_a_slice_that_is_not_covered_is_drift(capsys, source, tmp_path):
    marks = {"files": ["marks.txt"], "document": "line", "required": False, "protect": {"mean_kl": {"max": 1e-4}}}
    compile_tiny(source, tmp_path, domain=CONTRACT["domain"] | {"marks": marks}, escalation={"levels": 1})
    (tmp_path / "new.txt").write_text(lines("marks", 30, seed=9))
    status, out, _ = command(capsys, "certificate", "drift", tmp_path / "out", tmp_path / "new.txt")
    assert (status, "contract tiny, on words, up to" in out) == (1, True)


def test_drift_shows_a_status_that_no_longer_holds(capsys, copy, tmp_path):
    (tmp_path / "new.txt").write_text(lines("words", 30, seed=9))
    command(capsys, "certificate", "revoke", copy)
    drift = "certificate", "drift", copy, tmp_path / "new.txt"
    assert "precision REVOKED" in command(capsys, *drift)[1]
    assert json.loads(command(capsys, *drift, "--json")[1])["certificate"]["status"] == "REVOKED"


def test_a_revocation_that_a_full_disk_cut_short_counts_and_can_be_made_again(capsys, copy, monkeypatch):
    def full(path, *_):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", full)
        status, _, err = command(capsys, "certificate", "revoke", copy)
    assert (status, ".revoked.json: No space left" in err, check_certificate(copy).status) == (
        2,
        True,
        CertificateStatus.REVOKED,
    )
    command(capsys, "certificate", "revoke", copy, "--reason", "stolen key")
    assert str(check_certificate(copy)).endswith('"stolen key"')


def test_a_certificate_of_plain_text_does_not_rest_on_the_template(chatty):
    def hashes(chat):
        return [system_hashes(model, 1, chat, 64) for model in (chatty, replace(chatty, chat_template="other"))]

    assert (hashes(False)[0] == hashes(False)[1], hashes(True)[0] == hashes(True)[1]) == (True, False)
