"""What a run found."""

from dataclasses import asdict, dataclass, field
from typing import Any

from trinet.core.task import Tally
from trinet.runner.outcome import NodeShare
from trinet.runner.power import Energy

ROW_SUM = "row_sum"


@dataclass
class MatrixResult:
    name: str
    rows: int
    """Rows times vectors."""
    rows_exact: int = 0


@dataclass
class Report:
    answerer: str
    model: str
    model_sha256: str
    act: str
    seed: int
    matrices: list[MatrixResult]
    tally: Tally = field(default_factory=Tally)
    protocol: str | None = None
    check: str | None = None
    nodes: list[NodeShare] = field(default_factory=list)
    jobs: int = 0
    rows_resumed: int = 0
    """Exact rows that were taken from the log of an earlier run."""
    seconds: float = 0
    stopped: str | None = None
    """Why the run ended early, if it did."""
    energy: Energy | None = None

    @property
    def port(self) -> str:
        return ", ".join(node.port for node in self.nodes)

    @property
    def node_id(self) -> str | None:
        return ", ".join(node.node_id for node in self.nodes if node.node_id) or None

    @property
    def rows(self) -> int:
        return sum(matrix.rows for matrix in self.matrices)

    @property
    def rows_exact(self) -> int:
        return sum(matrix.rows_exact for matrix in self.matrices)

    @property
    def verdict(self) -> str:
        if self.tally.failed:
            return "fail"
        has_work = self.jobs > 0 or self.rows_resumed == self.rows
        whole = has_work and self.jobs == self.tally.receipts and 0 < self.rows == self.rows_exact
        return "pass" if whole and not self.tally.rejected and self.stopped is None else "incomplete"

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "tally"} | vars(self.tally)
        fields |= {name: [asdict(item) for item in fields[name]] for name in ("matrices", "nodes", "failures")}
        fields["energy"] = self.energy and self.energy.as_json("row", self.rows_exact)
        return {name: getattr(self, name) for name in ("verdict", "port", "node_id", "rows", "rows_exact")} | fields
