"""Writes a folder whose `run` checks and times CUDA and Vulkan, with no network or compiler.

It holds a runtime-only knok-run, and bundles of the node tests and the zoo with their outputs.
"""

import argparse
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tools import ROOT
from tools.conformance.nodes import expectations, tests_in

MODELS = ["resnet18", "resnet50", "mobilenet_v2", "minilm"]
FLAGS = ["--backend=cuda,vulkan-spirv", "--target=cuda=sm_80,vulkan-spirv=ampere"]
RUN = """#!/bin/sh
# Takes the backends to run on.
cd "$(dirname "$0")"
status=0
for backend in ${*:-cuda vulkan-spirv}; do
    ./knok-run test --backend $backend nodes/* || status=1
    ./knok-run test --backend $backend --rtol 1e-3 --atol 1e-3 zoo/* || status=1
    for model in zoo/*; do
        echo "$model on $backend"
        inputs=$(printf ' --input %s' $model/test_data_set_0/input_*.pb)
        ./knok-run bench $model/model.knok --backend $backend --profile $inputs || status=1
    done
done
exit $status
"""


def pack(binary: Path, parent: Path, case: Path) -> bool:
    """Whether it has a bundle. A case whose data decides a rank has none."""
    folder = parent / case.name
    shutil.copytree(case, folder, ignore=shutil.ignore_patterns("*.onnx*", "test_data_set_[1-9]*"))
    command = [binary, "compile", case / "model.onnx", *FLAGS, "-o", folder / "model.knok"]
    is_packed = subprocess.run(list(map(str, command)), capture_output=True).returncode == 0
    if not is_packed:
        shutil.rmtree(folder)
    return is_packed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--runner", type=Path, required=True, help="the runtime-only binary")
    parser.add_argument("--store", type=Path, required=True, help="where the tests are kept")
    parser.add_argument("--every", type=int, default=1, help="take every nth node test")
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    given = parser.parse_args()

    tests, failing = tests_in(given.store), expectations()
    subprocess.run([ROOT / "scripts" / "zoo", "fetch", *given.models], check=True)
    nodes = [case for case in sorted(tests.iterdir()) if case.name not in failing][:: given.every]
    zoo = [given.store / "zoo" / name for name in given.models]

    given.folder.mkdir(parents=True)
    shutil.copy(given.runner, given.folder)
    (given.folder / "run").write_text(RUN)
    (given.folder / "run").chmod(0o755)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kind, cases in {"nodes": nodes, "zoo": zoo}.items():
            packed = pool.map(partial(pack, given.binary, given.folder / kind), cases)
            left_out = [case.name for case, ok in zip(cases, packed, strict=True) if not ok]
            print(f"{kind}: {len(cases) - len(left_out)} packed. With no bundle: {left_out}")


if __name__ == "__main__":
    main()
