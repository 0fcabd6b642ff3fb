"""Runs ONNX and StableHLO models through MLIR and IREE.

>>> session = knok_run.import_onnx("model.onnx").compile()
>>> outputs = session.run({"pixels": pixels})

`InferenceSession` is a drop-in for ONNX Runtime's, and `replace_onnxruntime` gives it to other
packages.
"""

from knok_run import _native, _setup, errors, ort
from knok_run._model import Model, import_onnx, import_stablehlo
from knok_run._options import Device, Options, devices
from knok_run._replace import replace_onnxruntime
from knok_run._session import Session, load
from knok_run._text import Embedder, Generation, Generator, Sampling
from knok_run._values import Port
from knok_run.errors import *  # noqa: F403
from knok_run.ort import *  # noqa: F403

__version__: str = _native.VERSION

__all__ = [
    "Device",
    "Embedder",
    "Generation",
    "Generator",
    "Model",
    "Options",
    "Port",
    "Sampling",
    "Session",
    "devices",
    "import_onnx",
    "import_stablehlo",
    "load",
    "replace_onnxruntime",
]
__all__ += errors.__all__
__all__ += ort.__all__

_setup.find_compiler()
