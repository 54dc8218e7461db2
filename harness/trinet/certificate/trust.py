"""The user's own records, kept apart from any model: a signing key, trusted signers, and revocations."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from platformdirs import user_config_path

from trinet.core.errors import InputError
from trinet.core.files import read_text
from trinet.core.schema import Moment, Record, from_json, to_data
from trinet.core.text import quoted
from trinet.log.signing import PublicKey, SigningKey

Kind = Literal["revoked", "drifted"]
LARGEST_NOTICE = 1 << 20


class Notice(Record, frozen=True, kw_only=True):
    """It can only lower a status, so it needs no signature, and anyone may pass it on."""

    version: Literal[1] = 1
    date: Moment
    reason: str


class TrustStore:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(os.environ.get("TRINET_TRUST") or user_config_path("trinet"))

    def own_key(self) -> SigningKey:
        """Made, and trusted, on first use."""
        if (path := self.folder / "signing.key").exists():
            return SigningKey.read(path)
        key = SigningKey()
        self.trust(key.public)
        key.write(path)
        return key

    def trust(self, signer: PublicKey) -> Path:
        with _writing(path := self.folder / "signers" / str(signer)):
            path.touch()
        return path

    def trusts(self, signer: str) -> bool:
        return (self.folder / "signers" / signer).is_file()

    def record(self, subject: str, kind: Kind, reason: str) -> Path:
        """The first notice of each kind stays, unless a full disk left it empty."""
        path, notice = self._notice_path(subject, kind), Notice(date=datetime.now(UTC), reason=reason)
        with _writing(path):
            if not (path.exists() and path.stat().st_size):
                path.write_text(json.dumps(to_data(notice)) + "\n", "utf-8")
        return path

    def notice(self, subjects: Iterable[str], kind: Kind) -> str | None:
        return next(filter(None, (self._notice(self._notice_path(subject, kind), kind) for subject in subjects)), None)

    def _notice(self, path: Path, kind: Kind) -> str | None:
        """A notice that cannot be read still counts."""
        try:
            path.lstat()
            notice = from_json(read_text(path, LARGEST_NOTICE), Notice, "not a notice")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, InputError):
            return f"{kind}, by {path}, which cannot be read"
        return f"{kind} on {notice.date:%Y-%m-%d}: {quoted(notice.reason, 200)}"

    def _notice_path(self, subject: str, kind: Kind) -> Path:
        return self.folder / "notices" / f"{subject}.{kind}.json"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; TRINET_TRUST chooses the folder") from error
