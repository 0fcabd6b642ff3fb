"""Times the zoo on knok-run and on ONNX Runtime, in interleaved rounds.

Each round times knok-run, ONNX Runtime, and a second ONNX Runtime session as a control, in a
shuffled order. A ratio is the median over the rounds of the ratio within each. The control shows
how far noise alone moves it. A model that is no decoder is also timed with its sizes pinned.
"""

import argparse
import json
import os
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from generation import greedy
from inputs import Feeds
from numpy.typing import NDArray
from tokenizers import Tokenizer
from zoo import GENERATED_TEXT, GENERATED_TOKENS, TOKENIZER, read_manifest

WARM_UP_CALLS = 3
# ONNX Runtime's workers spin for a while after a call, and would slow down whoever comes next.
PAUSE_SECONDS = 0.1
TIME_LIMIT_SECONDS = 900
ALLOWED_ERROR = 1e-3
ALLOWED_OVER_PINNED = 1.10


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


def call(command: list[str]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=TIME_LIMIT_SECONDS, check=False
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done


def call_binary(command: list[str]) -> Any:
    return json.loads(call([*command, "--json"]).stdout)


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
    # In a mere rotation, each would always follow the same other one.
    order = random.Random(0)
    for _ in range(rounds):
        for position in order.sample(range(len(runners)), len(runners)):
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
    bench = [arguments.binary, "bench", *flags]
    runners: list[Callable[[], float]] = [
        partial(time_binary, bench, arguments.calls),
        partial(time_binary, [*bench, *pins(peers[0], feeds)], arguments.calls),
        *(partial(time_peer, peer, feeds, arguments.calls) for peer in peers),
    ]
    own, pinned, peer, control = interleave(runners, arguments.rounds)
    row = (
        f"| {name} | {statistics.median(own):.1f} | {statistics.median(peer):.1f} "
        f"| {ratio(own, peer):.2f} | {ratio(control, peer):.2f} | {ratio(own, pinned):.2f} "
        f"| {error:.0e} |"
    )
    is_quick = ratio(own, peer) <= arguments.limit and ratio(own, pinned) <= ALLOWED_OVER_PINNED
    return row, is_quick and error <= ALLOWED_ERROR


def pins(session: Any, feeds: Feeds) -> list[str]:
    """The flags that give every symbol its size in `feeds`."""
    sizes = {
        symbol: size
        for port in session.get_inputs()
        for symbol, size in zip(port.shape, feeds[port.name].shape, strict=True)
        if isinstance(symbol, str)
    }
    return [f"--dim={symbol}={size}" for symbol, size in sizes.items()]


def rate_of_peer(session: Any, prompt: list[int]) -> float:
    times = [time.perf_counter() for _ in islice(greedy(session, prompt), GENERATED_TOKENS)]
    return (len(times) - 1) / (times[-1] - times[0])


def rate_of_example(command: list[str]) -> float:
    [rate] = re.findall(rf"^{GENERATED_TOKENS} tokens, (\S+) a second", call(command).stderr)
    return float(rate)


def measure_decoder(name: str, arguments: argparse.Namespace) -> tuple[str, bool]:
    """The decoder's row, and whether it writes the peer's text at no fewer tokens a second."""
    model, text = arguments.zoo / name / "model.onnx", read_manifest()[name]["prompt"]
    vocabulary = str(model.with_name(TOKENIZER))
    prompt = Tokenizer.from_file(vocabulary).encode(text).ids
    command = [arguments.generate, str(model), vocabulary, text, str(GENERATED_TOKENS)]

    # The example uses every core.
    peers = [open_peer(model, os.cpu_count() or 1) for _ in range(2)]
    expected = model.with_name(GENERATED_TEXT).read_text(encoding="utf-8")
    agrees = call(command).stdout == expected + "\n"
    runners: list[Callable[[], float]] = [
        partial(rate_of_example, command),
        *(partial(rate_of_peer, peer, prompt) for peer in peers),
    ]
    own, peer, control = interleave(runners, arguments.rounds)
    row = (
        f"| {name} | {statistics.median(own):.0f} | {statistics.median(peer):.0f} "
        f"| {ratio(own, peer):.2f} | {ratio(control, peer):.2f} | {'yes' if agrees else 'no'} |"
    )
    return row, agrees and ratio(own, peer) >= 1


def print_table(columns: list[str], rows: Iterable[tuple[str, bool]]) -> bool:
    """Prints the rows as they come, and returns whether all are fine."""
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    verdicts = []
    for row, fine in rows:
        print(row, flush=True)
        verdicts.append(fine)
    print()
    return all(verdicts)


def main() -> None:
    manifest = read_manifest()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True, help="the knok-run program")
    parser.add_argument("--generate", required=True, help="the example that generates text")
    parser.add_argument("--zoo", type=Path, required=True, help="the zoo's folder")
    parser.add_argument("--threads", type=int, default=2, help="for all but the decoders")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--calls", type=int, default=10, help="timed calls in each round")
    parser.add_argument("--limit", type=float, default=1.25, help="a greater ratio fails the run")
    parser.add_argument("--flags", default="", help="for knok-run, such as --flags=--no-kernels")
    parser.add_argument(
        "models", nargs="*", default=[n for n in manifest if "timed" in manifest[n]]
    )
    arguments = parser.parse_args()

    peer = f"ONNX Runtime {onnxruntime.__version__}"
    decoders = [name for name in arguments.models if "prompt" in manifest.get(name, {})]
    others = [name for name in arguments.models if name not in decoders]
    calls = ["Model", "knok-run, ms", f"{peer}, ms", "Ratio", "Control", "Over pinned", "Error"]
    tokens = ["Decoder", "knok-run, tokens/s", f"{peer}, tokens/s", "Ratio", "Control", "Same text"]
    verdicts = [
        print_table(columns, (row(name, arguments) for name in names))
        for columns, row, names in ((calls, measure, others), (tokens, measure_decoder, decoders))
        if names
    ]
    if not all(verdicts):
        sys.exit("a model is too slow or not accurate")


if __name__ == "__main__":
    main()
