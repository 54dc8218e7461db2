"""The Merkle tree, checkpoints, inclusion proofs and key files."""

import stat
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from logs import OPERATOR, SAMPLES
from trinet import Expectations, InputError, PublicKey, SigningKey
from trinet.audit.proof import Proof
from trinet.log.checkpoint import Checkpoint, origin_of
from trinet.log.finding import Finding
from trinet.log.merkle import Tree, includes, inclusion_path, leaf_hash

# Certificate Transparency's test leaves, and the roots of the first 0 to 8 of them.
LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
ROOTS = """
e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d
fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125
aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77
d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7
4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4
76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef
ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c
5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328
"""


def root_of(entries):
    tree = Tree()
    for entry in entries:
        tree.append(entry)
    return tree.root


def test_known_roots():
    assert [root_of(map(bytes.fromhex, LEAVES[:size])).hex() for size in range(9)] == ROOTS.split()


def test_an_odd_level_is_not_padded():
    assert root_of([b"A", b"B", b"C"]) != root_of([b"A", b"B", b"C", b"C"])


def test_a_node_cannot_pass_as_a_leaf():
    joined, root = leaf_hash(b"A") + leaf_hash(b"B"), root_of([b"A", b"B", b"C"])
    assert root_of([joined]) != root_of([b"A", b"B"]) == sha256(b"\x01" + joined).digest()
    assert not any(includes(root, size, 0, joined, [leaf_hash(b"C")]) for size in (2, 3))


@given(st.lists(st.binary(max_size=4), min_size=1, max_size=40, unique=True))
def test_a_path_proves_its_own_entry_and_place_only(entries):
    root, size = root_of(entries), len(entries)
    for index in range(size):
        entry, path = inclusion_path(entries, index, size)
        assert entry == entries[index]
        assert [at for at in range(-1, size + 1) if includes(root, size, at, entry, path)] == [index]
        assert not includes(root, size, index, entry + b"x", path)
        assert not includes(root, size, index, entry, [*path, root])


def test_a_checkpoint_may_carry_other_signatures():
    checkpoint, other = Checkpoint(origin_of(b""), 3, bytes(32)), SigningKey()
    text, ours = checkpoint.sign(OPERATOR).split("\n\n")
    theirs = checkpoint.sign(other).split("\n\n")[1]
    assert Checkpoint.open(f"{text}\n\n{theirs * 16}{ours}", OPERATOR.public) == checkpoint
    for note in f"{text}\n\n{theirs}", f"{text}\n\n{ours}".replace("\n3\n", "\n4\n"), text:
        with pytest.raises(Finding):
            Checkpoint.open(note, OPERATOR.public)


def test_the_stored_proof_checks_alone_and_no_changed_one_does():
    proof, expect = Proof.read(SAMPLES / "proof.json"), Expectations(PublicKey.read(SAMPLES / "signing.pem.pub"))
    assert proof == Proof.make(SAMPLES / "run.trinet", 3)
    assert proof.check(expect)[1].index == 3
    for change in {"index": 2}, {"entry": proof.entry[:-1] + b"?"}, {"path": proof.path[::-1]}:
        with pytest.raises(Finding, match="misses the root"):
            replace(proof, **change).check(expect)
    for wrong in Expectations(OPERATOR.public), Expectations(root=bytes(32)):
        with pytest.raises(Finding):
            proof.check(wrong)
    with pytest.raises(InputError, match="no record 99"):
        Proof.make(SAMPLES / "run.trinet", 99)


def test_the_stored_key_signs_as_it_did(tmp_path):
    note = Proof.read(SAMPLES / "proof.json").checkpoint
    (saved := tmp_path / "saved").write_text((SAMPLES / "signing.pem").read_text(), "utf-8-sig", newline="\r\n")
    key = SigningKey.read(saved)
    assert Checkpoint.open(note, key.public).sign(key) == note


def test_key_files_are_private_never_overwritten_and_never_quoted(tmp_path):
    public = OPERATOR.write(private := tmp_path / "key")
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert PublicKey.read(public) == SigningKey.read(private).public == OPERATOR.public
    secret = private.read_text()
    for act in (
        lambda: SigningKey().write(private),
        lambda: PublicKey.read(private),
        lambda: SigningKey.read(public),
        lambda: SigningKey.read(secret),
    ):
        with pytest.raises(InputError) as refusal:
            act()
        assert secret.splitlines()[1] not in str(refusal.value)
    assert private.read_text() == secret
