"""Compiled models."""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from knok_run import _native, _setup
from knok_run._options import AnyPath, Keywords, Options
from knok_run._values import Port
from knok_run.errors import InputError, OptionError

if TYPE_CHECKING:
    from knok_run._model import Model


class Session(_setup.Holder[_native.Session]):
    """A model on its device. Any number of threads may call it at once.

    `Model.compile` and `load` make one. It pickles with its model or its bundle.
    """

    def __init__(self, source: "Model | Path | NDArray[np.uint8]", options: Options) -> None:
        self._source, self._options = source, options
        self._load()

    def _open(self) -> _native.Session:
        if isinstance(self._source, Path):
            return _native.Session.load(self._source, self._options)
        if isinstance(self._source, np.ndarray):
            return _native.Session.load_bytes(self._source, self._options)
        return self._source._native.compile(self._options)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if isinstance(self._source, Path):
            state["_source"] = np.fromfile(self._source, np.uint8)
        return state

    @property
    def inputs(self) -> list[Port]:
        """The names and types of the inputs."""
        return [Port(*port) for port in self._native.inputs()]

    @property
    def outputs(self) -> list[Port] | None:
        """Those of the outputs, if they are plain tensors and are known before a call."""
        ports = self._native.outputs()
        return None if ports is None else [Port(*port) for port in ports]

    @property
    def backend(self) -> str:
        """What it runs on."""
        return self._native.backend()

    @property
    def threads(self) -> int:
        """The CPU threads of a call, the calling one included."""
        return self._native.threads()

    def run(self, inputs: Mapping[str, Any], timeout: float | None = None) -> dict[str, Any]:
        """The outputs by name. An input is a NumPy array, an object with DLPack, or nested lists.

        Arrays must have the input's type, and must not change during the call.
        """
        bounds = None if timeout is None else _native.Bounds(timeout)
        return dict(
            self._native.run_named((), dict(inputs), bounds, get_ident() == _setup.main_thread)
        )

    def __call__(self, *inputs: Any) -> list[Any]:
        """`run` with the inputs and the outputs in order.

        For a function of JAX, those are the leaves of its arguments and results.
        """
        kept = getattr(getattr(self._source, "_recipe", None), "kept_arguments", None)
        names = [port[0] for port in self._native.inputs()]
        if len(inputs) != len(kept or names):
            raise InputError(f"expected {len(kept or names)} inputs, but got {len(inputs)}")
        feeds = dict(zip(names, compress(inputs, kept) if kept else inputs, strict=True))
        return self._native.run(None, feeds, None, get_ident() == _setup.main_thread)


def load(
    bundle: AnyPath | bytes | NDArray[np.uint8],
    backend: str | None = None,
    **options: Unpack[Keywords],
) -> Session:
    """Loads a `.knok` bundle, or its bytes. It is native code, so trust it as you would a program.

    Of the keywords of `Options`, it takes `device`, `threads` and `cache_dir`.
    """
    if fixed := set(options) - {"device", "threads", "cache_dir"}:
        raise OptionError(f"a bundle is already compiled: give {sorted(fixed)} to `save_bundle`")
    if not isinstance(bundle, bytes | bytearray | memoryview | np.ndarray):
        return Session(Path(bundle).absolute(), Options(backend, **options))
    array = np.frombuffer(bundle, np.uint8)
    return Session(array.copy() if array.flags.writeable else array, Options(backend, **options))
