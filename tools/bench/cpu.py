"""Times knok-run against ONNX Runtime, OpenVINO and JAX, in interleaved rounds.

docs/speed.md has the method. The run fails if a figure misses its target.
"""

import argparse
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools import ROOT
from tools.bench.other_peers import JAX, OPENVINO, jitted, on_openvino
from tools.bench.report import Table, write_chart
from tools.bench.runners import (
    ONNX_RUNTIME,
    Case,
    Times,
    call,
    interleave,
    launch,
    median_ms,
    ratio,
)
from tools.zoo.fetch import read_manifest
from tools.zoo.jax_networks import NETWORKS
from tools.zoo.quantised import data_sets, distance_ratio

OWN, PEERS = "knok-run", (ONNX_RUNTIME, OPENVINO)
MANIFEST = read_manifest()
ZOO_SCRIPT = ROOT / "scripts" / "zoo"
MS_IN_A_ROUND, LEAST_CALLS, MOST_CALLS = 200, 2, 400
# For what takes seconds each time.
FEW_ROUNDS = 3
ALLOWED_ERROR = 1e-3
BATCH = 8
# The target for threads is stated for this model, and those for start-up for the others.
REFERENCE = "resnet50"
STARTED = [REFERENCE, "minilm", "ocr_recogniser", "yolo11n", "ssdlite", "piper"]


@dataclass(frozen=True)
class Run:
    arguments: argparse.Namespace
    scratch: Path

    def models(self, group: str) -> list[str]:
        return self.chosen([name for name, own in MANIFEST.items() if own.get("timed") == group])

    def chosen(self, names: list[str]) -> list[str]:
        names = [name for name in names if name in (self.arguments.models or names)]
        if names:
            call([str(ZOO_SCRIPT), "fetch", *names])
        return names

    def case(self, name: str) -> Case:
        given, model = self.arguments, self.arguments.zoo / name / "model.onnx"
        feeds, flags = Case.first_feeds(model), shlex.split(given.flags)
        return Case(given.binary, model, feeds, given.threads, flags, self.scratch)


def error_cell(
    table: Table, name: str, found: list[NDArray[Any]], expected: list[NDArray[Any]]
) -> str:
    pairs = list(zip(found, expected, strict=True))
    error = max(float(np.abs(a - b).max() / (np.abs(b).max() or 1)) for a, b in pairs)
    error = np.inf if any(np.isnan(a).any() for a, _ in pairs) else error
    return table.at_most(
        f"{name}'s error", error, MANIFEST.get(name, {}).get("error", ALLOWED_ERROR), ".0e"
    )


def distance_cell(table: Table, name: str, case: Case) -> str:
    """The worst of the groups of passages."""

    def run(data_set: Path) -> NDArray[Any]:
        return replace(case, feeds=Case.feeds_in(data_set)).outputs()[0]

    groups, limit = range(len(MANIFEST[name]["passages"])), MANIFEST[name]["distance_ratio"]
    worst = np.max([distance_ratio(data_sets(case.model.parent, group), run) for group in groups])
    return "distance " + table.at_most(f"{name}'s distance ratio", float(worst), limit, ".3f")


def against_peers(
    case: Case, rounds: int, *, with_controls: bool
) -> tuple[Times, list[NDArray[Any]]]:
    """The times of each runner, and ONNX Runtime's outputs."""
    peers = {ONNX_RUNTIME: case.onnx_runtime()}
    try:
        (other := on_openvino(case))()
        peers[OPENVINO] = other
    except RuntimeError as error:
        print(f"OpenVINO does not run {case.model.parent.name}: {error!s:.200}", file=sys.stderr)
    calls = round(MS_IN_A_ROUND / median_ms(peers[ONNX_RUNTIME], 1))
    calls = min(max(calls, LEAST_CALLS), MOST_CALLS)
    runners = {OWN: case.knok_run(calls)}
    if with_controls:
        peers["control"] = case.onnx_runtime()
        runners |= {"pinned": case.knok_run(calls, *pins)} if (pins := case.pins()) else {}
    runners |= {name: partial(median_ms, peer, calls) for name, peer in peers.items()}
    return interleave(runners, rounds), peers[ONNX_RUNTIME]()


def over_faster_peer(times: Times, runner: str = OWN) -> float:
    return ratio(times[runner], min((times[own] for own in PEERS if own in times), key=median))


def milliseconds(times: Times) -> list[str]:
    return [f"{median(times[own]):.3g}" if own in times else "fails" for own in (OWN, *PEERS)]


TIME_COLUMNS = ["Model", *(f"{runner}, ms" for runner in (OWN, ONNX_RUNTIME, OPENVINO)), "Ratio"]


def add_mean(table: Table, label: str, ratios: list[float], limit: float) -> None:
    if ratios:
        mean = table.at_most(label, geometric_mean(ratios), limit)
        table.add(
            label, "", "", "", f"**{mean}**", *[""] * (len(table.columns) - len(TIME_COLUMNS))
        )


def latency(run: Run) -> Table:
    table = Table([*TIME_COLUMNS, "Control", "Of peak", "Over pinned", "Plain linalg", "Error"])
    chart: dict[str, dict[str, float]] = {OWN: {}, ONNX_RUNTIME: {}, OPENVINO: {}}
    for name in run.models("main"):
        case = run.case(name)
        outputs, plain_flags = case.outputs(), ("--no-kernels", "--per-shape")
        times, expected = against_peers(case, run.arguments.rounds, with_controls=True)
        is_quantised = "float" in MANIFEST[name]
        if not is_quantised:
            error_cell(table, name, case.outputs(*plain_flags), expected)
        plain = interleave(
            {"plain": case.knok_run(1, *plain_flags), OWN: case.knok_run(1)}, FEW_ROUNDS
        )
        profile = case.profile()
        share = profile["flops"] / median(times[OWN]) / 1e6 / profile["peak_gflops"]
        for runner, by_model in chart.items():
            by_model[name] = over_faster_peer(times, runner)
        pinned = times.get("pinned")
        table.add(
            name,
            *milliseconds(times),
            table.at_most(f"{name}'s ratio", chart[OWN][name], 1.15 if is_quantised else 0.95),
            f"{ratio(times['control'], times[ONNX_RUNTIME]):.2f}",
            f"{share:.0%} of {profile['peak_gflops']:.0f}",
            table.at_most(f"{name} over pinned", ratio(times[OWN], pinned), 1.10) if pinned else "",
            f"{ratio(plain['plain'], plain[OWN]):.1f}",
            distance_cell(table, name, case)
            if is_quantised
            else error_cell(table, name, outputs, expected),
        )
    floats = [value for name, value in chart[OWN].items() if "float" not in MANIFEST[name]]
    add_mean(table, "Mean of the float models", floats, 0.95 if run.arguments.models else 0.75)
    if run.arguments.write:
        write_chart(chart)
    return table


def families(group: str, worst: float, run: Run) -> Table:
    table, ratios = Table([*TIME_COLUMNS, "Error"]), []
    for name in run.models(group):
        case = run.case(name)
        outputs = case.outputs()
        times, expected = against_peers(
            case, max(run.arguments.rounds // 3, 1), with_controls=False
        )
        ratios.append(over_faster_peer(times))
        table.add(
            name,
            *milliseconds(times),
            table.at_most(f"{name}'s ratio", ratios[-1], worst),
            distance_cell(table, name, case)
            if "distance_ratio" in MANIFEST[name]
            else error_cell(table, name, outputs, expected),
        )
    add_mean(table, "Mean", ratios, worst if run.arguments.models else 0.8)
    return table


def scaling(run: Run) -> Table:
    table = Table(["Model", f"An item of {BATCH} over one alone", "One thread over all"])
    for name in run.models("main"):
        case = run.case(name)
        runners = {
            OWN: case.knok_run(LEAST_CALLS * 2),
            "alone": replace(case, threads=1).knok_run(LEAST_CALLS),
        }
        if case.pins():
            feeds = {port: np.repeat(array, BATCH, axis=0) for port, array in case.feeds.items()}
            runners["batch"] = replace(case, feeds=feeds).knok_run(LEAST_CALLS)
        times = interleave(runners, max(run.arguments.rounds * 2 // 3, 1))
        batch = times.get("batch")
        table.add(
            name,
            table.at_most(f"{name}'s item of a batch", ratio(batch, times[OWN]) / BATCH, 1.0)
            if batch
            else "",
            table.at_least(
                f"{name}'s gain from threads",
                ratio(times["alone"], times[OWN]),
                1.7 if name == REFERENCE else 1,
            ),
        )
    return table


def first_results(case: Case) -> list[float]:
    """The seconds of each kind of start, and then the megabytes."""
    with tempfile.TemporaryDirectory(dir=case.scratch) as cache:
        start = partial(launch, KNOK_CACHE_DIR=cache)
        (empty, _, _), (cached, megabytes, _) = (start(case.command("run")) for _ in range(2))
    peer, peer_megabytes = case.first_result_of_onnx_runtime()
    return [empty, cached, peer, megabytes, peer_megabytes]


def start_up(run: Run) -> Table:
    seconds = ["Empty cache, s", "Cached, s", "ONNX Runtime, s", "Empty, ratio", "Cached, ratio"]
    table, ratios = Table(["Model", *seconds, "MB", "MB, ONNX Runtime"]), []
    for name in run.chosen(STARTED):
        rounds = [first_results(run.case(name)) for _ in range(FEW_ROUNDS)]
        empty, cached, peer, megabytes, peer_megabytes = zip(*rounds, strict=True)
        ratios.append((ratio(empty, peer), ratio(cached, peer)))
        table.add(
            name,
            *(f"{median(times):.2f}" for times in (empty, cached, peer)),
            *(f"{own:.3g}" for own in ratios[-1]),
            table.at_most(f"{name}'s memory", median(megabytes), median(peer_megabytes), ".0f"),
            f"{median(peer_megabytes):.0f}",
        )
    if ratios:
        empty_mean, cached_mean = map(geometric_mean, zip(*ratios, strict=True))
        first = table.at_most("the first start", empty_mean, 12, ".3g")
        later = table.at_most("the cached start", cached_mean, 0.5)
        table.add("Mean", "", "", "", f"**{first}**", f"**{later}**", "", "")
    return table


def against_jax(run: Run) -> Table:
    table = Table(
        [
            "Network",
            f"{OWN}, ms",
            f"{JAX}, ms",
            "With constant weights, ms",
            "Ratio",
            "Control",
            "Error",
        ]
    )
    for name, make in NETWORKS.items():
        if name not in (run.arguments.models or NETWORKS):
            continue
        network = make()
        module, weights = network.save(run.scratch)
        flags = [f"--weights={weights}", *shlex.split(run.arguments.flags)]
        # XLA uses every core.
        case = Case(
            run.arguments.binary, module, network.inputs, os.cpu_count() or 1, flags, run.scratch
        )
        outputs, (passed, closed) = case.outputs(), jitted(network)
        calls = min(max(round(MS_IN_A_ROUND / median_ms(passed, 1)), LEAST_CALLS), MOST_CALLS)
        peers = {"passed": passed, "closed": closed, "control": jitted(network)[0]}
        runners: dict[str, Callable[[], float]] = {OWN: case.knok_run(calls)}
        runners |= {name: partial(median_ms, peer, calls) for name, peer in peers.items()}
        times = interleave(runners, run.arguments.rounds)
        faster = min(times["passed"], times["closed"], key=median)
        table.add(
            name,
            *(f"{median(times[runner]):.1f}" for runner in (OWN, "passed", "closed")),
            table.at_most(f"{name} over JAX", ratio(times[OWN], faster), 1.0),
            f"{ratio(times['control'], times['passed']):.2f}",
            error_cell(table, name, outputs, [passed()]),
        )
    return table


PARTS: dict[str, Callable[[Run], Table]] = {
    "latency": latency,
    "downloaded": partial(families, "downloaded", 1.05),
    "profiled": partial(families, "profiled", 1.1),
    "unseen": partial(families, "unseen", 1.1),
    "scaling": scaling,
    "start-up": start_up,
    "jax": against_jax,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="the knok-run program")
    parser.add_argument("--zoo", type=Path, required=True, help="the zoo's folder")
    parser.add_argument("--part", action="append", choices=PARTS, help="by default all")
    parser.add_argument("--write", action="store_true", help="put the results into the docs")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=12, help="of the first table")
    parser.add_argument("--flags", default="", help="for knok-run, such as --flags=--no-winograd")
    parser.add_argument("models", nargs="*", help="by default all that are timed")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if "timed" not in MANIFEST.get(name, {})]:
        parser.error(f"these are not among the zoo's timed models: {', '.join(unknown)}")
    if arguments.write and (arguments.models or arguments.flags):
        parser.error("the docs hold the figures of all models with the default flags")

    misses, rows = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.part or PARTS:
            table = PARTS[part](Run(arguments, Path(scratch)))
            misses += table.misses
            rows += table.rows()
            if arguments.write:
                table.write(part)
    misses += [] if rows else ["none of these models is in these parts"]
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
