"""What `/health` and `/metrics` show. Neither holds any part of a prompt."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trinet.core.task import Peer, node_name
from trinet.server.scheduler import Scheduler

COUNTS = {
    "passes": "Passes over the weights",
    "prompt_tokens": "Prompt tokens that were to be computed",
    "reused_tokens": "Prompt tokens that came from an earlier turn's cache",
    "new_tokens": "Tokens generated",
    "failed_checks": "Passes that ended in a failed check",
}


class Monitor(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self.requests = scheduler, Counter[str]()

    def health(self) -> dict[str, Any]:
        scheduler = self._scheduler
        nodes = [
            {"id": node_name(peer.node_id or 0), "port": peer.port, "state": self._state(peer)}
            for peer in self._peers()
        ]
        is_degraded = scheduler.health == "ok" and any(node["state"] != "ok" for node in nodes)
        facts = {"model": scheduler.model.name, "answerer": scheduler.engine.answerer, "nodes": nodes}
        return {
            "status": "degraded" if is_degraded else scheduler.health,
            **facts,
            "failed_checks": scheduler.counts["failed_checks"],
        }

    def collect(self) -> Iterator[Metric]:
        scheduler, tally = self._scheduler, self._scheduler.task.tally
        for name, meaning in COUNTS.items():
            yield CounterMetricFamily(f"trinet_{name}", meaning, scheduler.counts[name])
        yield CounterMetricFamily("trinet_receipts", "Receipts accepted", tally.receipts)
        yield CounterMetricFamily("trinet_retries", "Recoveries from a break in a link", tally.retries)
        yield GaugeMetricFamily("trinet_running", "Requests that share the passes", len(scheduler.running))
        yield GaugeMetricFamily("trinet_waiting", "Requests in the queue", len(scheduler.waiting))
        yield GaugeMetricFamily("trinet_up", "Whether requests can be answered", scheduler.health == "ok")
        requests = CounterMetricFamily("trinet_requests", "Requests, by how they ended", labels=["outcome"])
        for outcome, count in self.requests.items():
            requests.add_metric([outcome], count)
        nodes = GaugeMetricFamily("trinet_node_up", "Whether a node is in service", labels=["node", "state"])
        for peer in self._peers():
            nodes.add_metric([node_name(peer.node_id or 0), state := self._state(peer)], state == "ok")
        yield from (requests, nodes)

    def _peers(self) -> list[Peer]:
        return [peer for peer in list(self._scheduler.task.tallies) if peer]

    def _state(self, peer: Peer) -> str:
        return "failed" if peer.failure else "unreachable" if peer.dropped else self._scheduler.health
