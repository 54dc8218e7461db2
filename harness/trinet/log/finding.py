"""What is wrong with a log."""

from trinet.core.errors import CheckError


class Finding(CheckError):
    def __init__(self, detail: str, record: int | None = None, matrix: str | None = None, row: int | None = None):
        super().__init__(detail)
        self.detail, self.record, self.matrix, self.row = detail, record, matrix, row

    def __str__(self) -> str:
        return self.detail if self.record is None else f"record {self.record}: {self.detail}"


def require(holds: object, detail: str) -> None:
    if not holds:
        raise Finding(detail)
