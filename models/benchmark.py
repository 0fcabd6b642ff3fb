"""Times the zoo on knok-run and on ONNX Runtime, in interleaved rounds.

Each round times knok-run, ONNX Runtime, and a second ONNX Runtime session as a control, in a
rotating order. A ratio is the median over the rounds of the ratio within each. The control shows
how far noise alone moves it.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from zoo import read_manifest

WARM_UP_CALLS = 3
# ONNX Runtime's workers spin for a while after a call, and would slow down whoever comes next.
PAUSE_SECONDS = 0.1
TIME_LIMIT_SECONDS = 900
ALLOWED_ERROR = 1e-3

Feeds = dict[str, NDArray[Any]]


def read_feeds(files: list[Path]) -> Feeds:
    tensors = [onnx.load_tensor(file) for file in files]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def open_peer(model: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def time_peer(session: Any, feeds: Feeds, calls: int) -> float:
    times = []
    for _ in range(1 + WARM_UP_CALLS + calls):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[-calls:])


def call_binary(command: list[str]) -> Any:
    done = subprocess.run(
        [*command, "--json"],
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT_SECONDS,
        check=False,
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def time_binary(command: list[str], calls: int) -> float:
    counts = [f"--iterations={calls}", f"--warm-up={WARM_UP_CALLS}"]
    return float(call_binary([*command, *counts])["median_ms"])


def largest_error(command: list[str], expected: list[NDArray[Any]]) -> float:
    """The largest difference from the peer, relative to the peer's largest output."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = call_binary([*command, "--output-dir", folder])["outputs"]
        errors = [
            np.abs(np.load(output["file"]) - wanted).max() / np.abs(wanted).max()
            for output, wanted in zip(outputs, expected, strict=True)
        ]
    return float(np.max(errors))


def interleave(runners: list[Callable[[], float]], rounds: int) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in runners]
    for number in range(rounds):
        for step in range(len(runners)):
            position = (number + step) % len(runners)
            time.sleep(PAUSE_SECONDS)
            times[position].append(runners[position]())
    return times


def ratio(times: list[float], peer: list[float]) -> float:
    return statistics.median(own / other for own, other in zip(times, peer, strict=True))


def measure(name: str, arguments: argparse.Namespace) -> tuple[str, bool]:
    """The model's row of the table, and whether it is accurate and within the limit."""
    model = arguments.zoo / name / "model.onnx"
    files = sorted((model.parent / "test_data_set_0").glob("input_*.pb"))
    feeds = read_feeds(files)
    flags = [str(model), f"--threads={arguments.threads}", *shlex.split(arguments.flags)]
    flags += [f"--input={port}={file}" for port, file in zip(feeds, files, strict=True)]
    peers = [open_peer(model, arguments.threads) for _ in range(2)]

    error = largest_error([arguments.binary, *flags], peers[0].run(None, feeds))
    runners: list[Callable[[], float]] = [
        partial(time_binary, [arguments.binary, "bench", *flags], arguments.calls),
        *(partial(time_peer, peer, feeds, arguments.calls) for peer in peers),
    ]
    own, peer, control = interleave(runners, arguments.rounds)
    row = (
        f"| {name} | {statistics.median(own):.1f} | {statistics.median(peer):.1f} "
        f"| {ratio(own, peer):.2f} | {ratio(control, peer):.2f} | {error:.0e} |"
    )
    return row, error <= ALLOWED_ERROR and ratio(own, peer) <= arguments.limit


def main() -> None:
    timed = [name for name, entry in read_manifest().items() if "timed" in entry]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="the knok-run program")
    parser.add_argument("--zoo", type=Path, required=True, help="the zoo's folder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=10, help="timed calls in each round")
    parser.add_argument("--limit", type=float, default=1.25, help="a greater ratio fails the run")
    parser.add_argument("--flags", default="", help="for knok-run, such as --flags=--symbolic")
    parser.add_argument("models", nargs="*", default=timed)
    arguments = parser.parse_args()

    peer = f"ONNX Runtime {onnxruntime.__version__}"
    print(f"| Model | knok-run, ms | {peer}, ms | Ratio | Control | Error |")
    print("| --- | --- | --- | --- | --- | --- |")
    missed = []
    for name in arguments.models:
        row, fine = measure(name, arguments)
        print(row, flush=True)
        missed += [] if fine else [name]
    if missed:
        sys.exit(f"too slow or not accurate: {', '.join(missed)}")


if __name__ == "__main__":
    main()
