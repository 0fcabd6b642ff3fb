"""Models before they are compiled."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from knok_run import _native
from knok_run._options import AnyPath, Keywords, Options, located
from knok_run._session import Session
from knok_run._values import Port, contiguous
from knok_run.errors import ModelError, UnsupportedError


def _stamp(data: bytes | Path) -> object:
    if isinstance(data, bytes) or not data.exists():
        return None
    status = data.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class _Recipe:
    """What makes a model again, in another process."""

    is_onnx: bool
    data: bytes | Path
    function: str | None = None
    steps: tuple[tuple[str, Any], ...] = ()
    """The methods that were then called, each with its argument."""
    kept_arguments: tuple[bool, ...] | None = None
    """Which arguments of JAX's function the module takes."""


class Model:
    """An imported model. `import_onnx` and `import_stablehlo` make one."""

    def __init__(self, recipe: _Recipe, native: _native.Model | None = None) -> None:
        self._recipe, self._stamp = recipe, _stamp(recipe.data)
        if native is None:
            if recipe.is_onnx:
                native = _native.Model.onnx(recipe.data)
            else:
                native = _native.Model.stablehlo(recipe.data, recipe.function)
            for method, argument in recipe.steps:
                native = getattr(native, method)(argument)
        self._native: _native.Model = native

    @property
    def inputs(self) -> list[Port]:
        """The names and types of the inputs."""
        return [Port(*port) for port in self._native.inputs()]

    def compile(self, backend: str | None = None, **options: Unpack[Keywords]) -> Session:
        """Compiles it, or finds it in the cache. The keywords are those of `Options`."""
        return Session(self, Options(backend, **options))

    def save_bundle(
        self, path: AnyPath, backends: Sequence[str] = ("llvm-cpu",), **options: Unpack[Keywords]
    ) -> None:
        """Writes a `.knok` file, which `load` runs with neither the model nor the compiler."""
        names = [backends] if isinstance(backends, str) else list(backends)
        self._native.save_bundle(path, names, Options(**options))

    def to_bundle(
        self, backends: Sequence[str] = ("llvm-cpu",), **options: Unpack[Keywords]
    ) -> bytes:
        """The bytes that `save_bundle` writes."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_bundle(Path(folder) / "model.knok", backends, **options)
            return (Path(folder) / "model.knok").read_bytes()

    def with_weights(self, weights: Mapping[str, Any]) -> "Model":
        """A StableHLO model with these inputs as constants, which the compiler packs and folds."""
        arrays: list[tuple[str, NDArray[Any]]] = [
            (name, np.array(contiguous(array))) for name, array in weights.items()
        ]
        return self._after("with_weights", arrays, kept_arguments=None)

    def with_outputs(self, names: Sequence[str]) -> "Model":
        """The model with these inner tensors, or the results of these nodes, as its outputs."""
        return self._after("with_outputs", list(names))

    def _after(self, method: str, argument: Any, **changes: Any) -> "Model":
        recipe = replace(self._recipe, steps=(*self._recipe.steps, (method, argument)), **changes)
        model = Model(recipe, getattr(self._native, method)(argument))
        model._stamp = self._stamp
        return model

    def __reduce__(self) -> tuple[Callable[[_Recipe], "Model"], tuple[_Recipe]]:
        """With the file's bytes, or its path if it has external data or a chosen function."""
        recipe = self._recipe
        if isinstance(recipe.data, Path):
            if _stamp(recipe.data) != self._stamp:
                raise ModelError(f"{recipe.data} has changed since it was imported")
            if recipe.function is None and not self._native.has_external_data():
                recipe = replace(recipe, data=recipe.data.read_bytes())
        return Model, (recipe,)


def import_onnx(model: AnyPath | bytes | Any) -> Model:
    """Imports a file, `hf:OWNER/REPO`, the bytes of a file, or an `onnx.ModelProto`."""
    if hasattr(model, "SerializeToString"):
        model = model.SerializeToString()
    is_bytes = isinstance(model, bytes | bytearray | memoryview)
    return Model(_Recipe(True, bytes(model) if is_bytes else located(model)))  # type: ignore[arg-type]


def import_stablehlo(module: AnyPath | bytes | Any, function: str | None = None) -> Model:
    """Imports a file, its text or bytes, or what `jax.export.export` gives.

    `function` is by default `main`, or the only public one.
    """
    if hasattr(module, "mlir_module_serialized"):
        return _import_exported(module)
    if isinstance(module, str) and "func.func" in module:
        module = module.encode()
    is_bytes = isinstance(module, bytes | bytearray | memoryview)
    return Model(_Recipe(False, bytes(module) if is_bytes else located(module), function))  # type: ignore[arg-type]


def _import_exported(exported: Any) -> Model:
    if len(exported.platforms) > 1 or exported.ordered_effects:
        raise UnsupportedError("export the function for one platform, and with no ordered effects")
    kept = tuple(at in exported.module_kept_var_idx for at in range(len(exported.in_avals)))
    return Model(_Recipe(False, bytes(exported.mlir_module_serialized), kept_arguments=kept))
