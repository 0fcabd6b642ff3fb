"""Makes `import onnxruntime` give knok-run's API."""

import importlib.machinery
import sys
import types
import warnings
from typing import Any

from knok_run import errors, ort

# The release of ONNX Runtime whose API this is. Packages compare it with the one that they need.
API_VERSION = "1.32.0"

EXCEPTIONS = {
    "Fail": errors.Error,
    "RuntimeException": errors.Error,
    "InvalidArgument": errors.InputError,
    "NoSuchFile": errors.MissingFileError,
    "NoModel": errors.ModelError,
    "InvalidProtobuf": errors.ModelError,
    "InvalidGraph": errors.ModelError,
    "NotImplemented": errors.UnsupportedError,
    "EPFail": errors.DeviceError,
    "EngineError": errors.DeviceError,
}


def _add_module(name: str, members: dict[str, Any]) -> None:
    module = sys.modules[name] = types.ModuleType(name, ort.__doc__)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    # With an empty path, a part that is not replaced fails to import.
    vars(module).update(members, __path__=[])
    if "." in name:
        parent, own = name.rsplit(".", 1)
        setattr(sys.modules[parent], own, module)


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give `knok_run.ort` in this process, installed or not.

    Call it before importing the packages that use ONNX Runtime.
    """
    present = sys.modules.get("onnxruntime")
    if getattr(present, "InferenceSession", None) is ort.InferenceSession:
        return
    if present is not None:
        message = "onnxruntime was imported already, and the modules that did so keep it"
        warnings.warn(message, errors.IgnoredOptionWarning, 2)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    members = {name: getattr(ort, name) for name in ort.__all__}
    _add_module("onnxruntime", members | {"__version__": API_VERSION})
    _add_module("onnxruntime.capi", {})
    for name in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        _add_module(f"onnxruntime.capi.{name}", members | EXCEPTIONS)
