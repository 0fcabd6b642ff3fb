"""`InferenceSession`."""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from threading import get_ident
from typing import Any

from knok_run import _native, _setup
from knok_run._model import import_onnx
from knok_run._options import AnyPath, Options
from knok_run._values import Port
from knok_run.errors import InputError
from knok_run.ort import _providers
from knok_run.ort._binding import IOBinding, OrtValue, type_string
from knok_run.ort._options import RunOptions, SessionOptions, warn_ignored

# ONNX Runtime's keywords that only steer its own optimiser and loader.
HARMLESS_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}

MOST_THREADS = 64


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the model's file says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(declared: tuple[Any, ...], inferred: Port | None) -> NodeArg:
    """An inferred constant takes the place of a size that is not declared as one."""
    name, spelled, shape = declared
    if inferred is None or inferred.is_sequence or inferred.has_any_rank:
        return NodeArg(name, spelled, shape or [])
    if shape is None or len(shape) != len(inferred.shape):
        shape = [
            own if isinstance(own, str) and own.isidentifier() else None for own in inferred.shape
        ]
    sizes = [
        own if isinstance(own, int) else given
        for own, given in zip(inferred.shape, shape, strict=True)
    ]
    return NodeArg(name, spelled or type_string(inferred.dtype), sizes)


class InferenceSession(_setup.Holder[_native.Session]):
    """An ONNX model on its device, with the methods of ONNX Runtime's session.

    The first of `providers` that is available runs the whole model. A session pickles.
    """

    def __init__(
        self,
        path_or_bytes: AnyPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: _providers.Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._sess_options, name):
                warn_ignored(f"SessionOptions.{name}, and writes no file", 2)
        for name in sorted(set(keywords) - HARMLESS_KEYWORDS):
            warn_ignored(f"the keyword {name!r}", 2)
        self._provider = _providers.chosen(providers, provider_options)
        self._model = import_onnx(path_or_bytes)
        self._declared = _native.describe_onnx(self._model._recipe.data)
        self._load()

    def _open(self) -> _native.Session:
        (name, options), given = self._provider, self._sess_options
        # As in ONNX Runtime, an override of a size that the model lacks does nothing.
        symbols = {size for port in self._model.inputs for size in port.shape}
        return self._model._native.compile(
            Options(
                backend=_providers.BACKENDS[name],
                device=str(options["device_id"]) if options else None,
                threads=min(max(given.intra_op_num_threads, 0), MOST_THREADS) or None,
                dims={name: size for name, size in given._dims.items() if name in symbols},
            )
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of these names, or else all. Arrays must not change during the call."""
        return self._native.run(
            output_names,
            input_feed if type(input_feed) is dict else dict(input_feed),
            run_options._bounds if run_options else None,
            get_ident() == _setup.main_thread,
        )

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run` that takes and gives `OrtValue`s."""
        return [OrtValue(own) for own in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """`run` on another thread. `callback` gets the outputs, `user_data` and any error."""

        def work(feeds: dict[str, Any]) -> None:
            try:
                outputs, failure = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        """An empty binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs the bound inputs, and gives the binding its outputs."""
        kept, bounds = iobinding._kept_on_device(), run_options._bounds if run_options else None
        if kept and self._provider[0] == _providers.CPU:
            raise InputError(f"{kept} are bound to a GPU, but the session runs on the CPU")
        is_main = get_ident() == _setup.main_thread
        iobinding._receive(dict(self._native.run_named(kept, iobinding._inputs, bounds, is_main)))

    def _described(self, ports: Sequence[Any]) -> list[NodeArg]:
        declared = {own[0]: own for own in self._declared["inputs"]}
        return [_node_arg(declared[port[0]], Port(*port)) for port in ports]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return self._described(self._native.inputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have one. The first call with each set of them compiles."""
        return self._described(self._native.overridable_inputs())

    def get_outputs(self) -> list[NodeArg]:
        """The outputs."""
        inferred = {port[0]: Port(*port) for port in self._native.outputs() or []}
        return [_node_arg(own, inferred.get(own[0])) for own in self._declared["outputs"]]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model's file says of itself."""
        return ModelMetadata(
            *(copy.copy(self._declared[own.name]) for own in fields(ModelMetadata))
        )

    def get_providers(self) -> list[str]:
        """The provider that runs the model, and then the CPU's as ONNX Runtime lists it."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that each of `get_providers` follows."""
        name, options = self._provider
        return {name: {key: str(value) for key, value in options.items()}} | {_providers.CPU: {}}

    def set_providers(
        self,
        providers: _providers.Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Compiles the model for the first of these that is available."""
        before, self._provider = self._provider, _providers.chosen(providers, provider_options)
        try:
            self._load()
        except BaseException:
            self._provider = before
            raise

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return copy.deepcopy(self._sess_options)

    def disable_fallback(self) -> None:
        """A call never falls back to another provider."""

    def end_profiling(self) -> str:
        """No profile is written. `knok-run bench --profile` makes one."""
        return ""
