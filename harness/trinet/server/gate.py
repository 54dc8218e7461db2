"""Who may call: not a web page, and with API keys, only their holders."""

import hashlib
import hmac
import ipaddress
from collections.abc import Sequence

from starlette.datastructures import Headers

from trinet.server.errors import Refusal


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Gate:
    def __init__(self, keys: Sequence[str]) -> None:
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    def refuse_pages(self, headers: Headers) -> None:
        """This server has no pages of its own, so any call that a page makes is from another origin."""
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise Refusal(403, "cross_origin", "a web page may not call this server")
        host = headers.get("host", "localhost")
        # A page could otherwise point its own name at the loopback address, and be of the same origin.
        if not (self._digests or is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0])):
            raise Refusal(403, "unknown_host", "with no API key, this server answers only to a loopback address")

    def caller(self, headers: Headers) -> bytes:
        """What stands for the caller's key."""
        if not self._digests:
            return b""
        scheme, _, key = headers.get("authorization", "").partition(" ")
        digest = hashlib.sha256(key.strip().encode()).digest()
        if scheme.lower() != "bearer" or not sum(hmac.compare_digest(digest, known) for known in self._digests):
            raise Refusal(401, "invalid_api_key", "give a valid API key, as `Authorization: Bearer KEY`")
        return digest
