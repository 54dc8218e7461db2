"""Runs the clauses, and reports on them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from trinet.core.errors import InputError
from trinet.core.task import node_name
from trinet.diagnose import v1_clauses, v2_clauses, v3_clauses
from trinet.diagnose.examiner import MissingAnswer, Violation
from trinet.diagnose.v2_examiner import V2Examiner
from trinet.diagnose.v3_examiner import examiner_for
from trinet.link.base import Link
from trinet.session.breaks import Break
from trinet.session.channel import Channel
from trinet.session.greeting import greet
from trinet.session.v1_groups import Nonces, Probes
from trinet.wire import v2, v3
from trinet.wire.common import Op, Status

AnyClause = Callable[[Any], None]
UDP_ATTEMPTS = 4
"""A clause fails for a missing datagram only if it misses one this many times running."""
ON_ANY_LINK: dict[int, list[Any]] = {v2.VERSION: v2_clauses.ON_ANY_LINK, v3.VERSION: v3_clauses.ON_ANY_LINK}
ALWAYS_TRIED: list[AnyClause] = [v1_clauses.setkey, v3_clauses.bring_up]
"""The others need what these leave."""
NEED_NO_KEY: list[AnyClause] = [v1_clauses.unkeyed_status, v2_clauses.unkeyed, v1_clauses.setkey, v2_clauses.epoch]


@dataclass(frozen=True)
class ClauseResult:
    clause: str
    wording: str
    result: str
    """`pass`, `fail`, `skipped`, or `absent` for an operation that a node need not have."""
    detail: str = ""


class Examination:
    """A node with no key is left with a random one, until it is reset. Its memories are overwritten.

    With `only`, the clauses that it does not name are skipped.
    """

    def __init__(self, keys: Mapping[int, bytes], timeout: float, only: Collection[str] = ()) -> None:
        self._keys, self._timeout, self._only = dict(keys), timeout, only
        self._nonces = Nonces()
        self.covered: list[str] = []
        """What has been tested: `version 1`, `version 2` or `version 3`, and `UDP`."""

    def over_uart(self, link: Link, just_powered: bool) -> Iterator[ClauseResult]:
        channel = Channel(link, self._timeout)
        self.covered.append("version 1")
        try:
            node_id, keyed, _ = self._greet(channel, Op.MAC32)
            has_dot6 = not isinstance(greet(channel, self._nonces, Op.DOT6)[0], Probes)
            *_, version = self._greet(channel, Op.INFO)
        except Break as broken:
            wording = "A MAC32, a DOT6 and an INFO each get an answer with their nonce."
            yield ClauseResult("answering", wording, "fail", broken.failure.detail)
            return
        self.covered += [f"version {version}"] * (version > 1)
        if keyed and node_id not in self._keys and not just_powered:
            raise InputError("the node already has a key: reset it, or give that key with --keys")
        node = examiner_for(link, version, node_id, self._keys.get(node_id) if keyed else None, self._timeout, has_dot6)
        for clause in _uart_clauses(version, just_powered):
            name, wording = _name(clause, f"v{version}-" * _is_tagged(clause)), clause.__doc__ or ""
            if clause in v1_clauses.NEED_DOT6 and not has_dot6:
                yield ClauseResult(name, wording, "absent", "the node answers SETX and DOT6 as MAC32")
            elif clause in NEED_NO_KEY and keyed and node_id in self._keys:
                yield ClauseResult(name, wording, "skipped", "the node already has a key")
            elif self._is_left_out(name) and clause not in ALWAYS_TRIED:
                yield ClauseResult(name, wording, "skipped")
            elif violation := _violation(clause, node):
                yield ClauseResult(name, wording, "fail", str(violation))
                with suppress(Break):
                    greet(channel, self._nonces, Op.MAC32, after_break=True)
            else:
                yield ClauseResult(name, wording, "pass")
        self._keys |= {node_id: node.key} if node.key else {}

    def over_udp(self, link: Link) -> Iterator[ClauseResult]:
        """The node needs its key already: from the key file, or from `over_uart`."""
        self.covered.append("UDP")
        for attempt in reversed(range(UDP_ATTEMPTS)):
            try:
                node_id, keyed, version = self._greet(Channel(link, self._timeout), Op.INFO)
                break
            except Break as broken:
                if not attempt:
                    yield ClauseResult(
                        "udp-answering", "INFO gets an answer with its nonce.", "fail", broken.failure.detail
                    )
                    return
        if not keyed or node_id not in self._keys:
            lack = "--keys has no key for it" if keyed else "it has no key; name its serial port with --port too"
            raise InputError(f"node {node_name(node_id)} answers on {link.name}, but {lack}")
        node = examiner_for(link, version, node_id, self._keys[node_id], self._timeout)
        for clause in _udp_clauses(max(version, v2.VERSION)):
            name, wording = _name(clause, "udp-"), clause.__doc__ or ""
            if self._is_left_out(name) and clause not in ALWAYS_TRIED:
                yield ClauseResult(name, wording, "skipped")
                continue
            for _ in range(UDP_ATTEMPTS):
                if not isinstance(violation := _violation(clause, node), MissingAnswer):
                    break
            yield ClauseResult(name, wording, "fail" if violation else "pass", str(violation or ""))

    def _greet(self, channel: Channel, op: Op) -> tuple[int, bool, int]:
        """The id that the node gives, whether it says that it has a key, and its version. The clauses check them."""
        question, raw = greet(channel, self._nonces, op)
        answer = question.read(raw[: question.answer_ends[0]])
        version = 1 if isinstance(question, Probes) else v3.VERSION if answer.body[0] == v3.VERSION else v2.VERSION
        return int(answer.node_id[0]), bool(answer.status[0] == Status.OK), version

    def _is_left_out(self, name: str) -> bool:
        return bool(self._only) and name not in self._only


def clause_names() -> set[str]:
    over_uart = [(version, clause) for version in (1, *ON_ANY_LINK) for clause in _uart_clauses(version, True)]
    names = {_name(clause, f"v{version}-" * _is_tagged(clause)) for version, clause in over_uart}
    return names | {_name(clause, "udp-") for version in ON_ANY_LINK for clause in _udp_clauses(version)}


def _uart_clauses(version: int, just_powered: bool) -> list[AnyClause]:
    clauses = [*[v1_clauses.power_up_memory] * just_powered, *NEED_NO_KEY, *v1_clauses.KEYED]
    if version == 1:
        return [*(clause for clause in clauses if not _is_tagged(clause)), v1_clauses.reserved_opcodes]
    power_up = [v2_clauses.power_up_memory] * (just_powered and version == v2.VERSION)
    return [*clauses, *power_up, *ON_ANY_LINK[version], *v2_clauses.ON_A_UART]


def _udp_clauses(version: int) -> list[AnyClause]:
    return [*ON_ANY_LINK[version], *v2_clauses.OVER_UDP]


def _is_tagged(clause: AnyClause) -> bool:
    return clause.__module__ != v1_clauses.__name__


def _name(clause: AnyClause, prefix: str) -> str:
    return prefix + clause.__name__.replace("_", "-")


def _violation(clause: AnyClause, node: V2Examiner) -> Violation | None:
    try:
        if _is_tagged(clause):
            node.adopt_state()
            clause(node)
            node.check_state()
        else:
            clause(node)
            # An answer too many would displace this one.
            last = node.any_mac32()
            node.expect(last.request, last)
    except Violation as violation:
        return violation
    return None


def verdict(outcomes: Sequence[ClauseResult]) -> str:
    results = {outcome.result for outcome in outcomes} - {"absent"}
    return "fail" if "fail" in results else "pass" if results == {"pass"} else "incomplete"


def junit(outcomes: Sequence[ClauseResult]) -> bytes:
    results = [outcome.result for outcome in outcomes]
    counts = {
        "tests": len(results),
        "failures": results.count("fail"),
        "skipped": results.count("skipped") + results.count("absent"),
    }
    suite = ElementTree.Element("testsuite", {name: str(count) for name, count in counts.items()}, name="TRI-NET")
    for outcome in outcomes:
        case = ElementTree.SubElement(suite, "testcase", classname="trinet.conform", name=outcome.clause)
        if outcome.result != "pass":
            tag = "failure" if outcome.result == "fail" else "skipped"
            ElementTree.SubElement(case, tag, message=outcome.detail).text = outcome.wording
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))
