"""Runs the zoo's code for other CPUs under qemu-user, against ONNX Runtime's outputs.

x86 code runs in knok-run itself, on an emulated CPU that has no more than the target. Arm code runs
in IREE's own runner, so knok-run's runtime is not checked there.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tools.zoo.quantised import data_sets, distance_ratio

X86_CPUS = {"x86-64-v2": "Nehalem", "x86-64-v3": "Haswell"}
ARM = ["aarch64", "aarch64-dotprod"]
# Models that reach every kind of kernel, each with a case that is small enough to emulate.
# For a quantised model that is a group of passages, of which the first few run.
CASES = {"resnet18": 2, "mobilenet_v2": 0, "minilm": 1, "minilm_int8": 2}
PASSAGES = 8
# Twice the runtime's `MAX_SCRATCH_BYTES`.
STACK_BYTES = 4 << 20
ALLOWED_ERROR = 1e-3
TIME_LIMIT_SECONDS = 900

Arrays = list[NDArray[Any]]


def call(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT_SECONDS)
    if done.returncode != 0:
        sys.exit(done.stderr)


def read_bundle(path: Path) -> tuple[Any, dict[str, bytes]]:
    """The first program, and all parts by their hashes."""
    data = path.read_bytes()
    [count] = struct.unpack_from("<I", data, 12)
    table = struct.iter_unpack("<32sQQ", data[16 : 16 + 48 * count])
    parts = {digest.hex(): data[start : start + length] for digest, start, length in table}
    return json.loads(next(iter(parts.values())))["programs"][0], parts


def run_on_arm(runner: Path, bundle: Path, inputs: list[Path], folder: Path) -> None:
    program, parts = read_bundle(bundle)
    for digest, part in parts.items():
        (folder / digest).write_bytes(part)
    arguments = [f"--input=@{file}" for file in inputs]
    for ty, digest in program["weights"]:
        element, sizes = ty.removesuffix("]").split("[")
        # To compiled code, bf16 and unsigned integers are integers of a width.
        stored = element.replace("bf", "i").replace("u", "i").replace("bool", "i8")
        shape = "".join(f"{size}x" for size in sizes.split(",") if size)
        arguments.append(f"--input={shape}{stored}=@{folder / digest}")
    results = len(program["signature"]["outputs"]) + bool(program["checks"])
    arguments += [f"--output=@{folder}/output_{number}.npy" for number in range(results)]
    call(
        *("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", runner, "--device=local-task"),
        *("--task_topology_group_count=2", f"--task_worker_stack_size={STACK_BYTES}"),
        *(f"--module={bundle.with_suffix('.vmfb')}", "--function=main", *arguments),
    )


def read_arrays(case: Path, kind: str) -> Arrays:
    files = sorted(case.glob(f"{kind}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def run(arguments: argparse.Namespace, target: str, bundle: Path, case: Path) -> Arrays:
    with tempfile.TemporaryDirectory() as name:
        folder, inputs = Path(name), []
        for number, array in enumerate(read_arrays(case, "input")):
            inputs.append(folder / f"input_{number}.npy")
            np.save(inputs[-1], array)
        if target in ARM:
            run_on_arm(arguments.arm_runner, bundle, inputs, folder)
        else:
            flags = [*(f"--input={file}" for file in inputs), f"--output-dir={folder}"]
            call("qemu-x86_64", "-cpu", X86_CPUS[target], arguments.binary, bundle, *flags)
        count = len(read_arrays(case, "output"))
        return [np.load(folder / f"output_{number}.npy") for number in range(count)]


def judge(folder: Path, number: int, outputs: Callable[[Path], Arrays]) -> tuple[bool, str]:
    entry = json.loads((folder / "entry.json").read_text(encoding="utf-8"))
    if "float" in entry:
        ratio = distance_ratio(data_sets(folder, number)[:PASSAGES], lambda case: outputs(case)[0])
        return ratio <= entry["distance_ratio"], f"distance ratio {ratio:.3f}"
    case = folder / f"test_data_set_{number}"
    errors = [
        np.abs(found - due).max() / np.abs(due).max() if found.shape == due.shape else np.inf
        for found, due in zip(outputs(case), read_arrays(case, "output"), strict=True)
    ]
    # It raises for a case with no outputs, and keeps a NaN.
    error = np.max(errors)
    return bool(error <= ALLOWED_ERROR), f"error {error:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the knok-run program")
    parser.add_argument("--store", type=Path, required=True, help="the folder of tools and models")
    parser.add_argument("--arm-runner", type=Path, required=True, help="iree-run-module for Arm")
    parser.add_argument(
        "--target", action="append", choices=[*X86_CPUS, *ARM], help="by default all"
    )
    arguments = parser.parse_args()
    failures = 0
    for target in arguments.target or [*X86_CPUS, *ARM]:
        for name, number in CASES.items():
            folder = arguments.store / "zoo" / name
            with tempfile.TemporaryDirectory() as scratch:
                bundle, model = Path(scratch, "model.knok"), folder / "model.onnx"
                call(arguments.binary, "compile", model, f"--target={target}", "-o", bundle)
                if target in ARM:
                    flags = [
                        f"--target={target}",
                        "--emit=vmfb",
                        f"-o{bundle.with_suffix('.vmfb')}",
                    ]
                    call(arguments.binary, "compile", model, *flags)
                passes, figure = judge(folder, number, partial(run, arguments, target, bundle))
            print(f"{'pass' if passes else 'FAIL'}  {target} {name}: {figure}", flush=True)
            failures += not passes
    sys.exit(f"{failures} models differ" if failures else None)


if __name__ == "__main__":
    main()
