"""The peers beside ONNX Runtime, which only the CPU's benchmark needs."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from tools.bench.runners import Case
from tools.zoo.jax_networks import Network

# Importing OpenVINO's model converter would report to its makers.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

OPENVINO = f"OpenVINO {openvino.__version__.split('-')[0]}"
JAX = f"JAX {jax.__version__}"


def jitted(network: Network) -> list[Callable[[], NDArray[Any]]]:
    """Calls from host to host: with the weights as arguments on the device, and as constants."""
    passed = partial(jax.jit(network.function), jax.device_put(network.params))
    closed = jax.jit(partial(network.function, jax.device_put(network.params)))
    inputs = network.inputs.values()
    return [lambda: np.asarray(passed(*inputs)), lambda: np.asarray(closed(*inputs))]


def on_openvino(case: Case) -> Callable[[], list[NDArray[Any]]]:
    # By default it would compute in bf16 where the CPU has that.
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": case.threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(case.model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(case.feeds).values())
