"""Runs the node tests and the zoo on this machine's GPUs, and times the zoo beside ONNX Runtime.

The run fails if an output is not ONNX Runtime's. The times have no target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime

from tools import ROOT
from tools.bench.report import Table
from tools.bench.runners import (
    CPU_PROVIDER,
    Case,
    call,
    interleave,
    median_ms,
    open_onnx_runtime,
    ratio,
)
from tools.zoo.fetch import read_manifest

GPU_BACKENDS = ["metal-spirv", "cuda", "vulkan-spirv"]
# From the most to the least like a GPU.
PROVIDERS = ["CUDAExecutionProvider", "CoreMLExecutionProvider", CPU_PROVIDER]
ZOO_SCRIPT = ROOT / "scripts" / "zoo"
ALLOWED_ERROR = 1e-3


def real_gpus(binary: str) -> list[str]:
    devices = json.loads(call([binary, "devices", "--json"]).stdout)["devices"]
    real = {device["backend"] for device in devices if device["usable"] and not device["software"]}
    return [backend for backend in GPU_BACKENDS if backend in real]


def error_of(case: Case) -> float:
    """The largest difference from the stored outputs, over the largest element of each."""
    folder, errors = case.model.with_name("test_data_set_0"), []
    for position, found in enumerate(case.outputs()):
        expected = onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"output_{position}.pb"))
        if found.shape != expected.shape:
            return float("inf")
        errors.append(np.abs(found - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def add_row(table: Table, name: str, backend: str, case: Case, rounds: int, calls: int) -> None:
    error = table.at_most(f"{name}'s error on {backend}", error_of(case), ALLOWED_ERROR, ".0e")
    provider = next(own for own in PROVIDERS if own in onnxruntime.get_available_providers())
    peer = open_onnx_runtime(case.model, case.threads, provider)
    peer_ms = partial(median_ms, lambda: peer.run(None, case.feeds), calls)
    runners: dict[str, Callable[[], float]] = {"own": case.knok_run(calls), "peer": peer_ms}
    times = interleave(runners, rounds)
    table.add(
        name,
        backend,
        json.loads(call(case.command("run")).stdout)["device"],
        f"{median(times['own']):.2f}",
        # A provider that does not load gives way to the CPU's.
        peer.get_providers()[0].removesuffix("ExecutionProvider"),
        f"{median(times['peer']):.2f}",
        f"{ratio(times['own'], times['peer']):.2f}",
        error,
    )


def main() -> None:
    others = {"float", "decibels", "family"}
    floats = {name: entry for name, entry in read_manifest().items() if not others & set(entry)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="the knok-run program")
    parser.add_argument("--zoo", type=Path, required=True, help="the cache folder")
    parser.add_argument("--backend", action="append", choices=GPU_BACKENDS, help="by default all")
    parser.add_argument("--device", help="as for knok-run")
    parser.add_argument("--nodes", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--profiles", type=Path, default=ROOT / "target" / "gpu-profiles")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=20, help="in each round")
    parser.add_argument("models", nargs="*", help=f"some of: {', '.join(floats)}")
    given = parser.parse_args()

    if unknown := [name for name in given.models if name not in floats]:
        parser.error(f"these are not among the zoo's float models: {', '.join(unknown)}")
    backends = given.backend or real_gpus(given.binary)
    if not backends:
        sys.exit("there is no real GPU here: `knok-run devices` says why")
    names = given.models or [name for name, entry in floats.items() if "extended" not in entry]
    call([str(ZOO_SCRIPT), "fetch", *names])
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()

    columns = ["Model", "Backend", "Device", "ms", "ONNX Runtime on", "Its ms", "Ratio", "Error"]
    table = Table(columns)
    given.profiles.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for backend in backends:
            flags = [f"--backend={backend}", *([f"--device={given.device}"] * bool(given.device))]
            for name in names:
                model, threads = given.zoo / name / "model.onnx", min(os.cpu_count() or 1, 64)
                feeds = Case.first_feeds(model)
                case = Case(given.binary, model, feeds, threads, flags, Path(scratch))
                try:
                    add_row(table, name, backend, case, given.rounds, given.calls)
                    profile = call(
                        case.command("bench", f"--iterations={given.calls}", "--profile")
                    )
                    (given.profiles / f"{name}-{backend}.json").write_text(profile.stdout)
                except SystemExit as failure:
                    table.misses.append(f"{name} on {backend}: {failure}")
    for backend in backends if given.nodes else []:
        nodes = subprocess.run([ROOT / "scripts" / "conformance", "nodes", f"--backend={backend}"])
        table.misses += [f"the node tests fail on {backend}"] if nodes.returncode else []
    sys.exit("\n".join(table.misses) or None)


if __name__ == "__main__":
    main()
