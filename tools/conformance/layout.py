"""Writes cases in ONNX's test layout, and runs them through `knok-run test`."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

CASES_FOR_EACH_PROCESS = 20
SECONDS_FOR_EACH_PROCESS = 600

# The status of a case, by the exit code of `knok-run test`.
STATUSES = {0: "passes", 1: "differs", 2: "refused"}


class Outcome(NamedTuple):
    status: str
    detail: str


def to_message(value: Any, port: onnx.ValueInfoProto) -> Any:
    match port.type.WhichOneof("value"):
        case "sequence_type" if port.type.sequence_type.elem_type.HasField("map_type"):
            rows = [{key: np.float32(score) for key, score in row.items()} for row in value]
            return numpy_helper.from_list(rows, port.name)
        case "sequence_type":
            return numpy_helper.from_list(value, port.name)
        case "optional_type":
            return numpy_helper.from_optional(value, port.name)
        case _ if isinstance(value, onnx.TensorProto):
            return value
        case _:
            return numpy_helper.from_array(np.asarray(value), port.name)


def write_data(
    folder: Path, data_sets: Sequence[Sequence[Sequence[Any]]], tolerance: dict[str, float]
) -> None:
    """Each data set is the messages of its inputs, and those of its outputs."""
    folder.mkdir(parents=True)
    (folder / "data.json").write_text(json.dumps(tolerance), encoding="utf-8")
    for number, data_set in enumerate(data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for kind, messages in zip(("input", "output"), data_set, strict=True):
            for position, message in enumerate(messages):
                (data / f"{kind}_{position}.pb").write_bytes(message.SerializeToString())


def write_case(
    folder: Path,
    model: onnx.ModelProto,
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]],
    tolerance: dict[str, float],
) -> None:
    def messages(values: Sequence[Any], ports: Any) -> list[Any]:
        return [to_message(value, port) for value, port in zip(values, ports, strict=True)]

    graph = model.graph
    sets = [[messages(given, graph.input), messages(due, graph.output)] for given, due in data_sets]
    write_data(folder, sets, tolerance)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def run_together(command: list[str], cases: Sequence[Path]) -> dict[str, Outcome]:
    sanitizer = os.environ.get("KNOK_METAL_ASAN")
    preload = {"LD_PRELOAD": sanitizer, "ASAN_OPTIONS": "detect_leaks=0"} if sanitizer else {}
    try:
        done = subprocess.run(
            [*command, *map(str, cases)],
            capture_output=True,
            text=True,
            timeout=SECONDS_FOR_EACH_PROCESS,
            env=os.environ | preload,
        )
        sys.stderr.write(done.stderr if "AddressSanitizer" in done.stderr else "")
        rows = json.loads(done.stdout)["cases"]
    except (subprocess.TimeoutExpired, ValueError, KeyError) as error:
        if len(cases) == 1:
            return {cases[0].name: Outcome("crashes", repr(error))}
        return {k: v for case in cases for k, v in run_together(command, [case]).items()}
    return {
        Path(row["case"]).name: Outcome(STATUSES.get(row["exit_code"], "fails"), row["detail"])
        for row in rows
    }


def run_cases(binary: Path, cases: Sequence[Path], flags: Sequence[str]) -> dict[str, Outcome]:
    """The outcome of each case, by the name of its folder. All cores take part."""
    command, workers = [str(binary), "test", "--json", *flags], os.cpu_count() or 1
    count = max(len(cases) // CASES_FOR_EACH_PROCESS, min(len(cases), 4 * workers))
    with ThreadPoolExecutor(workers) as pool:
        parts = pool.map(lambda first: run_together(command, cases[first::count]), range(count))
        return dict(sorted(pair for part in parts for pair in part.items()))
