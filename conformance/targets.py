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
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

X86_CPUS = {"x86-64-v2": "Nehalem", "x86-64-v3": "Haswell"}
ARM = "aarch64"
# Models that reach every kind of kernel, each with a case that is small enough to emulate.
CASES = {"resnet18": 2, "mobilenet_v2": 0, "minilm": 1, "minilm_int8": 1}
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
        *(f"--module={folder / program['code']}", "--function=main", *arguments),
    )


def read_arrays(case: Path, kind: str) -> Arrays:
    files = sorted(case.glob(f"{kind}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def run(arguments: argparse.Namespace, target: str, case: Path, count: int) -> Arrays:
    with tempfile.TemporaryDirectory() as name:
        folder, inputs = Path(name), []
        for number, array in enumerate(read_arrays(case, "input")):
            inputs.append(folder / f"input_{number}.npy")
            np.save(inputs[-1], array)
        bundle, model = folder / "model.knok", case.with_name("model.onnx")
        call(arguments.binary, "compile", model, f"--target={target}", "-o", bundle)
        if target == ARM:
            run_on_arm(arguments.arm_runner, bundle, inputs, folder)
        else:
            flags = [*(f"--input={file}" for file in inputs), f"--output-dir={folder}"]
            call("qemu-x86_64", "-cpu", X86_CPUS[target], arguments.binary, bundle, *flags)
        return [np.load(folder / f"output_{number}.npy") for number in range(count)]


def agrees(found: NDArray[Any], wanted: NDArray[Any], cosine: float | None) -> tuple[bool, str]:
    if cosine is None:
        error = np.abs(found - wanted).max() / np.abs(wanted).max()
        return bool(error <= ALLOWED_ERROR), f"error {error:.0e}"
    lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(wanted, axis=-1)
    least = ((found * wanted).sum(-1) / lengths).min()
    return bool(least >= cosine), f"cosine {least:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the knok-run program")
    parser.add_argument("--store", type=Path, required=True, help="the folder of tools and models")
    parser.add_argument("--arm-runner", type=Path, required=True, help="iree-run-module for Arm")
    parser.add_argument(
        "--target", action="append", choices=[*X86_CPUS, ARM], help="by default all"
    )
    arguments = parser.parse_args()
    failures = 0
    for target in arguments.target or [*X86_CPUS, ARM]:
        for name, number in CASES.items():
            case = arguments.store / "zoo" / name / f"test_data_set_{number}"
            entry = json.loads(case.with_name("entry.json").read_text(encoding="utf-8"))
            expected = read_arrays(case, "output")
            for found, wanted in zip(
                run(arguments, target, case, len(expected)), expected, strict=True
            ):
                passes, figure = agrees(found, wanted, entry.get("cosine"))
                print(f"{'pass' if passes else 'FAIL'}  {target} {name}: {figure}", flush=True)
                failures += not passes
    sys.exit(f"{failures} outputs differ" if failures else None)


if __name__ == "__main__":
    main()
