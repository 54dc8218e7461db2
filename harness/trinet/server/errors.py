"""Refusals and failures, in OpenAI's shape."""

from typing import Any

from trinet.core.errors import CheckError, InputError, LinkError, TrinetError

TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, error: TrinetError) -> "Refusal":
        """What a node said stays out of it, since in a shared pass that may be of another client's text."""
        if isinstance(error, CheckError):
            return cls(502, "check_failed", "a node's answer failed a check, so this reply has ended")
        if isinstance(error, LinkError):
            return cls(503, "no_node", "no node is in service")
        return (
            cls(400, "invalid_request", str(error))
            if isinstance(error, InputError)
            else cls(500, "internal", str(error))
        )

    def as_json(self) -> dict[str, Any]:
        kind = TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}
