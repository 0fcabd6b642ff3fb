"""Times tree ensembles against ONNX Runtime, for one row and for many."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import datasets, ensemble

from tools.bench.runners import Case, interleave, median_ms, ratio

FEATURES, TREES = 30, 100
CALLS = {1: 3000, 10_000: 9}


def models(x: Any, classes: Any) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Without `ZipMap`, whose Python dictionaries would count against ONNX Runtime."""
    port, amount = [("X", FloatTensorType([None, FEATURES]))], x[:, 0] * x[:, 1] + classes
    forest = ensemble.RandomForestClassifier(TREES, random_state=0).fit(x, classes)
    yield "Random forest, 5 classes", to_onnx(forest, x[:1], options={"zipmap": False})
    boosting = ensemble.GradientBoostingRegressor(n_estimators=TREES, random_state=0).fit(x, amount)
    yield "Gradient boosting, depth 3", to_onnx(boosting, x[:1])
    light = lightgbm.LGBMClassifier(n_estimators=TREES, verbose=-1).fit(x, classes)
    yield (
        "LightGBM, 5 classes",
        onnxmltools.convert_lightgbm(light, initial_types=port, zipmap=False),
    )
    extreme = xgboost.XGBClassifier(n_estimators=TREES).fit(x, classes % 2)
    yield "XGBoost, binary", onnxmltools.convert_xgboost(extreme, initial_types=port)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    x, classes = datasets.make_classification(
        15_000, FEATURES, n_informative=12, n_classes=5, random_state=0
    )
    x = x.astype(np.float32)
    print(
        "| Model | Rows | knok-run, ms | ONNX Runtime, ms | Ratio |", "| --- " * 5 + "|", sep="\n"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, model in list(models(x[:5000], classes[:5000])):
            path = Path(scratch) / "model.onnx"
            for output in model.graph.output:
                output.type.tensor_type.ClearField("shape")
            onnx.save(model, path)
            for rows, calls in CALLS.items():
                case = Case(
                    arguments.binary, path, {"X": x[-rows:]}, arguments.threads, [], Path(scratch)
                )
                runners: dict[str, Callable[[], float]] = {
                    "own": case.knok_run(calls),
                    "peer": partial(median_ms, case.onnx_runtime(), calls),
                }
                own, peer = interleave(runners, arguments.rounds).values()
                times = " | ".join(f"{statistics.median(side):.3g}" for side in (own, peer))
                print(f"| {name} | {rows:,} | {times} | {ratio(own, peer):.2f} |")


if __name__ == "__main__":
    main()
