"""Runs ONNX's node tests, and fails where an outcome is not the one in expectations.toml."""

import argparse
import os
import sys
import tempfile
import tomllib
import warnings
from collections import Counter
from pathlib import Path

import onnx

from tools import ROOT
from tools.conformance.layout import Outcome, run_cases, write_case

EXPECTATIONS = Path(__file__).with_name("expectations.toml")
REPORT = ROOT / "docs" / "conformance.md"
TABLE_START, TABLE_END = "<!-- generated -->\n", "<!-- end -->\n"

# The fixed part is every so many tests by name, and all that are expected not to pass.
PART_STRIDE = 7
# For another backend than the CPU's, on which each test takes longer. It has no extra tests.
OTHER_PART_STRIDE = 31

# Another backend may also refuse a test for a type that it lacks, as long as this share passes.
LACKS = ("has no f64", "does not fit the", "may not fit the")
LEAST_PASSING = 0.75


def generate(folder: Path) -> None:
    """Writes beside `folder` and renames, so that an interrupted run leaves no half suite."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch) / "draft"
        for case in cases:
            tolerance = {"rtol": case.rtol, "atol": case.atol}
            write_case(draft / case.name, case.model, case.data_sets, tolerance)
        draft.rename(folder)


def tests_in(store: Path) -> Path:
    """The folder of the node tests, which the first use generates."""
    folder = store / f"node-tests-{onnx.__version__}"
    if not folder.exists():
        generate(folder)
    return folder


def expectations() -> dict[str, dict[str, str]]:
    """The group of each test that does not pass."""
    groups = tomllib.loads(EXPECTATIONS.read_text(encoding="utf-8"))["group"]
    return {name: group for group in groups for name in group["tests"]}


def drift(name: str, outcome: Outcome, group: dict[str, str] | None) -> str | None:
    status, message = (group["status"], group.get("message", "")) if group else ("passes", "")
    if outcome.status == status and message in (outcome.detail or ""):
        return None
    return f"{name}: expected that it {status}, but it {outcome.status}: {outcome.detail}"


def is_for_a_lack(outcome: Outcome) -> bool:
    return outcome.status == "refused" and any(words in outcome.detail for words in LACKS)


def with_table(report: str, total: int, reasons: Counter[tuple[str, str]]) -> str:
    passing = total - reasons.total()
    rows = [f"| {count} | {status} | {reason} |\n" for (status, reason), count in reasons.items()]
    head = "| Tests | Outcome | Reason |\n| --- | --- | --- |\n"
    first = f"| **{passing:,} of {total:,} ({passing / total:.1%})** | passes | |\n"
    before, rest = report.split(TABLE_START)
    after = rest.split(TABLE_END)[1]
    return "".join([before, TABLE_START, head, first, *rows, TABLE_END, after])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--store", type=Path, required=True, help="where the tests are kept")
    parser.add_argument("--part", action="store_true", help="run only the fixed part")
    parser.add_argument("--backend", default="llvm-cpu", help="as for knok-run")
    parser.add_argument("--target", help="as for knok-run")
    parser.add_argument("words", nargs="*", help="run only tests with one of these in their name")
    arguments = parser.parse_args()

    folder, expected = tests_in(arguments.store), expectations()
    names = sorted(path.name for path in folder.iterdir())
    is_cpu = arguments.backend == "llvm-cpu"
    part = {*names[::PART_STRIDE], *expected} if is_cpu else {*names[::OTHER_PART_STRIDE]}
    chosen = sorted(part & {*names}) if arguments.part else names
    chosen = [name for name in chosen if any(word in name for word in arguments.words or [""])]

    flags = [
        f"--backend={arguments.backend}",
        *[f"--target={arguments.target}"] * bool(arguments.target),
    ]
    outcomes = run_cases(arguments.binary, [folder / name for name in chosen], flags)
    faults = [f"{name}: there is no such test" for name in expected if name not in names]
    unmatched = [word for word in arguments.words if not any(word in name for name in chosen)]
    faults += [f"no test has {word!r} in its name" for word in unmatched]
    judged = [name for name in chosen if is_cpu or not is_for_a_lack(outcomes[name])]
    faults += filter(None, (drift(name, outcomes[name], expected.get(name)) for name in judged))

    report = REPORT.read_text(encoding="utf-8")
    reasons = Counter((group["status"], group["reason"]) for group in expected.values())
    current = with_table(report, len(names), reasons)
    if "KNOK_UPDATE_DOCS" in os.environ:
        REPORT.write_text(current, encoding="utf-8")
    elif current != report:
        faults.append(f"{REPORT.name} is stale: run this again with KNOK_UPDATE_DOCS=1")

    counts = Counter(outcome.status for outcome in outcomes.values())
    if not is_cpu and not arguments.words and counts["passes"] < LEAST_PASSING * len(chosen):
        faults.append(f"fewer than {LEAST_PASSING:.0%} of the tests pass")
    print(*faults, f"{len(chosen)} of {len(names)} node tests ran: {dict(counts)}", sep="\n")
    sys.exit(1 if faults or not judged else 0)


if __name__ == "__main__":
    main()
