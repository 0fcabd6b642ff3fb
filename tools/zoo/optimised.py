"""What ONNX Runtime's quantisers and optimisers make of a small CNN, BERT and LSTM."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType, matmul_nbits_quantizer
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn

from tools.zoo.export import ByName
from tools.zoo.family import write
from tools.zoo.inputs import Feeds

Tool = Callable[[Path, Path], Any]
LEVELS = onnxruntime.GraphOptimizationLevel
HIDDEN, HEADS = 64, 4


class Cnn(nn.Module):  # type: ignore[misc]
    """It has each operator that the static quantiser has a form for."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1)
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.tail = nn.Sequential(
            nn.AvgPool2d(3, 2),
            nn.Conv2d(32, 32, 3),
            nn.LeakyReLU(0.1),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.head = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x: Any) -> tuple[Any, Any]:
        x = self.stem(x)
        y = torch.relu(self.block(x) + x)
        logits = self.head(self.tail(torch.cat([y * self.gate(y), x], 1)))
        return logits, logits.softmax(1)


class Lstm(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers, self.head = (
            nn.LSTM(16, 32, 2, batch_first=True, bidirectional=True),
            nn.Linear(64, 8),
        )

    def forward(self, x: Any) -> Any:
        return self.head(self.layers(x)[0])


def networks(random: np.random.Generator) -> Iterator[tuple[str, Any, list[Feeds]]]:
    def floats(*shapes: list[int]) -> list[Feeds]:
        return [{"x": random.standard_normal(shape, np.float32)} for shape in shapes]

    def tokens(*lengths: int) -> Feeds:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids = random.integers(99, size=mask.shape)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}

    torch.manual_seed(0)
    sizes = {"hidden_size": HIDDEN, "num_attention_heads": HEADS, "intermediate_size": 128}
    config = transformers.BertConfig(
        vocab_size=99,
        num_hidden_layers=2,
        initializer_range=0.1,
        attn_implementation="eager",
        **sizes,
    )
    yield "cnn", Cnn(), floats([2, 3, 24, 24], [1, 3, 24, 24])
    yield (
        "bert",
        ByName(transformers.BertModel(config), list(tokens(1)), ["last_hidden_state"]),
        [tokens(9, 5), tokens(14)],
    )
    yield "lstm", Lstm(), floats([1, 7, 16], [1, 12, 16])


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, calls: list[Feeds]) -> None:
        self.calls = iter(calls)

    def get_next(self) -> Feeds | None:
        return next(self.calls, None)


def optimise(source: Path, target: Path, level: Any) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(source, options)


def four_bits(source: Path, target: Path, form: Any, is_symmetric: bool) -> None:
    operators = ("MatMul", "Gather") if form == QuantFormat.QOperator else ("MatMul",)
    config = matmul_nbits_quantizer.DefaultWeightOnlyQuantConfig(
        32, is_symmetric, quant_format=form, op_types_to_quantize=operators
    )
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def bnb4(source: Path, target: Path, kind: int) -> None:
    quantiser = MatMulBnb4Quantizer(onnx.load(source), kind, 64)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def tools(calls: list[Feeds]) -> dict[str, Tool]:
    def static(source: Path, target: Path, form: Any, activations: Any, **settings: Any) -> None:
        # The hidden keys' scores would take the whole range.
        masks = [
            node.name
            for node in onnx.load(source).graph.node
            if node.op_type in ("Where", "Softmax") and "attention_mask" in calls[0]
        ]
        quantization.quantize_static(
            source,
            target,
            Calibration(calls),
            form,
            activation_type=activations,
            nodes_to_exclude=masks,
            **settings,
        )

    types: dict[str, Any] = {"extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    return {
        "basic": partial(optimise, level=LEVELS.ORT_ENABLE_BASIC),
        "extended": partial(optimise, level=LEVELS.ORT_ENABLE_EXTENDED),
        "fused": lambda source, target: optimize_model(
            str(source), "bert", HEADS, HIDDEN
        ).save_model_to_file(str(target)),
        "qoperator": partial(
            static,
            form=QuantFormat.QOperator,
            activations=QuantType.QUInt8,
            reduce_range=True,
            **types,
        ),
        "qdq": partial(
            static,
            form=QuantFormat.QDQ,
            activations=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        ),
        "dynamic": partial(quantization.quantize_dynamic, reduce_range=True, **types),
        "nbits": partial(four_bits, form=QuantFormat.QOperator, is_symmetric=False),
        "int4": partial(four_bits, form=QuantFormat.QDQ, is_symmetric=True),
        "fp4": partial(bnb4, kind=MatMulBnb4Quantizer.FP4),
        "nf4": partial(bnb4, kind=MatMulBnb4Quantizer.NF4),
    }


# The tools that are applied, one after another.
CHAINS = {
    "cnn": "basic extended qoperator qoperator-extended qdq qdq-extended dynamic dynamic-extended",
    "bert": "basic extended fused fused-dynamic qoperator qdq qdq-extended dynamic"
    " dynamic-extended nbits int4 fp4 nf4",
    "lstm": "basic extended qoperator qdq dynamic dynamic-extended nbits nf4",
}


def build(folder: Path, scratch: Path) -> None:
    for name, network, calls in networks(np.random.default_rng(0)):
        exact, example = scratch / f"{name}.onnx", calls[0]
        symbols = {"cnn": {0: "batch"}, "bert": {0: "batch", 1: "length"}, "lstm": {1: "length"}}[
            name
        ]
        inputs = tuple(map(torch.from_numpy, example.values()))
        torch.onnx.export(
            network.eval(),
            inputs,
            exact,
            input_names=list(example),
            opset_version=17,
            dynamo=False,
            dynamic_axes=dict.fromkeys(example, symbols),
        )
        for chain in CHAINS[name].split():
            path, steps = exact, chain.split("-")
            for step in steps:
                source, path = path, path.with_stem(f"{path.stem}_{step}")
                tools(calls)[step](source, path)
            rounds_activations = {"qoperator", "qdq", "dynamic"} & set(steps)
            write(folder / path.stem, onnx.load(path), calls, exact if rounds_activations else None)
