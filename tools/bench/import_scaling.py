"""How the time and memory of an import grow with ten times the nodes, or ten times the weights."""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

MOST_GROWTH = 12

Graph = tuple[list[Any], list[Any]]


def chain(count: int) -> Graph:
    """Elementwise nodes with a small weight each."""
    from onnx.helper import make_node

    nodes = [make_node("Add", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(count)]
    return nodes, [weight(f"w{i}", [64]) for i in range(count)]


def layers(count: int) -> Graph:
    """Blocks that compute their own shapes, as PyTorch's exports do."""
    from onnx.helper import make_node

    nodes = []
    for i in range(count // 5):
        nodes += [
            make_node("Shape", [f"v{i}"], [f"s{i}"]),
            make_node("MatMul", [f"v{i}", "w"], [f"m{i}"]),
            make_node("Softmax", [f"m{i}"], [f"p{i}"]),
            make_node("Reshape", [f"p{i}", f"s{i}"], [f"r{i}"]),
            make_node("Add", [f"r{i}", f"v{i}"], [f"v{i + 1}"]),
        ]
    return nodes, [weight("w", [64, 64])]


def fan(count: int) -> Graph:
    """Nodes that all read the input, and one that reads them all."""
    from onnx.helper import make_node

    nodes = [make_node("LeakyRelu", ["v0"], [f"a{i}"], alpha=i / count) for i in range(count)]
    return [*nodes, make_node("Concat", [f"a{i}" for i in range(count)], ["y"], axis=1)], []


def weights(megabytes: int) -> Graph:
    from onnx.helper import make_node

    width = megabytes * 10**6 // (20 * 64 * 4)
    nodes = [make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(20)]
    return nodes, [weight(f"w{i}", [width, 64] if i % 2 else [64, width]) for i in range(20)]


def weight(name: str, shape: list[int]) -> Any:
    import numpy as np
    from onnx.numpy_helper import from_array

    return from_array(np.random.default_rng(list(name.encode())).random(shape, np.float32), name)


FAMILIES: list[tuple[Callable[[int], Graph], int, str]] = [
    (chain, 10_000, "nodes"),
    (layers, 10_000, "nodes"),
    (fan, 10_000, "nodes"),
    (weights, 100, "MB"),
]


def save(family: Callable[[int], Graph], size: int, path: Path) -> None:
    import onnx
    from onnx import helper

    nodes, constants = family(size)
    given = helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, ["batch", 64])
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, "scaling", [given], [result], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident megabytes."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=600)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3)


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, since a child's peak starts at the size of its parent."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | Seconds | Growth | Peak MB | Growth |\n| --- | --- | --- | --- | --- |")
    worst = 0.0
    for family, size, unit in FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{own}.onnx") for own in (size, 10 * size)]
            for path in paths:
                apart(save, family, int(path.stem), path)
            # Writing the graph makes it read and hash every weight.
            flags = ["--emit=ir", f"--output={folder}/graph.kir"]
            commands = [[arguments.binary, "compile", str(path), *flags] for path in paths]
            rounds = [[apart(measure, own) for own in commands] for _ in range(arguments.rounds)]
        cells = [f"{family.__name__}, {size:,} and {10 * size:,} {unit}"]
        for kind, digits in enumerate([2, 0]):
            small, large = (statistics.median(own[i][kind] for own in rounds) for i in (0, 1))
            cells += [f"{small:.{digits}f}, {large:.{digits}f}", f"{large / small:.1f}"]
            worst = max(worst, large / small)
        print("|", " | ".join(cells), "|", flush=True)
    sys.exit(f"the cost grew {worst:.1f} times" if worst > MOST_GROWTH else 0)


if __name__ == "__main__":
    main()
