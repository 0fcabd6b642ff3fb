"""ONNX's backend interface, as `onnx.backend.test` runs it. It needs the package `onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from knok_run._model import import_onnx
from knok_run._session import Session
from knok_run.errors import DeviceError, UnsupportedError
from knok_run.ort import get_device

BACKENDS = {"CPU": "llvm-cpu", "CUDA": "cuda"}


class KnokRunRep(base.BackendRep):  # type: ignore[misc]
    """A compiled model."""

    def __init__(self, session: Session, outputs: Sequence[str]) -> None:
        self.session, self._results = session, base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **_: Any) -> Any:
        """Takes the inputs in order, by name, or just one. Gives the outputs by place and name."""
        if isinstance(inputs, Mapping):
            inputs = [inputs.get(port.name) for port in self.session.inputs]
        inputs = [inputs] if isinstance(inputs, np.ndarray) else inputs
        arrays = [
            onnx.numpy_helper.to_array(own) if isinstance(own, onnx.TensorProto) else own
            for own in inputs
        ]
        return self._results(*self.session(*arrays))


class KnokRunBackend(base.Backend):  # type: ignore[misc]
    """Other keywords than ONNX's own are those of `knok_run.Options`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `CPU`, `CUDA` or `CUDA:N` can be used here."""
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and get_device() == "GPU")

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **_: Any) -> bool:
        """False if the model uses something that is not supported."""
        try:
            import_onnx(model)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> KnokRunRep:
        """Compiles an `onnx.ModelProto`."""
        kind, _, number = device.partition(":")
        if kind not in BACKENDS:
            raise DeviceError(f"there is no device {device!r}, only {list(BACKENDS)}")
        # The test runner passes its tolerances too.
        options = {key: value for key, value in options.items() if key not in ("rtol", "atol")}
        session = import_onnx(model).compile(BACKENDS[kind], device=number or None, **options)
        return KnokRunRep(session, [output.name for output in model.graph.output])

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> Any:
        """Runs one `onnx.NodeProto`, at the `opset_version` that is given or else the latest."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feeds.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        latest = 1 if node.domain else onnx.defs.onnx_opset_version()
        opset = onnx.helper.make_opsetid(node.domain, options.pop("opset_version", latest))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", ports, results), opset_imports=[opset]
        )
        return cls.prepare(model, device, **options).run(feeds)


is_compatible = KnokRunBackend.is_compatible
prepare = KnokRunBackend.prepare
run_model = KnokRunBackend.run_model
run_node = KnokRunBackend.run_node
supports_device = KnokRunBackend.supports_device
