"""Times the jobs of `packages` on ONNX Runtime and on the wheel, and compares their answers."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from tools.bench import packages
from tools.bench.report import Table
from tools.bench.runners import interleave, ratio

PIPER_RATE, SILERO_RATE = 22050, 16000


class Worker:
    """A process that has done its job once."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self.requests, self.answers = process.stdin, process.stdout
        self.first_ms, self.equal, self.close = json.loads(self.answers.readline())

    def again(self) -> float:
        print(file=self.requests, flush=True)
        return float(json.loads(self.answers.readline())[0])


@contextmanager
def started(name: str, runtime: str, store: Path) -> Iterator[Worker]:
    command = [sys.executable, "-P", "-m", packages.__name__, name, runtime, str(store)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as own:
        yield Worker(own)


def save_speech(samples: list[float], store: Path) -> None:
    places = np.arange(0, len(samples), PIPER_RATE / SILERO_RATE)
    said = np.pad(np.interp(places, np.arange(len(samples)), samples), SILERO_RATE)
    store.mkdir(parents=True, exist_ok=True)
    np.save(store / "speech.npy", np.tile(said, 6).astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, required=True, help="the folder for the models")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--write", action="store_true", help="put the results into the docs")
    arguments = parser.parse_args()
    columns = ["knok-run, ms", "ONNX Runtime, ms", "Ratio", "First job, s", "On ONNX Runtime, s"]
    table = Table(["Package", "Job", *columns, "Difference", "Control"])
    for job, description in packages.JOBS.items():
        name, store = job.__name__, arguments.store
        # This fills the caches.
        with started(name, "knok-run", store):
            pass
        with started(name, "knok-run", store) as own, started(name, "onnxruntime", store) as peer:
            times = interleave({"own": own.again, "peer": peer.again}, arguments.rounds)
        if not peer.equal or own.equal != peer.equal:
            sys.exit(f"{name} answers {own.equal}, but on ONNX Runtime {peer.equal}")
        if job is packages.piper:
            save_speech(peer.close, store)
        with started(name, "unoptimised", store) as unoptimised:
            difference, control = (
                np.abs(np.subtract(side.close, peer.close)).max(initial=0)
                for side in (own, unoptimised)
            )
        limit = 1.2 if job is packages.one_node else np.inf
        table.add(
            name,
            description,
            *(f"{median(side):,.0f}" for side in times.values()),
            table.at_most(f"the ratio of {name}", ratio(times["own"], times["peer"]), limit),
            *(f"{side.first_ms / 1e3:.1f}" for side in (own, peer)),
            table.at_most(f"the difference of {name}", difference, max(1e-3, 2 * control), ".1e"),
            f"{control:.1e}",
        )
    if arguments.write:
        table.write("python")
    sys.exit("\n".join(table.misses) or None)


if __name__ == "__main__":
    main()
