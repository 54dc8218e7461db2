import stat

import pytest

from support import KEY, trinet
from trinet import InputError
from trinet.session.keys import read_keys

HEX = KEY.hex()


def test_keygens_own_names_for_its_files(tmp_path):
    assert trinet("keygen", cwd=tmp_path).returncode == trinet("keygen", "--signing", cwd=tmp_path).returncode == 0
    assert {path.name for path in tmp_path.iterdir()} == {"trinet.keys", "trinet-signing.key", "trinet-signing.key.pub"}


def test_keygen_writes_a_private_file_once_and_shows_no_key(tmp_path):
    path = tmp_path / "my board.keys"
    result, keys = trinet("keygen", path), read_keys(path)
    assert (result.returncode, stat.S_IMODE(path.stat().st_mode)) == (0, 0o600)
    assert list(keys) == [0x5452494E, 0x5452494F, 0x54524950]
    assert len(set(keys.values())) == 3
    assert not any(key.hex() in result.stdout + result.stderr for key in keys.values())
    again = trinet("keygen", path, "--node-id", "0xbeef")
    assert (again.returncode, read_keys(path)) == (2, keys)
    assert "never overwritten" in again.stderr


@pytest.mark.parametrize(
    "text",
    [
        f"node0 {HEX}",
        f"\ufeffnode0 {HEX}\r\n",
        f"\n\n  NODE0\t{HEX.upper()}  \n\n",
        f"# the lab's board\r0x5452494E 0x{HEX} # since May\r",
        f"5452494e\u00a0{HEX}\nnode0 {HEX}\n",
    ],
)
def test_a_key_file_may_be_saved_in_any_usual_way(tmp_path, text):
    (path := tmp_path / "keys").write_bytes(text.encode())
    assert read_keys(path) == {0x5452494E: KEY}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"node0 {HEX[:-2]}", "line 1: a key is 32 hex digits, and this one has 30"),
        (f"\nnode0 {'0' * 32}", "line 2: an all-zero key"),
        (f"node0 {HEX[:-1]}g", "not a hex digit"),
        (f"{HEX} node0", "a node is named"),
        (HEX, "expected two fields"),
        (f"node0 {HEX}\n0x5452494e {HEX[::-1]}", "line 2: node 0x5452494E already has another key"),
        ("# nothing\n", "holds no key"),
        (f"node0 {HEX}".encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * (1 << 21), "larger than", id="huge"),
    ],
)
def test_a_bad_key_file_is_explained_without_quoting_it(tmp_path, content, cause):
    (path := tmp_path / "keys").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=cause) as caught:
        read_keys(path)
    assert HEX[:8] not in str(caught.value)
