"""A bundle in Ray's object store."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import ray

from knok_run._model import Model, import_onnx
from knok_run._options import AnyPath
from knok_run._session import Session, load
from knok_run.ort._session import MOST_THREADS

Source: TypeAlias = Model | AnyPath | bytes | ray.ObjectRef


def put(model: Source, backend: str = "llvm-cpu") -> Any:
    """A reference to the bundle of a `Model`, an ONNX or `.knok` file, or a bundle's bytes."""
    if isinstance(model, ray.ObjectRef):
        return model
    if isinstance(model, Model):
        bundle = model.to_bundle([backend])
    elif isinstance(model, bytes):
        bundle = model
    elif Path(model).suffix == ".knok":
        bundle = Path(model).read_bytes()
    else:
        bundle = import_onnx(model).to_bundle([backend])
    # The workers of a node share an array, and read the weights where they are.
    return ray.put(np.frombuffer(bundle, np.uint8))


def open_in_worker(bundle: Any, backend: str | None) -> Session:
    """With a thread for each whole CPU that Ray has given this worker, and at least one."""
    cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
    if isinstance(bundle, ray.ObjectRef):
        bundle = ray.get(bundle)
    return load(bundle, backend, threads=min(max(int(cpus), 1), MOST_THREADS))
