"""Writes the small models of a family as cases, each with ONNX Runtime's outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tools.conformance.layout import write_case
from tools.zoo.inputs import Feeds

OF_LARGEST = 1e-4


def oracle(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Without VNNI, its default integer GEMM saturates.
    options.add_session_config_entry("session.x64quantprecision", "1")
    # Its optimiser would round some 4-bit and QDQ models otherwise than the file states.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def write(
    folder: Path, model: onnx.ModelProto, calls: Sequence[Feeds], exact: Path | None = None
) -> None:
    """A model that quantises its activations names the `exact` one that it was made from.

    A float that rounds to the other code moves the result by under half of what all roundings do.
    """
    session, sets, margin = oracle(model.SerializeToString()), [], 0.0
    for call in calls:
        feeds = {port.name: call[port.name] for port in session.get_inputs()}
        outputs = session.run(None, feeds)
        sets.append((list(feeds.values()), outputs))
        floats = [own for own in outputs if isinstance(own, np.ndarray) and own.dtype.kind == "f"]
        margin = max(margin, *(OF_LARGEST * np.abs(own).max(initial=0) for own in floats), 1e-5)
        if exact:
            margin = max(margin, np.abs(outputs[0] - oracle(exact).run(None, feeds)[0]).max() / 2)
    write_case(folder, model, sets, {"rtol": 1e-4, "atol": float(margin)})
