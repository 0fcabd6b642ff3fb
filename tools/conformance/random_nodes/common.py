"""Random nodes of the operators that most models are made of."""

from typing import Any

import numpy as np

from tools.conformance.random_nodes.draw import Array, Caveat, Constant, Draw, Node, ints, reals

INT64_MAX = 2**63 - 1


def window(d: Draw, rank: int, dilations_since: int = 1) -> dict[str, Any]:
    sizes = d.numbers(rank, 1, 4)
    mode = d.one(None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    explicit = mode in (None, "NOTSET")
    return {
        "kernel_shape": sizes,
        "auto_pad": mode,
        "strides": d.maybe(d.numbers(rank, 1, 3)),
        "dilations": d.maybe(d.numbers(rank, 1, 3), dilations_since) if explicit else None,
        "pads": d.maybe([d.number(0, size - 1) for size in sizes * 2]) if explicit else None,
    }


def pads_below_zero(attributes: dict[str, Any]) -> bool:
    """Whether a stride is so long that SAME padding can come out negative."""
    pairs = zip(attributes["strides"] or [], attributes["kernel_shape"], strict=False)
    return "SAME" in (attributes["auto_pad"] or "") and any(s > k for s, k in pairs)


def pool_caveat(attributes: dict[str, Any], x: Array) -> Caveat | None:
    sizes, kernel = np.array(x.shape[2:]), np.array(attributes["kernel_shape"])
    if pads_below_zero(attributes):
        total = np.maximum(kernel - 1 - (sizes - 1) % attributes["strides"], 0)
        before = total // 2 if attributes["auto_pad"] == "SAME_UPPER" else total - total // 2
        explicit = {"auto_pad": None, "ceil_mode": None}
        pads = [*before.tolist(), *(total - before).tolist()]
        return Caveat("padding cannot be negative", {**explicit, "pads": pads})
    if all(attributes.get(name) for name in ("count_include_pad", "ceil_mode", "dilations")):
        return Caveat("ONNX's tests count a window's overhang", "disagree on its divisor")
    padded = sizes + np.reshape(attributes["pads"] or [0, 0], (2, -1)).sum(axis=0)
    excess = (kernel - 1) * (attributes["dilations"] or 1) + 1 - padded
    if (excess > 0).any():
        return Caveat("the window is longer than the padded input", "does not fit|must satisfy")
    return None


def image(d: Draw, channels: int, rank: int) -> Any:
    return d.floats(d.number(1, 2), channels, *d.numbers(rank, 1, [24, 12, 7][rank - 1]))


def conv(d: Draw) -> Node:
    rank, groups, (inputs, outputs) = d.one(1, 2, 2, 3), d.one(1, 1, 2, 5), d.numbers(2, 1, 5)
    attributes = {**window(d, rank), "group": groups}
    weights = d.weights(outputs * groups, inputs, *attributes["kernel_shape"])
    operands = [image(d, inputs * groups, rank), weights, d.maybe(d.weights(outputs * groups))]
    return Node("Conv", operands, attributes)


def conv_transpose(d: Draw) -> Node:
    rank, groups, (inputs, outputs) = d.one(1, 2, 2, 3), d.one(1, 1, 2, 3), d.numbers(2, 1, 4)
    attributes = {**window(d, rank), "group": groups}
    x = d.floats(d.number(1, 2), inputs * groups, *d.numbers(rank, 1, 6))
    strides = attributes["strides"] or [1] * rank
    attributes["output_padding"] = d.maybe([d.number(0, stride - 1) for stride in strides])
    if attributes["pads"] is None and attributes["auto_pad"] != "VALID":
        wanted = [(n - 1) * s + d.number(1, 3) for n, s in zip(x.shape[2:], strides, strict=True)]
        attributes["output_shape"] = d.maybe(wanted)
    weights = d.weights(inputs * groups, outputs, *attributes["kernel_shape"])
    caveat = None
    if pads_below_zero(attributes) and not attributes.get("output_shape"):
        wanted = [n * s for n, s in zip(x.shape[2:], strides, strict=True)]
        caveat = Caveat("SAME gives the input times the stride", {"output_shape": wanted})
    operands = [x, weights, d.maybe(d.weights(outputs * groups))]
    return Node("ConvTranspose", operands, attributes, caveat=caveat)


def pool(d: Draw) -> Node:
    operator, ceil_since, dilations_since = d.one(
        ("MaxPool", 10, 10), ("AveragePool", 10, 19), ("LpPool", 18, 18)
    )
    rank, outputs = d.one(1, 2, 2, 3), 1
    attributes = window(d, rank, dilations_since)
    attributes["ceil_mode"] = d.maybe(d.one(0, 1, 1), ceil_since)
    if operator == "AveragePool":
        attributes["count_include_pad"] = d.maybe(1)
    elif operator == "LpPool":
        attributes["p"] = d.maybe(d.number(1, 3))
    elif d.opset >= 8 and d.flag():
        outputs, attributes["storage_order"] = 2, d.maybe(1)
    x = image(d, d.number(1, 9), rank)
    # A dilated window could step over a smaller image, which leaves no position and no average.
    if operator != "MaxPool" or outputs > 1:
        x = d.floats(*x.shape[:2], *np.maximum(x.shape[2:], attributes["dilations"] or 1))
    return Node(operator, [x], attributes, outputs, caveat=pool_caveat(attributes, x))


def global_pool(d: Draw) -> Node:
    operator = d.one("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    return Node(operator, [image(d, d.number(1, 9), d.number(1, 3))])


def resize(d: Draw) -> Node:
    mode = d.one("nearest", "nearest", "linear", "linear", "cubic" if d.opset >= 11 else "linear")
    rank = 2 if mode == "cubic" else d.one(2, 2, 3)
    x = d.floats(d.number(1, 2), d.number(1, 3), *d.numbers(rank, 2, 9))
    factors = [d.one(0.5, 0.6, 0.75, 1.0, 1.1, 1.3, 1.5, 2.0, 2.5, 3.0) for _ in range(rank)]
    if d.opset < 10:
        scales = [1.0, 1.0, *(max(factor, 1.0) for factor in factors)]
        if d.opset < 9:
            return Node("Upsample", [x], {"mode": mode, "scales": scales})
        return Node("Upsample", [x, reals(scales)], {"mode": mode})
    if d.opset == 10:
        return Node("Resize", [x, reals([1, 1, *factors])], {"mode": mode})
    coordinates = d.one(
        None, "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize",
        "half_pixel_symmetric" if d.opset >= 19 else "half_pixel",
    )  # fmt: skip
    rounding = d.one(None, "floor", "ceil", "round_prefer_ceil")
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": coordinates}
    attributes["nearest_mode"] = rounding if mode == "nearest" else None
    attributes["antialias"] = d.maybe(1, 18) if mode != "nearest" else None
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": d.maybe(-0.5), "exclude_outside": d.maybe(1)}
    attributes["axes"] = d.maybe(list(range(2, 2 + rank)), 18)
    leading = 0 if attributes["axes"] else 2
    region, empty = reals([]), reals([]) if d.opset < 13 else None
    if coordinates == "tf_crop_and_resize":
        starts, ends = d.random.uniform(-0.2, 0.4, rank), d.random.uniform(0.6, 1.2, rank)
        region = reals([*[0] * leading, *starts, *[1] * leading, *ends])
        attributes["extrapolation_value"] = d.maybe(7.0)
    elif d.flag():
        return Node("Resize", [x, region, reals([1] * leading + factors)], attributes)
    if attributes["axes"]:
        attributes["keep_aspect_ratio_policy"] = d.one(None, "not_larger", "not_smaller")
    sizes = ints([*x.shape[:leading], *d.numbers(rank, 1, 14)])
    return Node("Resize", [x, region, empty, sizes], attributes)


def pad(d: Draw) -> Node:
    shape = d.shape()
    mode = d.one(None, "constant", "reflect", "edge", "wrap" if d.opset >= 19 else "edge")
    axes = d.maybe(d.axes(len(shape)), 18)
    sizes = [shape[axis] for axis in axes or range(len(shape))]
    amounts = [d.number(-((n - 1) // 2), n - 1 if mode == "reflect" else 7) for n in sizes * 2]
    if d.opset < 11:
        attributes = {"mode": mode, "pads": amounts, "value": d.maybe(1.5)}
        return Node("Pad", [d.floats(*shape)], attributes)
    x = d.data(shape)
    value = d.maybe(np.array(3, dtype=x.dtype))
    return Node("Pad", [x, ints(amounts), value, ints(axes) if axes else None], {"mode": mode})


def slice_(d: Draw) -> Node:
    shape = d.shape(least_size=0)
    axes = d.maybe(d.axes(len(shape)))
    count = len(axes or shape)
    bounds = [
        d.one(*d.numbers(6, -8, 8), 2**31 - 1, INT64_MAX, -INT64_MAX - 1) for _ in range(2 * count)
    ]
    starts, ends = bounds[:count], bounds[count:]
    if d.opset < 10:
        return Node("Slice", [d.data(shape)], {"starts": starts, "ends": ends, "axes": axes})
    steps = d.maybe([d.one(-3, -2, -1, -1, 1, 1, 2, 4) for _ in range(count)])
    lists = [ints(values) if values else None for values in (starts, ends, axes, steps)]
    return Node("Slice", [d.data(shape), *lists])


def split(d: Draw) -> Node:
    shape, count = d.shape(), d.number(1, 4)
    axis, sizes = d.axis(len(shape)), d.maybe(d.numbers(count, 0, 4))
    attributes: dict[str, Any] = {"axis": axis}
    shape[axis] = sum(sizes) if sizes else count * d.number(1, 4)
    if d.opset >= 18 and not sizes:
        shape[axis] -= d.flag()
        attributes["num_outputs"] = count
    if d.opset < 13:
        return Node("Split", [d.data(shape)], {**attributes, "split": sizes}, count)
    return Node("Split", [d.data(shape), ints(sizes) if sizes else None], attributes, count)


def gather(d: Draw) -> Node:
    shape, dtype = d.shape(), d.one(np.int32, np.int64)
    axis, operator = d.axis(len(shape)), d.one("Gather", "Gather", "GatherElements", "GatherND")
    least = -shape[axis] if d.opset >= 11 else 0
    if operator == "GatherND":
        batch = d.number(0, len(shape) - 1) if d.opset >= 12 else 0
        sizes, outer = shape[batch:][: d.number(1, 3)], shape[:batch] + d.numbers(d.flag(), 1, 3)
        tuples = np.stack([d.integers(outer, -size, size - 1) for size in sizes], axis=-1)
        return Node(operator, [d.data(shape), tuples], {"batch_dims": batch or None})
    picked = d.numbers(d.number(0, 2), 0, 4)
    if operator == "GatherElements":
        picked = [d.number(1, size) for size in shape]
    indices = d.integers(picked, least, shape[axis] - 1, dtype)
    x = d.data(shape)
    return Node(operator, [x, Constant(indices) if d.flag() else indices], {"axis": axis})


def reduce(d: Draw) -> Node:
    name = d.one(*"Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare".split())
    shape = d.shape()
    x = d.floats(*shape) if name in ("LogSum", "LogSumExp", "Prod") else d.data(shape)
    x = np.abs(x) if name == "LogSum" else x
    axes, attributes = d.maybe(d.axes(len(shape))), {"keepdims": d.maybe(d.flag())}
    if d.opset < (13 if name == "Sum" else 18):
        return Node(f"Reduce{name}", [x], {**attributes, "axes": axes})
    attributes["noop_with_empty_axes"] = d.maybe(d.flag())
    return Node(f"Reduce{name}", [x, ints(axes) if axes else d.maybe(ints([]))], attributes)


def arg_extreme(d: Draw) -> Node:
    x = d.integers(d.shape(), -2, 2, d.one(np.float32, np.int32))
    attributes = {"axis": d.maybe(d.axis(x.ndim)), "keepdims": d.maybe(d.flag())}
    attributes["select_last_index"] = d.maybe(1, 12)
    return Node(d.one("ArgMax", "ArgMin"), [x], attributes)


FAMILIES = [
    *[conv, conv_transpose, pool, pool, resize, resize, reduce] * 2,
    *[global_pool, pad, pad, slice_, slice_, split, gather, gather, arg_extreme],
]
