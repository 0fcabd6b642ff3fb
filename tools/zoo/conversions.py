"""What users do to a float model with ONNX Runtime's tools. Each replaces the file."""

from collections.abc import Callable
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantType
from onnxruntime.transformers.optimizer import optimize_model

from tools.zoo.inputs import Entry
from tools.zoo.optimised import Calibration
from tools.zoo.quantised import photo_batches


def qdq(model: Path, entry: Entry) -> None:
    # Without VNNI, ONNX Runtime's kernels would saturate on weights of more than seven bits.
    settings = {"activation_type": QuantType.QUInt8, "per_channel": True, "reduce_range": True}
    quantization.quantize_static(model, model, Calibration(photo_batches(entry, 1, 1)), **settings)


def uint8(model: Path, _: Entry) -> None:
    quantization.quantize_dynamic(model, model, weight_type=QuantType.QUInt8)


def fp16(model: Path, _: Entry) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    halved = OnnxModel(onnx.load(model))
    halved.convert_float_to_float16(keep_io_types=True)
    halved.save_model_to_file(str(model))


def fused(model: Path, _: Entry) -> None:
    optimize_model(str(model), "bert").save_model_to_file(str(model))


CONVERSIONS: dict[str, Callable[[Path, Entry], None]] = {
    tool.__name__: tool for tool in (qdq, uint8, fp16, fused)
}
