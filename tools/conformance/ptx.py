"""Assembles the CUDA kernels of the zoo's models with ptxas, and fails if one spills registers."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import ROOT

MODELS = ["resnet50", "minilm", "minilm_fp16", "minilm_int8", "mobilenet_v2", "vit", "distilgpt2"]
# The default, and the first with tensor cores that ptxas still has.
TARGETS = ["sm_60", "sm_80"]
TIME_LIMIT_SECONDS = 600


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT_SECONDS)
    return done.stderr if done.returncode == 0 else sys.exit(done.stderr)


def check(binary: Path, ptxas: Path, model: Path, target: str, scratch: Path) -> list[str]:
    module, source = scratch / "model.vmfb", scratch / "kernel.ptx"
    run(
        binary,
        "compile",
        model,
        "--backend=cuda",
        f"--target={target}",
        "--emit=vmfb",
        "-o",
        module,
    )
    log = ""
    for text in re.findall(rb"\.version \d[^\0]*", module.read_bytes()):
        source.write_bytes(text)
        log += run(ptxas, "-v", f"-arch={target}", source, "-o", scratch / "kernel.cubin")
    frames = re.findall(r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill", log)
    most = max(map(int, re.findall(r"Used (\d+) registers", log)))
    print(f"{model.parent.name} for {target}: {len(frames)} kernels, at most {most} registers")
    faults = [f"{name} has a stack or spills" for name, *sizes in frames if sizes != ["0", "0"]]
    return faults if frames else ["ptxas reported no kernel"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--store", type=Path, required=True, help="where the zoo is kept")
    parser.add_argument("--ptxas", type=Path, required=True)
    parser.add_argument("models", nargs="*", default=MODELS)
    given = parser.parse_args()

    subprocess.run([ROOT / "scripts" / "zoo", "fetch", *given.models], check=True)
    faults = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.models:
            model = given.store / "zoo" / name / "model.onnx"
            for target in TARGETS:
                faults += check(given.binary, given.ptxas, model, target, Path(scratch))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
