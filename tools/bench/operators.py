"""Times single operators against ONNX Runtime, and checks their results and their growth."""

import argparse
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from tools.bench.operator_cases import Job, jobs
from tools.bench.runners import Case, interleave, median_ms, ratio

SIZE, SMALL_SIZE = 8, 2
MOST_RATIO = 2.0
# Over the growth of the job. A larger job also falls out of a cache.
MOST_GROWTH = 2.5
# Some operators take no time at all, and a call's own cost is then all that is compared.
LEAST_MS = 0.02
MILLISECONDS_A_ROUND = 40


def model_of(job: Job) -> onnx.ModelProto:
    graph = onnx.parser.parse_graph(f"job () => () {{ {job.nodes} }}")
    for name, tensor in job.tensors.items():
        if name.islower():
            element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, tensor.shape))
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(tensor, name))
    results = [name for node in graph.node for name in node.output if name.startswith("y")]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    opsets = [onnx.helper.make_opsetid("", job.opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def case_of(job: Job, arguments: argparse.Namespace, scratch: Path) -> Case:
    onnx.save(model_of(job), scratch / "model.onnx")
    feeds = {name: tensor for name, tensor in job.tensors.items() if name.islower()}
    return Case(arguments.binary, scratch / "model.onnx", feeds, arguments.threads, [], scratch)


def differs(case: Case, expected: list[np.ndarray]) -> bool:
    for found, wanted in zip(case.outputs(), expected, strict=True):
        # A quantised code may round the other way.
        least = 1 if wanted.dtype == np.uint8 else 0
        found, wanted = found.astype(float), wanted.astype(float)
        allowed = max(
            least, 1e-3 * np.abs(wanted).max(initial=0) * (wanted != wanted.round()).any()
        )
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=0, atol=allowed):
            return True
    return False


def measure(job: Job, small: Job, arguments: argparse.Namespace) -> tuple[float, list[str]]:
    """Prints the row of a job, and returns its ratio and its faults."""
    with tempfile.TemporaryDirectory() as scratch:
        case = case_of(job, arguments, Path(scratch))
        peer_call = case.onnx_runtime()
        faults = ["the result differs"] if differs(case, peer_call()) else []
        calls = max(2, min(100, int(MILLISECONDS_A_ROUND / median_ms(peer_call, 1))))
        runners: dict[str, Callable[[], float]] = {
            "own": case.knok_run(calls),
            "peer": partial(median_ms, peer_call, calls),
        }
        own, peer = interleave(runners, arguments.rounds).values()
        time, growth = statistics.median(own), 0.0
        if arguments.growth:
            growth = (
                time
                / case_of(small, arguments, Path(scratch)).knok_run(calls)()
                * SMALL_SIZE
                / SIZE
            )
    faults += ["slow"] if ratio(own, peer) > MOST_RATIO and time > LEAST_MS else []
    faults += ["it grows faster than the job"] if growth > MOST_GROWTH else []
    cells = [job.name, f"{time:.3g}", f"{statistics.median(peer):.3g}", f"{ratio(own, peer):.2f}"]
    print(
        "|",
        " | ".join([*cells, f"{growth:.2f}" if growth else "", ", ".join(faults)]),
        "|",
        flush=True,
    )
    return ratio(own, peer), faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions for the names of jobs")
    parser.add_argument("--binary", required=True)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--growth", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    print(
        "| Job | knok-run, ms | ONNX Runtime, ms | Ratio | Growth | Fault |",
        "| --- " * 6 + "|",
        sep="\n",
    )
    results = [
        measure(job, small, arguments)
        for job, small in zip(jobs(SIZE), jobs(SMALL_SIZE), strict=True)
        if any(re.search(pattern, job.name) for pattern in arguments.patterns or [""])
    ]
    if not results:
        sys.exit("no job matches")
    failed = sum(bool(faults) for _, faults in results)
    mean = statistics.geometric_mean(own for own, _ in results)
    print(f"\n{len(results)} jobs, with a mean ratio of {mean:.2f}. {failed} miss a target.")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
