"""Random nodes of the operators that ONNX Runtime's quantisers and optimisers write."""

from typing import Any

import numpy as np

from tools.conformance.random_nodes.draw import Array, Constant, Draw, Input, Node, reals
from tools.conformance.random_nodes.microsoft import any_mask, masking, microsoft


class Codes:
    """Draws bytes of one sign. Weights have seven bits, which never saturate on x86."""

    def __init__(self, d: Draw, dtype: Any = None, bits: int = 8) -> None:
        self.d, self.dtype = d, dtype or d.one(np.uint8, np.int8)
        self.low = 0 if self.dtype == np.uint8 else -(2 ** (bits - 1))
        self.high = self.low + 2**bits - 1

    def __call__(self, *shape: int) -> Array:
        return self.d.integers(shape, self.low, self.high, self.dtype)

    def scale(self, *shape: int) -> Constant:
        return reals(self.d.random.uniform(0.01, 0.05, shape))

    def parameters(self, *shape: int) -> list[Input]:
        return [self.scale(*shape), Constant(self(*shape))]

    def tensor(self, *shape: int) -> list[Input]:
        return [self(*shape), *self.parameters()]


def elementwise(d: Draw) -> Node:
    q, shape = Codes(d), d.shape()
    other = d.one(shape, shape[-1:], [], [size if d.flag() else 1 for size in shape])
    pair, opset = [*q.tensor(*shape), *q.tensor(*other), *q.parameters()], d.one(11, 13)
    one = [*q.tensor(*shape), *q.parameters()]
    steps = [reals(1 / d.one(256, 255.5, 300)), Constant(np.array(q.low, q.dtype))]
    axis = {"axis": d.number(-len(shape), len(shape) - 1)}
    return d.one(
        microsoft(d.one("QLinearAdd", "QLinearMul"), pair),
        microsoft("QLinearSigmoid", one),
        microsoft("QLinearLeakyRelu", one, {"alpha": d.maybe(0.3)}),
        microsoft("QLinearSoftmax", [*one[:3], *steps], {**axis, "opset": opset}),
        microsoft("QLinearWhere", [d.floats(*shape) > 0, *pair]),
        microsoft("QLinearConcat", [*one[3:], *one[:3], q(*shape), *one[3:]], axis),
    )


def windows(d: Draw) -> Node:
    q, last, rank = Codes(d), d.flag(), d.number(1, 2)
    spatial, channels = d.numbers(rank, 4, 8), d.number(1, 4)
    x = q.tensor(*([2, *spatial, channels] if last else [2, channels, *spatial]))
    window = {"kernel_shape": d.numbers(rank, 2, 3), "strides": d.numbers(rank, 1, 2)}
    window["pads"] = d.numbers(2 * rank, 0, 1)
    w, layout = Codes(d, np.int8, 7), {"channels_last": last}
    weights = [
        Constant(w(3, channels, *window["kernel_shape"])),
        w.scale(d.one(1, 3)),
        Constant(np.array(0, np.int8)),
    ]
    bias = d.maybe(Constant(d.integers([3], -999, 999, np.int32)))
    rounded = {"ceil_mode": d.flag()}
    return d.one(
        microsoft(
            "QLinearAveragePool",
            [*x, *q.parameters()],
            window | layout | d.one(rounded, {"count_include_pad": 1}),
        ),
        microsoft("QLinearGlobalAveragePool", [*x, *q.parameters()], layout),
        microsoft("QLinearConv", [*x, *weights, reals(0.4), Constant(q()), bias], window | layout),
        microsoft("NhwcMaxPool", [q(2, *spatial, channels)], window | rounded),
    )


def products(d: Draw) -> Node:
    (rows, depth, columns), q, w = d.numbers(3, 1, 9), Codes(d), Codes(d, bits=7)
    each, swaps = d.one([], [columns]), {"transA": d.flag(), "transB": d.flag()}
    left, weights = [rows, depth][:: 1 - 2 * swaps["transA"]], w(depth, columns)
    bias = d.maybe(d.integers(d.one([columns], [rows, 1]), -999, 999, np.int32))
    gemm = [
        *q.tensor(*left),
        Constant(weights.T if swaps["transB"] else weights),
        *w.parameters(*each),
        bias,
    ]
    scale, zero = w.parameters(*each)
    tail, batch = [d.maybe(zero), d.maybe(d.weights(columns))], d.numbers(d.flag(), 1, 3)
    return d.one(
        microsoft(
            "QGemm",
            [*gemm, *d.one([], [reals(0.3), Constant(q())])],
            {**swaps, "alpha": d.maybe(0.7)},
        ),
        microsoft(
            "MatMulIntegerToFloat",
            [q(*batch, rows, depth), Constant(weights), q.scale(), scale, d.maybe(q()), *tail],
        ),
        microsoft(
            "DynamicQuantizeMatMul",
            [d.floats(*batch, rows, depth), Constant(weights), scale, *tail],
        ),
        microsoft(
            "MatMulInteger16",
            [d.integers(shape, -999, 999, np.int16) for shape in ([rows, depth], [depth, columns])],
        ),
    )


def four_bits(d: Draw) -> Node:
    depth, columns, block = 16 * d.number(1, 6), d.number(1, 9), d.one(16, 32, 64)
    x, sizes, blocks = (
        d.floats(d.number(1, 4), depth),
        {"K": depth, "N": columns, "block_size": block},
        -(-depth // block),
    )
    flat = [
        Constant(d.integers([depth * columns // 2], 0, 255, np.uint8)),
        Constant(d.floats(-(-depth * columns // block))),
    ]
    grouped = [
        Constant(d.integers([columns, blocks, block // 2], 0, 255, np.uint8)),
        Constant(d.floats(columns, blocks) / np.float32(16)),
        # Beside `g_idx`, ONNX Runtime drops zero points that are packed.
        d.maybe(Constant(d.floats(columns, blocks))),
        Constant(d.integers([d.one(depth, blocks * block)], 0, blocks - 1, np.int32)),
    ]
    return d.one(
        microsoft("MatMulBnb4", [x, *flat], {**sizes, "quant_type": d.flag()}),
        microsoft("MatMulNBits", [x, *grouped], {**sizes, "bits": 4}),
    )


def transformer(d: Draw) -> Node:
    (batch, heads, length, size), past = d.numbers(4, 1, 4), d.one(None, None, 3)
    q, w, width = Codes(d, np.uint8), Codes(d, bits=7), 3 * heads * size
    scale, zero = w.parameters(*d.one([], [width]))
    inputs: list[Input] = [
        q(batch, length, 5),
        Constant(w(5, width)),
        d.weights(width),
        reals(0.01),
        scale,
    ]
    inputs += [any_mask(d, batch, length, (past or 0) + length), d.maybe(q()), d.maybe(zero)]
    inputs.append(None if past is None else d.floats(2, batch, heads, past, size))
    ids = [d.integers([batch, length], 0, high, np.int32) for high in (8, 1, 1)]
    tables = [Constant(q(*shape)) for shape in ([9, 12], [7, 12], [2, 12], [12], [12])]
    parameters = [*(q.scale() for _ in tables), *(Constant(q()) for _ in tables)]
    return d.one(
        microsoft("QAttention", inputs, masking(d, heads), 1 + (past is not None)),
        microsoft(
            "QEmbedLayerNormalization", [*ids[:2], *tables, d.maybe(ids[2]), *parameters], {}, 2
        ),
    )


def lstm(d: Draw) -> Node:
    (steps, batch, width, size), direction = (
        d.numbers(4, 1, 4),
        d.one("forward", "reverse", "bidirectional"),
    )
    count, w = 1 + (direction == "bidirectional"), Codes(d, np.int8, 7)
    shape = d.one([count], [count, 4 * size])
    inputs: list[Input] = [
        d.floats(steps, batch, width),
        *(Constant(w(count, rows, 4 * size)) for rows in (width, size)),
    ]
    inputs += [
        d.maybe(d.weights(count, 8 * size)),
        None,
        *(d.maybe(d.floats(count, batch, size)) for _ in range(2)),
        None,
    ]
    inputs += [x for _ in range(2) for x in (w.scale(*shape), Constant(np.zeros(shape, np.int8)))]
    return microsoft(
        "DynamicQuantizeLSTM", inputs, {"hidden_size": size, "direction": direction}, 3
    )


def fused(d: Draw) -> Node:
    name, count = d.one(
        ("Relu", 0), ("Tanh", 0), ("Sigmoid", 0), ("LeakyRelu", 1), ("Clip", 2), ("HardSigmoid", 2)
    )
    attributes = {
        "activation": name,
        "activation_params": [0.2, 0.6][:count] or None,
        "pads": [1, 0, 1, 0],
    }
    inputs = [
        d.floats(2, 3, 5, 6),
        d.weights(4, 3, 3, 1),
        d.maybe(d.weights(4)),
        d.maybe(d.floats(2, 4, 5, 6)),
    ]
    activation, names = d.one(
        *((name, "") for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, "alpha") for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", "alpha gamma"),
    )
    settings = {
        f"activation_{name}": value for name, value in zip(names.split(), (0.3, 0.7), strict=False)
    }
    operands = [d.floats(3, 5), d.weights(4, 5), d.maybe(d.weights(4))]
    return d.one(
        microsoft("FusedConv", inputs, attributes),
        microsoft("FusedGemm", operands, {"activation": activation, "transB": 1, **settings}),
    )


def experts(d: Draw) -> Node:
    (tokens, count), hidden, inner = d.numbers(2, 2, 6), 32 * d.number(1, 2), 32 * d.number(1, 2)
    kind = d.one("swiglu", "swiglu", "swiglu", "relu", "gelu", "silu", "identity")
    attributes: dict[str, Any] = {
        "k": d.number(1, 2),
        "activation_type": kind,
        "normalize_routing_weights": d.flag(),
    }
    if kind == "swiglu":
        attributes |= {
            "swiglu_fusion": d.one(1, 1, 2),
            "swiglu_limit": d.maybe(0.5),
            "swiglu_limit_after_activation": d.one(None, None, 1),
        }
        attributes |= {"activation_alpha": d.maybe(1.702), "activation_beta": d.maybe(1.0)}
    shapes = [[count, inner * (1 + (kind == "swiglu")), hidden], [count, hidden, inner]]
    inputs: list[Input] = [
        d.floats(*d.one([], [1]), tokens, hidden),
        d.one(d.floats(tokens, count), np.round(d.floats(tokens, count))),
    ]
    if d.flag():
        layers = [
            x
            for shape in shapes
            for x in (Constant(d.floats(*shape) / np.float32(6)), d.maybe(d.weights(*shape[:2])))
        ]
        return microsoft("MoE", inputs + layers, attributes)
    bits, block, zeros = d.one(4, 4, 8), d.maybe(32), []
    block = None if bits == 8 else block  # Those would quantise the activations.
    for *outer, depth in shapes:
        scales = [*outer, depth // block] if block else outer
        inputs.append(Constant(d.integers([*outer, depth * bits // 8], 0, 255, np.uint8)))
        inputs += [Constant(d.floats(*scales) / np.float32(2**bits)), d.maybe(d.weights(*outer))]
        zeros.append(
            Constant(d.integers([*scales[:-1], -(-scales[-1] * bits // 8)], 0, 255, np.uint8))
        )
    inputs += [
        None,
        None,
        None,
        *(zeros if d.flag() else [None, None]),
        None,
        d.one(None, None, np.abs(d.floats(tokens, count))),
    ]
    return microsoft("QMoE", inputs, attributes | {"expert_weight_bits": bits, "block_size": block})


def decoder_parts(d: Draw) -> Node:
    (batch, length, heads), last, size = d.numbers(3, 1, 4), d.flag(), d.number(2, 4)
    x, gate = d.floats(batch, length, heads * 12), d.floats(batch, length, heads)
    rotary = [x, d.integers([3, batch, length], 0, 8), d.weights(9, 6), d.weights(9, 6)]
    sections = {
        "mrope_section": d.one([2, 2, 2], [3, 2, 1]),
        "mrope_layout": d.flag(),
        "interleaved": d.flag(),
        "scale": d.maybe(0.5),
    }
    signal, past = (d.floats(batch, *[5, steps][:: 1 - 2 * last]) for steps in (length, size - 1))
    conv = [signal, d.weights(5, 1, size), d.maybe(d.weights(5)), d.maybe(past)]
    operands = [d.floats(batch, length, heads * 4) / np.float32(2) for _ in range(3)]
    operands += [d.floats(batch, heads, 4, 4), -np.abs(gate), np.abs(gate) / np.float32(3)]
    return d.one(
        microsoft("MRotaryEmbedding", rotary, {**sections, "num_heads": d.maybe(heads)}),
        microsoft("GatedAdd", [x, x * x, gate[..., :1]]),
        microsoft("ScaledSiLU", [x, d.maybe(d.floats())], {"alpha": d.maybe(0.4)}),
        microsoft(
            "GatedRMSNorm",
            [x, d.weights(12), -x],
            {"activation": d.maybe("sigmoid"), "epsilon": d.maybe(0.1)},
        ),
        microsoft("LinearAttentionGate", [gate, d.weights(heads), d.weights(heads), -gate], {}, 2),
        microsoft(
            "CausalConvWithState", conv, {"channels_last": last, "activation": d.maybe("silu")}, 2
        ),
        microsoft("LinearAttention", operands, {"q_num_heads": heads, "kv_num_heads": heads}, 2),
    )


def general(d: Draw) -> Node:
    def bound(value: int) -> Constant:
        return Constant(np.array(value, np.int32))

    x = d.floats(2, 3, 5, 6)
    pads = [Constant(d.integers([8], 0, 1)), d.maybe(reals([0.5]))]
    crop = {"border": d.numbers(4, 0, 2), "scale": d.maybe([2, 3])}
    slices = [Constant(np.array(values)) for values in ([1, -4], [3, 99], [1, 3])]
    return d.one(
        microsoft("ExpandDims", [x, bound(d.number(-5, 4))]),
        microsoft("Range", [bound(2), bound(9), d.maybe(bound(3))]),
        microsoft("Pad", [x, *pads], {"mode": d.one("constant", "edge", "reflect")}),
        microsoft(
            "CDist",
            [d.floats(3, 21), d.weights(4, 21)],
            {"metric": d.one("euclidean", "sqeuclidean")},
        ),
        microsoft(
            "UnfoldTensor", [x], {"size": 2, "step": d.maybe(2), "dim": d.maybe(d.number(-4, 3))}
        ),
        microsoft("Unique", [np.round(d.floats(9))], {}, 3),
        microsoft("Trilu", [x, d.maybe(np.array(1))], {"upper": d.flag()}),
        microsoft("GatherND", [x, d.integers([4, 2], 0, 1)]),
        microsoft(
            "GridSample",
            [x, d.floats(2, 3, 4, 2)],
            {"align_corners": d.flag(), "padding_mode": d.maybe("border")},
        ),
        microsoft("TransposeMatMul", [x, x], {"transA": 1, "alpha": d.maybe(0.5)}),
        Node(d.one("Affine", "ScaledTanh", "ParametricSoftplus"), [x], {"alpha": 0.4, "beta": 1.3}),
        Node("ImageScaler", [x], {"scale": 0.3, "bias": [1.0, 2.0, 3.0]}),
        Node("Scale", [x], {"scale": d.maybe(0.3)}),
        Node("Crop", [x], crop),
        Node("DynamicSlice", [x, *slices]),
        Node("ThresholdedRelu", [x], {"alpha": d.maybe(0.3)}),
        Node(
            "MeanVarianceNormalization",
            [x],
            {"across_channels": d.flag(), "normalize_variance": d.flag()},
        ),
    )


FAMILIES = [
    *[elementwise, windows, products, general, decoder_parts, experts] * 2,
    four_bits,
    transformer,
    lstm,
    fused,
]
