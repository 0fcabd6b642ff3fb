"""Single operators at realistic sizes.

A case is nodes in ONNX's text syntax, and tensors by name. Lower-case ones are inputs, and
upper-case ones initializers. Values whose names start with `y` are the outputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Job:
    name: str
    nodes: str
    tensors: dict[str, Array]
    opset: int


def job(name: str, nodes: str, opset: int = 21, **tensors: Any) -> Job:
    return Job(name, nodes, {key: np.asarray(value) for key, value in tensors.items()}, opset)


def normal(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def unit(*shape: int) -> Array:
    """Between 0.05 and 0.95."""
    return RANDOM.random(shape, dtype=np.float32) * np.float32(0.9) + np.float32(0.05)


def below(limit: int, *shape: int, element: Any = np.int64) -> Array:
    return np.asarray(RANDOM.integers(0, limit, shape), dtype=element)


def flags(*shape: int) -> Array:
    return unit(*shape) > 0.5


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


def layouts(size: int) -> Iterator[tuple[str, tuple[int, ...], int, list[int]]]:
    """A feature map's label, shape, channel axis and spatial axes."""
    yield "NCHW", (1, 64, 12 * size, 112), 1, [2, 3]
    yield "NHWC", (1, 12 * size, 112, 64), 3, [1, 2]


UNARY = """Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink
Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Pow PRelu Sub Sum"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def elementwise(size: int) -> Iterator[Job]:
    shape = (1, 64, 12 * size, 112)
    x, w = unit(*shape), unit(*shape)
    for op in UNARY.split():
        yield job(op, f"y = {op}(x)", x=x)
    yield job("Acosh", "y = Acosh(x)", x=x + 1)
    for op in BINARY.split():
        yield job(op, f"y = {op}(x, w)", x=x, w=w)
    for label, own, axis, _ in layouts(size):
        bias = unit(64, *[1] * (3 - axis))
        yield job(f"Add, by channel, {label}", "y = Add(x, B)", x=unit(*own), B=bias)
    yield job("Mul, 3 columns", "y = Mul(x, B)", x=unit(25_000 * size, 3), B=unit(3))
    for op in ["And", "Or", "Xor"]:
        yield job(op, f"y = {op}(x, w)", x=x > 0.5, w=w > 0.5)
    yield job("Not", "y = Not(x)", x=x > 0.5)
    a, b = (below(30, *shape, element=np.int32) + 1 for _ in "ab")
    for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod"]:
        yield job(f"{op}, i32", f"y = {op}(x, w)", x=a, w=b)
    yield job("BitwiseNot", "y = BitwiseNot(x)", x=a)
    shift = 'y = BitShift<direction="LEFT">(x, w)'
    yield job("BitShift", shift, x=a.astype(np.uint32), w=b.astype(np.uint32))
    yield job("Mod, f32", "y = Mod<fmod=1>(x, w)", x=x * 10, w=w)
    yield job("Add, f16", "y = Add(x, w)", x=x.astype(np.float16), w=w.astype(np.float16))
    yield job("Exp, f64", "y = Exp(x)", x=x.astype(np.float64))
    yield job("Clip", "y = Clip(x, L, H)", x=x, L=np.float32(0.2), H=np.float32(0.6))
    yield job("Where", "y = Where(c, x, w)", c=x > 0.5, x=x, w=w)
    for label, code in [("u8", 2), ("i64", 7), ("f16", 10)]:
        yield job(f"Cast to {label}", f"y = Cast<to={code}>(x)", x=x * 100)
    yield job("CastLike", "y = CastLike(x, W)", x=a, W=floats(1))
    yield job("Dropout", "y = Dropout(x)", x=x)
    codes = {"S": np.float32(0.01), "Z": np.uint8(3)}
    yield job("QuantizeLinear", "y = QuantizeLinear(x, S, Z)", 21, x=x, **codes)
    yield job(
        "DequantizeLinear", "y = DequantizeLinear(x, S, Z)", 21, x=a.astype(np.uint8), **codes
    )
    yield job("DynamicQuantizeLinear", "y, y1, y2 = DynamicQuantizeLinear(x)", x=x)


def reductions(size: int) -> Iterator[Job]:
    for label, shape, axis, spatial in layouts(size):
        x = unit(*shape)
        for kind in REDUCTIONS.split():
            nodes = f"y = Reduce{kind}(x, A)"
            yield job(f"Reduce{kind}, channels, {label}", nodes, x=x, A=ints(axis))
        for kind in ["Max", "Mean"]:
            nodes = f"y = Reduce{kind}(x, A)"
            yield job(f"Reduce{kind}, pixels, {label}", nodes, x=x, A=ints(*spatial))
        for op in ["ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"]:
            yield job(f"{op}, {label}", f"y = {op}<axis={axis}>(x)", x=x)
        yield job(f"CumSum, {label}", "y = CumSum(x, A)", x=x, A=np.int64(axis))
    x = normal(size, 50_000)
    yield job("ArgMax, vocabulary", "y = ArgMax<axis=1>(x)", x=x)
    yield job("ReduceSum, all", "y = ReduceSum(x)", x=unit(100 * size, 1000))
    apart = "y = ReduceSum(x, A)"
    yield job("ReduceSum, axes apart", apart, x=unit(size, 64, 32, 32), A=ints(0, 2, 3))
    yield job("ReduceMax, 3 columns", "y = ReduceMax(x, A)", x=unit(25_000 * size, 3), A=ints(1))


def movement(size: int) -> Iterator[Job]:
    for label, shape, axis, spatial in layouts(size):
        x, order = unit(*shape), [0, 2, 3, 1] if axis == 1 else [0, 3, 1, 2]
        yield job(f"Transpose, {label}", f"y = Transpose<perm={order}>(x)", x=x)
        yield job(f"Concat, {label}", f"y = Concat<axis={axis}>(x, w)", x=x, w=x)
        yield job(f"Split, {label}", f"y, y1 = Split<axis={axis}, num_outputs=2>(x)", x=x)
        bounds = {"B": ints(0, 0), "E": ints(9999, 9999), "A": ints(*spatial), "S": ints(2, 2)}
        yield job(f"Slice, step 2, {label}", "y = Slice(x, B, E, A, S)", 21, x=x, **bounds)
        for mode in ["constant", "edge", "reflect"]:
            pad = f'y = Pad<mode="{mode}">(x, P, , A)'
            yield job(f"Pad, {mode}, {label}", pad, x=x, P=ints(3, 3, 3, 3), A=ints(*spatial))
        scales = floats(*(2 if own in spatial else 1 for own in range(4)))
        for mode in ["nearest", "linear", "cubic"][: 3 if axis == 1 else 2]:
            resize = f'y = Resize<mode="{mode}">(x, , S)'
            yield job(f"Resize, {mode}, {label}", resize, x=x, S=scales)
        yield job(f"Gather, {label}", f"y = Gather<axis={axis}>(x, i)", x=x, i=below(64, 48))
        picks = below(64, *shape)
        yield job(
            f"GatherElements, {label}", f"y = GatherElements<axis={axis}>(x, i)", x=x, i=picks
        )
        scatter = f'y = ScatterElements<axis={axis}, reduction="add">(x, i, u)'
        yield job(f"ScatterElements, {label}", scatter, x=x, i=picks, u=x)
        yield job(f"Tile, {label}", "y = Tile(x, R)", x=x, R=scales.astype(np.int64))
    x, rows = unit(1, 64, 12 * size, 112), 1000 * size
    yield job("DepthToSpace", "y = DepthToSpace<blocksize=2>(x)", x=x)
    yield job("PixelShuffle", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', x=x)
    yield job("SpaceToDepth", "y = SpaceToDepth<blocksize=2>(x)", x=x)
    yield job(
        "Transpose, u8",
        "y = Transpose<perm=[2,0,1]>(x)",
        x=(unit(64 * size, 640, 3) * 255).astype(np.uint8),
    )
    yield job("Expand", "y = Expand(x, S)", x=unit(1, 64, 1, 112), S=ints(*x.shape))
    yield job("Reshape", "y = Reshape(x, S)", x=x, S=ints(64, -1))
    yield job("Flatten", "y = Flatten(x)", x=x)
    yield job("Squeeze", "s = Squeeze(x, A) y = Unsqueeze(s, A)", x=x, A=ints(0))
    yield job("CenterCropPad", "y = CenterCropPad<axes=[3]>(x, S)", x=x, S=ints(100))
    yield job("Trilu", "y = Trilu(x)", x=unit(size, 256, 256))
    yield job(
        "Gather, embeddings", "y = Gather(T, i)", T=unit(30_000, 384), i=below(30_000, 64 * size)
    )
    yield job("GatherND", "y = GatherND(x, i)", x=unit(500, 500, 4), i=below(500, 10 * rows, 2))
    places = RANDOM.permutation(4 * rows)[:rows, None]
    yield job(
        "ScatterND", "y = ScatterND(x, i, u)", x=unit(4 * rows, 64), i=places, u=unit(rows, 64)
    )
    yield job("OneHot", "y = OneHot(i, D, V)", i=below(100, rows), D=np.int64(100), V=floats(0, 1))
    lengths = below(50, 4 * size) + 1
    yield job("ReverseSequence", "y = ReverseSequence(x, n)", x=unit(50, 4 * size, 256), n=lengths)
    yield job("Range", "y = Range(Z, n, D)", Z=np.int64(0), n=np.int64(50 * rows), D=np.int64(1))
    yield job("ConstantOfShape", "y = ConstantOfShape(s)", s=ints(rows, 100))
    yield job("EyeLike", "y = EyeLike(x)", x=unit(100 * size, 800))
    yield job(
        "Col2Im", "y = Col2Im(x, I, B)", x=unit(size, 72, 54 * 54), I=ints(56, 56), B=ints(3, 3)
    )


def layers(size: int) -> Iterator[Job]:
    x, gain = normal(1, 64, 12 * size, 112), unit(64)
    for op in ["MaxPool", "AveragePool", "LpPool"]:
        yield job(op, f"y = {op}<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", x=x)
    for op in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]:
        yield job(op, f"y = {op}(x)", x=x)
    wide = "y = MaxPool<kernel_shape=[9,9], pads=[4,4,4,4]>(x)"
    yield job("MaxPool, 9x9 of one channel", wide, x=normal(1, 1, 128 * size, 1024))
    halve = "MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
    yield job("MaxPool, u8", f"y = {halve}", x=below(255, *x.shape, element=np.uint8))
    yield job("MaxPool, indices", f"y, y1 = {halve}", x=x)
    unpool = f"m, i = {halve} y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(m, i)"
    yield job("MaxUnpool", unpool, x=x)
    yield job("BatchNormalization", "y = BatchNormalization(x, G, G, G, G)", x=x, G=gain)
    yield job("InstanceNormalization", "y = InstanceNormalization(x, G, G)", x=x, G=gain)
    yield job("GroupNormalization", "y = GroupNormalization<num_groups=8>(x, G, G)", x=x, G=gain)
    yield job("MeanVarianceNormalization", "y = MeanVarianceNormalization(x)", x=x)
    yield job("LRN", "y = LRN<size=5>(x)", x=x)
    tokens = normal(64 * size, 768)
    yield job("LayerNormalization", "y = LayerNormalization(x, G, G)", x=tokens, G=unit(768))
    yield job("RMSNormalization", "y = RMSNormalization(x, G)", 23, x=tokens, G=unit(768))
    small = normal(1, 64, 6 * size, 56)
    convolutions = {
        "3x3": ("pads=[1,1,1,1]", small, (64, 64, 3, 3)),
        "1x1": ("group=1", small, (128, 64, 1, 1)),
        "depthwise": ("group=64, pads=[2,2,2,2]", x, (64, 1, 5, 5)),
        "4 channels a group": ("group=16, pads=[1,1,1,1]", small, (64, 4, 3, 3)),
        "one channel": ("pads=[2,2,2,2]", normal(1, 1, 64 * size, 512), (1, 1, 5, 5)),
        "to 3 channels": ("pads=[1,1,1,1]", x, (3, 64, 3, 3)),
        "1-D, dilated": ("dilations=[3]", normal(1, 128, 250 * size), (128, 128, 7)),
        "3-D": ("pads=[1,1,1,1,1,1]", normal(1, 16, 2 * size, 28, 28), (16, 16, 3, 3, 3)),
    }
    for label, (attributes, data, shape) in convolutions.items():
        yield job(f"Conv, {label}", f"y = Conv<{attributes}>(x, W)", x=data, W=normal(*shape))
    up = "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, W)"
    yield job("ConvTranspose", up, x=small, W=normal(64, 32, 4, 4))
    up = "y = ConvTranspose<strides=[8], pads=[4,4]>(x, W)"
    yield job("ConvTranspose, 1-D", up, x=normal(1, 128, 50 * size), W=normal(128, 64, 16))
    offsets = normal(1, 18, *small.shape[2:])
    deform = "y = DeformConv<pads=[1,1,1,1]>(x, W, o)"
    yield job("DeformConv", deform, x=small, W=normal(64, 64, 3, 3), o=offsets)
    yield job("MatMul", "y = MatMul(x, W)", x=tokens, W=normal(768, 768))
    yield job(
        "MatMul, f64", "y = MatMul(x, W)", x=tokens.astype(float), W=normal(768, 256).astype(float)
    )
    yield job(
        "MatMul, 4x4 batches",
        "y = MatMul(x, w)",
        x=normal(2000 * size, 4, 4),
        w=normal(2000 * size, 4, 4),
    )
    yield job("MatMul, one column", "y = MatMul(x, w)", x=tokens, w=normal(768, 1))
    yield job("Gemm", "y = Gemm<transB=1>(x, w, B)", x=tokens, w=normal(768, 768), B=unit(768))
    heads = normal(size, 12, 128, 64)
    yield job("Einsum", 'y = Einsum<equation="bhid,bhjd->bhij">(x, w)', x=heads, w=heads)
    yield job("Attention", "y = Attention(q, k, v)", 23, q=heads, k=heads, v=heads)
    angles = {"C": unit(size, 128, 32), "S": unit(size, 128, 32)}
    yield job("RotaryEmbedding", "y = RotaryEmbedding(x, C, S)", 23, x=heads, **angles)
    yield job("Det", "y = Det(x)", x=normal(1000 * size, 3, 3))
    labels = below(768, 64 * size)
    for op in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]:
        yield job(op, f"y = {op}(x, i)", x=tokens, i=labels)


def integer_layers(size: int) -> Iterator[Job]:
    scales = {"S": np.float32(0.01), "Z": np.uint8(120), "N": np.int8(0), "T": np.float32(0.2)}
    rows, image = (
        below(255, *own, element=np.uint8) for own in [(64 * size, 768), (1, 64, 6 * size, 56)]
    )
    matrix, dense, depthwise = (
        below(120, *own, element=np.int8) - np.int8(60)
        for own in [(768, 768), (64, 64, 3, 3), (64, 1, 3, 3)]
    )
    yield job("MatMulInteger", "y = MatMulInteger(x, W, Z, N)", 21, x=rows, W=matrix, **scales)
    operands = "(x, S, Z, W, S, N, T, Z)"
    yield job("QLinearMatMul", f"y = QLinearMatMul{operands}", 21, x=rows, W=matrix, **scales)
    for label, groups, weights in [("", 1, dense), (", depthwise", 64, depthwise)]:
        attributes, own = f"<group={groups}, pads=[1,1,1,1]>", {"x": image, "W": weights, **scales}
        yield job(f"ConvInteger{label}", f"y = ConvInteger{attributes}(x, W, Z, N)", 21, **own)
        yield job(f"QLinearConv{label}", f"y = QLinearConv{attributes}{operands}", 21, **own)


def boxes(count: int, extent: float) -> Array:
    low = unit(count, 2) * np.float32(extent * 0.7)
    return np.concatenate([low, low + unit(count, 2) * np.float32(extent * 0.3)], axis=1)


def searches(size: int) -> Iterator[Job]:
    many = 125_000 * size
    nms = "y = NonMaxSuppression(b, s, M, I, T)"
    for label, count, classes, least in [
        ("80 classes", 3150 * size, 80, 0.941),
        ("0.1% pass", 25_000 * size, 1, 0.9491),
        ("all pass", 500 * size, 1, 0.0),
    ]:
        bounds = {"M": ints(2**62), "I": floats(0.5), "T": floats(least)}
        data = {"b": boxes(count, 640)[None], "s": unit(1, classes, count)}
        yield job(f"NonMaxSuppression, {label}", nms, 21, **data, **bounds)
    regions, features = 38 * size, normal(1, 256, 100, 100)
    data = {"x": features, "r": boxes(regions, 100), "i": np.zeros(regions, np.int64)}
    for label, mode, ratio in [("adaptive", "avg", 0), ("2 samples", "avg", 2), ("max", "max", 2)]:
        attributes = f'output_height=7, output_width=7, mode="{mode}", sampling_ratio={ratio}'
        yield job(f"RoiAlign, {label}", f"y = RoiAlign<{attributes}>(x, r, i)", 21, **data)
    rois = np.pad(boxes(4 * size, 38), [(0, 0), (1, 0)])
    yield job(
        "MaxRoiPool", "y = MaxRoiPool<pooled_shape=[7,7]>(x, r)", x=normal(1, 256, 38, 38), r=rois
    )
    for channels in [3, 64]:
        grid = unit(1, 16 * size, 128, 2) * 2 - 1
        yield job(
            f"GridSample, {channels} channels",
            "y = GridSample(x, g)",
            x=normal(1, channels, 128, 128),
            g=grid,
        )
    yield job("AffineGrid", "y = AffineGrid(t, S)", t=normal(size, 2, 3), S=ints(size, 3, 224, 224))
    for label, shape, count in [
        ("full sort", (many,), many),
        ("50 of 50,000", (size, 50_000), 50),
        ("1,000 of many", (many,), 1000),
        ("2 of 64", (500 * size, 64), 2),
    ]:
        yield job(f"TopK, {label}", "y, y1 = TopK(x, K)", x=normal(*shape), K=ints(count))
    yield job("Unique", "y, y1, y2, y3 = Unique(x)", x=below(many // 10, many))
    yield job("NonZero", "y = NonZero(x)", x=unit(125 * size, 1000) > 0.9)
    yield job(
        "Compress", "y = Compress<axis=0>(x, c)", x=unit(10_000 * size, 4), c=flags(10_000 * size)
    )
    yield job("DFT", "y = DFT(x)", x=normal(25 * size, 512, 1))
    frames = {"H": np.int64(160), "W": unit(400)}
    yield job("STFT", "y = STFT(x, H, W)", 21, x=normal(1, 10_000 * size, 1), **frames)


def recurrences(size: int) -> Iterator[Job]:
    for op, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]:
        for label, steps, batch, width in [
            ("16 wide", 2500 * size, 1, 16),
            ("256 wide", 25 * size, 1, 256),
            ("batch of 32", 8 * size, 32, 128),
        ]:
            weights = {name: normal(1, gates * width, width) / np.float32(width) for name in "WR"}
            nodes = f"y = {op}<hidden_size={width}>(x, W, R)"
            yield job(f"{op}, {label}", nodes, 21, x=normal(steps, batch, width), **weights)
    rounds, ports = (
        np.int64(2500 * size),
        "(int64 i, bool c, float[4] s) => (bool d, float[4] t, float[4] o)",
    )
    step = "t = Add(s, D) o = Identity(t)"
    tensors = {"x": unit(4), "D": floats(1, 1, 1, 1), "T": np.True_}
    loop = f"y, y1 = Loop<body = g {ports} {{ {step} d = Identity(c) }}>(n, T, x)"
    yield job("Loop, counted", loop, 21, n=rounds, **tensors)
    loop = f"y, y1 = Loop<body = g {ports} {{ {step} d = Less(i, n) }}>(, T, x)".replace(
        "(, ", '("", '
    )
    yield job("Loop, with a condition", loop, 21, n=rounds, **tensors)
    body = (
        "g (float[4] s, float[4] r) => (float[4] t, float[4] o) { t = Add(s, r) o = Identity(t) }"
    )
    yield job(
        "Scan",
        f"y, y1 = Scan<num_scan_inputs=1, body = {body}>(s0, x)",
        s0=unit(4),
        x=unit(2500 * size, 4),
    )
    sides = [
        f"{side}_branch = {side} () => (float[] {side}s) {{ {side}s = {op}(x) }}"
        for side, op in [("then", "Relu"), ("else", "Neg")]
    ]
    yield job("If", f"y = If<{', '.join(sides)}>(c)", c=np.True_, x=normal(100_000 * size))
    parts = "s = SplitToSequence(x) y = ConcatFromSequence<axis=1>(s)"
    yield job("SplitToSequence", parts, x=normal(8, 10_000 * size))


def jobs(size: int) -> Iterator[Job]:
    """Their work grows with `size`, and 8 is the realistic one."""
    for family in [
        elementwise,
        reductions,
        movement,
        layers,
        integer_layers,
        searches,
        recurrences,
    ]:
        yield from family(size)
