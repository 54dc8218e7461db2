"""Runs the clauses, and reports on them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from xml.etree import ElementTree

from trinet.core.errors import InputError
from trinet.diagnose.clauses import KEYED, NEED_DOT6, UNKEYED, power_up_memory
from trinet.diagnose.examiner import Examiner, Violation
from trinet.link.base import Link
from trinet.session.breaks import Break
from trinet.session.channel import Channel
from trinet.session.greeting import greet
from trinet.session.v1_groups import Nonces, Probes
from trinet.wire.common import Op, Status


@dataclass(frozen=True)
class ClauseResult:
    clause: str
    wording: str
    result: str
    """`pass`, `fail`, `skipped`, or `absent` for an operation that a node need not have."""
    detail: str = ""


def examine(link: Link, keys: Mapping[int, bytes], timeout: float, just_powered: bool) -> Iterator[ClauseResult]:
    """A node with no key is left with a random one, until it is reset."""
    nonces, channel = Nonces(), Channel(link, timeout)
    try:
        probe, raw = greet(channel, nonces, Op.MAC32)
        has_dot6 = not isinstance(greet(channel, nonces, Op.DOT6)[0], Probes)
    except Break as broken:
        yield ClauseResult(
            "answering", "A MAC32 and a DOT6 each get an answer with their nonce.", "fail", broken.failure.detail
        )
        return
    first = probe.read(raw[: probe.answer_ends[0]])
    node_id, keyed = int(first.node_id[0]), first.status[0] == Status.OK
    if keyed and node_id not in keys and not just_powered:
        raise InputError("the node already has a key: reset it, or give that key with --keys")
    node = Examiner(link, node_id, keys.get(node_id) if keyed else None, timeout, has_dot6)
    for clause in [*[power_up_memory] * just_powered, *UNKEYED, *KEYED]:
        name, wording = clause.__name__.replace("_", "-"), clause.__doc__ or ""
        if clause in NEED_DOT6 and not has_dot6:
            yield ClauseResult(name, wording, "absent", "the node answers SETX and DOT6 as MAC32")
            continue
        if clause in UNKEYED and keyed and node_id in keys:
            yield ClauseResult(name, wording, "skipped", "the node already has a key")
            continue
        try:
            clause(node)
            # An answer too many would displace this one.
            last = node.any_mac32()
            node.expect(last.request, last)
        except Violation as violation:
            yield ClauseResult(name, wording, "fail", str(violation))
            with suppress(Break):
                greet(channel, nonces, Op.MAC32, after_break=True)
        else:
            yield ClauseResult(name, wording, "pass")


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
    suite = ElementTree.Element("testsuite", {name: str(count) for name, count in counts.items()}, name="TRI-NET v1")
    for outcome in outcomes:
        case = ElementTree.SubElement(suite, "testcase", classname="trinet.conform", name=outcome.clause)
        if outcome.result != "pass":
            tag = "failure" if outcome.result == "fail" else "skipped"
            ElementTree.SubElement(case, tag, message=outcome.detail).text = outcome.wording
    return bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))
