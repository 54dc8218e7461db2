"""Changes the code that decides verdicts, one place at a time, and fails unless a test notices each change.

Usage: python tests/mutation/run.py GROUP [MODULE ...], with a group from targets.toml. A change that no test could
notice is listed in equivalent.toml, under its reason. Results are kept in build/mutants. They stand until their file or
a test changes, and then the test that last noticed a change is tried first. A change that only makes tests hang or
crash, or that cannot be imported, is counted apart.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from edits import mutants
from trial import PACKAGES, first_to_fail, measure

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MOST_HANGS = 2


def main(name, *only):
    group = tomllib.loads((HERE / "targets.toml").read_text())[name]
    os.environ |= group.get("environment", {})
    equivalent = tomllib.loads((HERE / "equivalent.toml").read_text())
    files = {file: functions for file, functions in group["files"].items() if not only or Path(file).stem in only}
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder).resolve()
        for part in *PACKAGES, "tests", "benchmarks", "models", "docs":
            shutil.copytree(ROOT / part, tree / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", tree)
        seconds, reached = measure(tree, list(files), group["tests"])
        totals = Counter()
        for file, functions in files.items():
            subject = Subject(tree, file, seconds, reached[file], group)
            outcomes = subject.try_all(functions, equivalent.get(file, {}))
            print(f"{file}: {dict(outcomes)}", flush=True)
            totals += outcomes
    print(f"{name}: {totals.total()} mutants: {dict(totals)}")
    return bool(totals["survived"] or totals["stale"] or not totals["killed"])


class Subject:
    def __init__(self, tree, file, seconds, reached, group):
        self.tree, self.file, self.seconds, self.reached = tree, file, seconds, reached
        self.patience, self.start_seconds = group["patience"], group.get("start", 30)
        self.source = (tree / file).read_text()
        tests = (path.read_text() for path in sorted((tree / "tests").rglob("*.py")))
        self.digest = hashlib.sha256("".join([self.source, *tests]).encode()).hexdigest()
        self.record = ROOT / "build/mutants" / f"{file}.json"
        self.record.parent.mkdir(parents=True, exist_ok=True)
        self.killers = json.loads(self.record.read_text()) if self.record.exists() else {}

    def try_all(self, functions, reasons):
        outcomes, excused = Counter(), {name for names in reasons.values() for name in names}
        for mutant in mutants(self.source, is_gateware=self.file.startswith("rtl/")):
            if mutant.name in excused:
                excused.remove(mutant.name)
                outcomes["equivalent"] += 1
            elif re.fullmatch(functions, mutant.name.partition(":")[0]):
                outcomes[outcome := self._outcome(mutant)] += 1
                if outcome != "killed":
                    print(f"{outcome.upper()} {self.file}:{mutant.lines.start} {mutant.name}", flush=True)
        for name in excused:
            print(f"STALE {self.file} {name}")
            outcomes["stale"] += 1
        return outcomes

    def _outcome(self, mutant):
        digest, killer = self.killers.get(mutant.name, (None, None))
        if digest == self.digest and killer in self.seconds:
            return "killed"
        path, tests, outcomes = self.tree / self.file, dict(self._likely_killers(mutant, killer)), []
        path.write_text(mutant.source)
        # Another test may yet fail properly where one has hung.
        while tests and len(outcomes) < MOST_HANGS and all(outcome.startswith("hung") for outcome in outcomes):
            outcome, killer = first_to_fail(self.tree, tests, self.start_seconds)
            outcomes.append(outcome)
            tests = {
                test: time for test, time in tests.items() if killer and test.split("[")[0] != killer.split("[")[0]
            }
        path.write_text(self.source)
        self.killers[mutant.name] = self.digest, killer if "killed" in outcomes else None
        self.record.write_text(json.dumps(self.killers, indent=0))
        return "killed" if "killed" in outcomes else next(iter(outcomes), "survived")

    def _likely_killers(self, mutant, last_killer):
        """Tests that reach the change, as many as `patience` allows. Quick, proven and unusual ones come first."""
        tests = {test for line in mutant.lines for test in self.reached[line]}
        # Coverage cannot see into compiled code.
        if "/kernels/" in self.file:
            return self.seconds if last_killer not in self.seconds else {last_killer: 0} | self.seconds
        # What runs as the file is imported counts for whoever uses the file.
        if tests <= {""} and tests:
            tests = {test for tests in self.reached.values() for test in tests}
        kills = Counter(killer for _, killer in self.killers.values())
        cases = Counter(test.partition("[")[0] for test in tests)

        def cost(test):
            return (test != last_killer) * self.seconds[test] * cases[test.partition("[")[0]] / (1 + 20 * kills[test])

        chosen, spent = {}, 0
        for test in sorted(tests - {""}, key=cost):
            if not chosen or spent + self.seconds[test] <= self.patience:
                chosen[test] = self.seconds[test]
                spent += chosen[test]
        return chosen


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
