"""The runners that the benchmark compares, and how their times become ratios."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from tools.zoo.inputs import Feeds

ONNX_RUNTIME = f"ONNX Runtime {onnxruntime.__version__}"
CPU_PROVIDER = "CPUExecutionProvider"

WARM_UP_CALLS = 2
# The peers' workers spin for a while after a call, and would slow down whoever comes next.
PAUSE_SECONDS = 0.1
TIME_LIMIT_SECONDS = 900

# A child starts with its parent's peak memory, so a small process stands between.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""

FIRST_RESULT = """
import sys, time, numpy, onnxruntime
feeds = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
onnxruntime.InferenceSession(sys.argv[1], options).run(None, feeds)
print(time.perf_counter() - start)
"""

Times = dict[str, list[float]]
Figure = TypeVar("Figure")


def call(command: Sequence[str], **environment: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT_SECONDS,
        check=False,
        env=os.environ | environment,
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done


def launch(command: Sequence[str], **environment: str) -> tuple[float, float, str]:
    """The seconds and the peak megabytes of a process, and what it printed."""
    done = call([sys.executable, "-I", "-S", "-c", LAUNCHER, *command], **environment)
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes, done.stderr


def median_ms(work: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(1 + WARM_UP_CALLS + calls):
        start = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[-calls:])


def open_onnx_runtime(model: Path, threads: int, provider: str = CPU_PROVIDER) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=[provider])


@dataclass(frozen=True)
class Case:
    """A model with some inputs, and how knok-run is started on it."""

    binary: str
    model: Path
    feeds: Feeds
    threads: int
    flags: list[str]
    scratch: Path

    @staticmethod
    def first_feeds(model: Path) -> Feeds:
        return Case.feeds_in(model.parent / "test_data_set_0")

    @staticmethod
    def feeds_in(data_set: Path) -> Feeds:
        files = sorted(data_set.glob("input_*.pb"))
        return {t.name: onnx.numpy_helper.to_array(t) for t in map(onnx.load_tensor, files)}

    def command(self, verb: str, *flags: str) -> list[str]:
        folder, inputs = Path(tempfile.mkdtemp(dir=self.scratch)), []
        for position, (name, array) in enumerate(self.feeds.items()):
            np.save(folder / f"{position}.npy", array)
            inputs.append(f"--input={name}={folder / f'{position}.npy'}")
        settings = [f"--threads={self.threads}", *self.flags, *flags]
        return [self.binary, verb, str(self.model), "--json", *inputs, *settings]

    def knok_run(self, calls: int, *flags: str) -> Callable[[], float]:
        command = self.command(
            "bench", f"--iterations={calls}", f"--warm-up={WARM_UP_CALLS}", *flags
        )
        return lambda: float(json.loads(call(command).stdout)["median_ms"])

    def profile(self) -> Any:
        return json.loads(call(self.command("bench", "--iterations=1", "--profile")).stdout)

    def outputs(self, *flags: str) -> list[NDArray[Any]]:
        done = call(self.command("run", f"--output-dir={self.scratch}", *flags))
        return [np.load(output["file"]) for output in json.loads(done.stdout)["outputs"]]

    def onnx_runtime(self) -> Callable[[], list[NDArray[Any]]]:
        session = open_onnx_runtime(self.model, self.threads)
        return lambda: list(session.run(None, self.feeds))

    def first_result_of_onnx_runtime(self) -> tuple[float, float]:
        """The seconds to load and run the model after the import, and the peak megabytes."""
        feeds = self.scratch / "feeds.npz"
        np.savez(feeds, allow_pickle=False, **self.feeds)
        arguments = [str(self.model), str(feeds), str(self.threads)]
        _, megabytes, printed = launch([sys.executable, "-c", FIRST_RESULT, *arguments])
        return float(printed.split()[-1]), megabytes

    def pins(self) -> list[str]:
        """The flags that give every symbol its size."""
        ports = open_onnx_runtime(self.model, 1).get_inputs()
        pairs = (zip(port.shape, self.feeds[port.name].shape, strict=True) for port in ports)
        sizes = {name: size for pair in pairs for name, size in pair if isinstance(name, str)}
        return [f"--dim={name}={size}" for name, size in sizes.items()]


def interleave(runners: Mapping[str, Callable[[], Figure]], rounds: int) -> dict[str, list[Figure]]:
    times: dict[str, list[Figure]] = {name: [] for name in runners}
    # In a mere rotation, each would always follow the same other one.
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(runners), len(runners)):
            time.sleep(PAUSE_SECONDS)
            times[name].append(runners[name]())
    return times


def ratio(times: Sequence[float], peer: Sequence[float]) -> float:
    return statistics.median(own / other for own, other in zip(times, peer, strict=True))
