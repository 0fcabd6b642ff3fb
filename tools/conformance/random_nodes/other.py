"""Random nodes of the operators whose node tests leave most of their attributes untried."""

from typing import Any

import numpy as np

from tools.conformance.random_nodes.common import image, window
from tools.conformance.random_nodes.draw import Constant, Draw, Input, Node, ints, reals

ACTIVATIONS = [
    *["Tanh", "Sigmoid", "Softsign", "Relu", "Affine", "LeakyRelu", "ThresholdedRelu"],
    *["ScaledTanh", "HardSigmoid", "Elu", "Softplus"],
]


def recurrent(d: Draw) -> Node:
    operator, gates, functions = d.one(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = d.one(None, "reverse", "bidirectional")
    count, (steps, batch, depth, size) = 1 + (direction == "bidirectional"), d.numbers(4, 1, 5)
    names = [d.one(*ACTIVATIONS) for _ in range(functions * count)]
    attributes: dict[str, Any] = {"hidden_size": size, "direction": direction}
    attributes |= {"activations": d.maybe(names), "clip": d.one(None, None, 0.8, -1.0)}
    if {"Affine", "ScaledTanh"} & {*names} or d.flag():
        for parameter in ("activation_alpha", "activation_beta"):
            attributes[parameter] = d.random.uniform(0.1, 0.6, len(names)).tolist()
    inputs = [
        d.floats(steps, batch, depth),
        d.weights(count, gates * size, depth),
        Constant(d.floats(count, gates * size, size) / 2),
        d.maybe(d.weights(count, 2 * gates * size)),
        d.maybe(d.integers([batch], 0, steps, np.int32)),
        d.maybe(d.floats(count, batch, size)),
    ]
    if operator == "GRU":
        attributes["linear_before_reset"] = d.maybe(1)
    if operator == "LSTM":
        attributes["input_forget"] = d.maybe(1)
        inputs += [d.maybe(d.floats(count, batch, size)), d.maybe(d.weights(count, 3 * size))]
    outputs = [bool(d.flag()), True, operator == "LSTM"]
    return d.sometimes_f16(Node(operator, inputs, attributes, outputs))


def large_f16(d: Draw) -> Node:
    """Nodes whose results fit `f16`, while what they compute on the way does not."""
    x, vector = d.large(2, 4, 3, d.number(3, 9)), d.weights(4)
    last, axes = d.weights(x.shape[-1]), [ints([-1])] if d.opset >= 18 else []
    along_last = {"axes": None if axes else [-1]}
    product = [d.large(3, 4), d.large(4, 2), d.maybe(d.large(2))]
    unit = np.array([[1, -1, 0, 0]], dtype=np.float32)
    return d.one(
        Node("LayerNormalization", [x, last, d.maybe(last)], outputs=d.one(1, 3)),
        Node("LayerNormalization", [unit, d.large(4), -unit[0] * d.large(4)]),
        Node("RMSNormalization", [x, last]),
        Node("InstanceNormalization", [x, vector, vector]),
        Node("GroupNormalization", [x, vector, vector], {"num_groups": 2}),
        Node("LpNormalization", [x], {"p": d.number(1, 2)}),
        Node(d.one("ReduceMean", "ReduceLogSum", "ReduceLogSumExp"), [x, *axes], along_last),
        Node("ReduceL2", [x / 4, *axes], along_last),
        Node("ReduceSumSquare", [x / 1024, *axes], along_last),
        Node(d.one("GlobalAveragePool", "Softmax", "LogSoftmax"), [x]),
        Node("Gelu", [x * d.one(1, -1)], {"approximate": d.one("none", "tanh")}),
        Node("Gemm", product, {"alpha": 1e-6, "beta": 0.3}),
        Node(d.one("HardSigmoid", "HardSwish", "LeakyRelu"), [d.floats(200) * 2]),
    ).in_f16()


def search(d: Draw) -> Node:
    x = d.integers(d.shape(), -1, 2, d.one(np.float32, np.int64))
    axis = d.axis(x.ndim)
    match d.one("TopK", "Unique", "NonZero", "Compress", "CumSum", "Hardmax"):
        case "TopK":
            attributes = {"axis": axis, "largest": d.maybe(0, 11)}
            return Node("TopK", [x, ints([d.number(0, x.shape[axis])])], attributes, 2)
        case "Unique":
            return Node("Unique", [x], {"axis": d.maybe(axis), "sorted": d.flag()}, 4)
        case "Compress":
            flags = d.integers([d.number(1, x.shape[axis])], 0, 1, bool)
            return Node("Compress", [x, flags], {"axis": d.maybe(axis)})
        case "CumSum":
            return Node("CumSum", [x, ints(axis)], {"exclusive": d.flag(), "reverse": d.flag()})
        case "Hardmax":
            return Node("Hardmax", [x.astype(np.float32)], {"axis": axis})
        case operator:
            return Node(operator, [x * d.one(0, 1, 1)])


def scatter(d: Draw) -> Node:
    x = d.data(d.shape())
    axis, reduction = d.axis(x.ndim), d.one("add", "mul", "max", "min")
    if d.flag():
        indices = d.integers([d.number(1, n) for n in x.shape], -x.shape[axis], x.shape[axis] - 1)
        operands = [x, indices, d.integers(indices.shape, -3, 3, x.dtype)]
        return Node("ScatterElements", operands, {"axis": axis, "reduction": reduction})
    depth, outer = d.number(1, x.ndim), d.numbers(d.number(0, 2), 1, 3)
    indices = np.stack([d.integers(outer, -size, size - 1) for size in x.shape[:depth]], axis=-1)
    updates = d.integers([*outer, *x.shape[depth:]], -3, 3, x.dtype)
    return Node("ScatterND", [x, indices, updates], {"reduction": reduction})


def einsum(d: Draw) -> Node:
    sizes = dict(zip("abcde", d.numbers(5, 1, 4), strict=True))
    terms = ["".join(d.one(*sizes) for _ in range(d.number(1, 3))) for _ in range(d.number(1, 3))]
    spread = d.numbers(d.number(0, 2), 1, 3)
    inputs = [d.floats(*spread, *(sizes[label] for label in term)) for term in terms]
    dots = "..." if spread else ""
    kept = [label for label in d.random.permutation(sorted({*"".join(terms)})) if d.flag()]
    equation = ",".join(dots + term for term in terms) + d.one("", f"->{dots}{''.join(kept)}")
    return Node("Einsum", inputs, {"equation": equation})


def normalise(d: Draw) -> Node:
    groups = d.number(1, 3)
    channels = groups * d.number(1, 3)
    x, affine = d.floats(2, channels, 3, d.number(2, 5)), [d.weights(channels), d.weights(channels)]
    return d.one(
        Node("InstanceNormalization", [x, *affine], {"epsilon": d.maybe(0.1)}),
        Node("GroupNormalization", [x, *affine], {"num_groups": groups}),
        Node("LRN", [x], {"size": d.one(1, 3, 5), "alpha": 0.3, "beta": d.maybe(0.4)}),
        Node("LpNormalization", [x], {"axis": d.axis(4), "p": d.number(1, 2)}),
        Node(d.one("Softmax", "LogSoftmax"), [x], {"axis": d.maybe(d.axis(4))}),
    )


def grid_sample(d: Draw) -> Node:
    names = ("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")
    rank = d.one(2, 2, 3)
    x = d.floats(2, d.number(1, 3), *d.numbers(rank, 2, 6))
    attributes = {"mode": d.one("nearest", *names), "align_corners": d.flag()}
    attributes["padding_mode"] = d.one("zeros", "border", "reflection")
    return Node("GridSample", [x, d.floats(2, *d.numbers(rank, 1, 4), rank)], attributes)


def folds_and_grids(d: Draw) -> Node:
    rank = d.one(2, 2, 3)
    image = d.numbers(rank, 5, 9)
    if d.opset >= 20 and d.flag():
        matrices = d.floats(2, rank, rank + 1)
        return Node("AffineGrid", [matrices, ints([2, 1, *image])], {"align_corners": d.flag()})
    block, dilations = d.numbers(rank, 1, 3), d.numbers(rank, 1, 2)
    strides, pads = d.numbers(rank, 1, d.one(1, 1, 2)), d.numbers(2 * rank, 0, 2)
    padded = np.add(image, pads[:rank]) + pads[rank:]
    windows = (padded - np.multiply(dilations, np.subtract(block, 1)) - 1) // strides + 1
    x = d.floats(2, 3 * int(np.prod(block)), int(windows.prod()))
    attributes = {"dilations": dilations, "strides": strides, "pads": pads}
    return Node("Col2Im", [x, ints(image), ints(block)], attributes)


def boxes(d: Draw) -> Node:
    count = d.number(1, 12)
    corners = d.random.uniform(-1, 7, (2, count, 2))
    corners = np.concatenate([corners, corners + d.random.uniform(0.2, 6, corners.shape)], axis=2)
    corners, x = corners.astype(np.float32), d.floats(2, 3, 9, 11)
    images, scale = d.integers([count], 0, 1), d.one(1.0, 0.7)
    match d.number(0, 2):
        case 0:
            limits = [ints([d.number(0, 6)]), reals([d.one(0.1, 0.4)]), d.maybe(reals([0.3]))]
            attributes: dict[str, Any] = {"center_point_box": d.flag()}
            return Node("NonMaxSuppression", [corners, d.floats(2, 3, count), *limits], attributes)
        case 1:
            attributes = {"output_height": 2, "output_width": 3, "sampling_ratio": d.number(0, 2)}
            attributes |= {"mode": d.one("avg", "max"), "spatial_scale": scale}
            attributes["coordinate_transformation_mode"] = d.maybe("output_half_pixel", 16)
            return Node("RoiAlign", [x, corners[0], images], attributes)
        case _:
            rows = np.concatenate([images[:, None], corners[0]], axis=1).astype(np.float32)
            return Node("MaxRoiPool", [x, rows], {"pooled_shape": [2, 3], "spatial_scale": scale})


def fourier(d: Draw) -> Node:
    parts = d.number(1, 2)
    onesided, length = d.flag() if parts == 1 else 0, d.one(*d.numbers(4, 2, 20), 1024, 2048)
    x = d.floats(2, length + d.number(0, 30), parts) / np.float32(length**0.5)
    if d.flag():
        attributes = {"onesided": onesided, "inverse": 0 if onesided else d.flag()}
        return Node("DFT", [x, ints(length)], attributes)
    taper = d.weights(length) if parts == 1 else None
    inputs: list[Input] = [x, ints(d.number(1, 9)), taper, ints(length)]
    return Node("STFT", inputs, {"onesided": onesided})


def quantised(d: Draw) -> Node:
    def codes(*shape: int) -> Any:
        return d.integers(shape, 0, 255, np.uint8)

    # A power of two leaves no doubt about how a product rounds.
    unit, zero = reals(2**-6), Constant(codes())
    attributes, x = window(d, 2), image(d, 3, 2)
    data, weights = codes(*x.shape), Constant(codes(4, 3, *attributes["kernel_shape"]))
    attributes["strides"] = None if attributes["auto_pad"] else attributes["strides"]
    per_channel, bias = reals([2**-5, 2**-6, 2**-7, 2**-6]), d.integers([4], -99, 99, np.int32)
    a, b, scale = codes(2, 3, 5), codes(5, 4), reals([0.01, 0.02, 0.03])
    conv = [data, unit, zero, weights, per_channel, zero, reals(0.25), zero, d.maybe(bias)]
    return d.one(
        Node("QuantizeLinear", [x, scale, Constant(codes(3))]),
        Node("DequantizeLinear", [data, scale, d.maybe(Constant(codes(3)))]),
        Node("DynamicQuantizeLinear", [x * d.one(0, 1, 1) + d.one(0, 0, 5)], outputs=3),
        Node("MatMulInteger", [a, b, d.maybe(codes()), d.maybe(codes(4))]),
        Node("QLinearMatMul", [a, unit, zero, b, unit, zero, reals(0.25), zero]),
        Node("ConvInteger", [data, weights, d.maybe(zero), d.maybe(codes())], attributes),
        Node("QLinearConv", conv, attributes),
    )


FAMILIES = [
    *[recurrent, large_f16, search, boxes, quantised] * 2,
    *[scatter, einsum, normalise, grid_sample, folds_and_grids, fourier],
]
