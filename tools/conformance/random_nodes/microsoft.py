"""Random nodes of the `com.microsoft` operators, for which ONNX Runtime is the only reference."""

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tools.conformance.random_nodes.draw import Array, Constant, Draw, Input, Node

microsoft = partial(Node, domain="com.microsoft")
LOWEST = float(np.finfo(np.float32).min)


def activation(d: Draw) -> Node:
    x = d.floats(*d.shape()) * np.float32(d.one(1, 1, 8))
    bias = d.weights(x.shape[-1])
    node = d.one(
        microsoft("Gelu", [x]),
        microsoft("BiasGelu", [x, bias]),
        microsoft("FastGelu", [x, d.maybe(bias)]),
        microsoft("QuickGelu", [x], {"alpha": d.maybe(0.7)}),
    )
    return d.sometimes_f16(node)


def fused_matmul(d: Draw) -> Node:
    (rows, depth, columns), inputs = d.numbers(3, 1, 6), []
    fill, alpha = d.one((d.floats, None), (d.floats, 0.3), (d.large, 1e-6))
    attributes: dict[str, Any] = {"alpha": alpha}
    for name, matrix in (("A", [rows, depth]), ("B", [depth, columns])):
        swapped, moved = d.flag(), d.flag()
        attributes |= {f"trans{name}": swapped, f"transBatch{name}": moved}
        first, last = matrix[:: -1 if swapped else 1]
        batch = d.one([2, 3], [2, 3], [1, 3], [3], [])
        inputs.append(fill(first, 2, 3, last) if moved else fill(*batch, first, last))
    return d.sometimes_f16(microsoft("FusedMatMul", inputs, attributes))


def normalise(d: Draw) -> Node:
    batch, length, width = d.number(1, 3), d.number(1, 5), d.number(8, 20)
    fill, leading = d.one(d.floats, d.large), d.one([batch], [batch], [])
    x, skip = fill(*leading, length, width), fill(*d.one(leading, [1], []), length, width)
    gamma, beta, bias = d.weights(width), d.weights(width), d.maybe(d.weights(width))
    epsilon, outputs = {"epsilon": d.maybe(0.01)}, [True, *(bool(d.flag()) for _ in range(3))]
    ids = partial(d.integers, [batch, length], 0, dtype=np.int32)
    tables: list[Input] = [Constant(fill(9, width)), fill(7, width), d.maybe(d.weights(2, width))]
    places = d.one(None, ids(6), ids(6)[:1])
    embedded = [ids(8), d.maybe(ids(1)), *tables, gamma, beta, d.maybe(ids(2)), places]
    simplified = {**epsilon, "axis": d.one(-1, -1, -2)}
    node = d.one(
        microsoft(
            "SkipLayerNormalization", [x, skip, gamma, d.maybe(beta), bias], epsilon, outputs
        ),
        microsoft("SkipSimplifiedLayerNormalization", [x, skip, gamma, bias], epsilon, outputs),
        Node("SimplifiedLayerNormalization", [x, gamma], simplified, d.number(1, 2)),
        microsoft("EmbedLayerNormalization", embedded, epsilon, d.number(2, 3)),
    )
    return d.one(node, node.in_f16())


def any_mask(d: Draw, batch: int, queries: int, keys: int) -> Array | None:
    """Each form, with rows that hide every key."""
    ends = partial(d.integers, low=0, high=keys + 1, dtype=np.int32)
    flags = partial(d.integers, low=-1, high=2, dtype=np.int32)
    forms = [ends([batch]), ends([2 * batch]), ends([3 * batch + 2]), flags([batch, 1])]
    return d.one(None, None, *forms, flags([batch, keys]), flags([batch, queries, keys]))


def score_bias(d: Draw, batch: int, heads: int, queries: int, keys: int) -> Array | None:
    bias = d.floats(d.one(1, batch), d.one(1, heads), queries, keys)
    hidden = np.float32(d.one(LOWEST, -np.inf))
    return d.one(None, None, bias, np.where(d.floats(*bias.shape) > 0, hidden, bias))


def masking(d: Draw, heads: int) -> dict[str, Any]:
    filter_value = d.one(None, -1.5, -100.0, LOWEST, -np.inf)
    attributes = {"num_heads": heads, "mask_filter_value": filter_value}
    return {**attributes, "unidirectional": d.one(0, 1, 1, 2), "scale": d.one(None, 0.0, 0.3)}


def attention(d: Draw) -> Node:
    (batch, heads, length, size), past = d.numbers(4, 1, 4), d.one(None, None, 0, 3)
    widths = [heads * size] * 2 + [heads * (d.number(1, 4) if past is None else size)]
    inputs = [
        d.floats(batch, length, 5),
        d.weights(5, sum(widths)),
        d.weights(sum(widths)),
        any_mask(d, batch, length, (past or 0) + length),
        None if past is None else d.floats(2, batch, heads, past, size),
        score_bias(d, batch, heads, length, length) if past is None else None,
    ]
    attributes = {**masking(d, heads), "qkv_hidden_sizes": widths}
    return d.sometimes_f16(microsoft("Attention", inputs, attributes, 1 + (past is not None)))


def multi_head_attention(d: Draw) -> Node:
    (batch, heads, length, size), past = d.numbers(4, 1, 4), d.one(None, None, 0, 3)
    new, is_split = d.one(length, d.number(1, 5)), past is None and d.number(0, 3) == 0
    sizes, keys = [size, size if is_split else d.one(size, 3)], (past or 0) + new
    inputs = [
        d.floats(batch, length, heads * size),
        *(
            d.floats(*[batch, heads, new, n] if is_split else [batch, new, heads * n])
            for n in sizes
        ),
        d.maybe(d.weights(heads * (size + sum(sizes)))),
        any_mask(d, batch, length, keys),
        score_bias(d, batch, heads, length, keys),
        *(None if past is None else d.floats(batch, heads, past, n) for n in sizes),
    ]
    outputs = d.one(1, 3) if past is None else 3
    return d.sometimes_f16(microsoft("MultiHeadAttention", inputs, masking(d, heads), outputs))


def attention_in_a_buffer(d: Draw) -> Node:
    (batch, beams, heads, size), length, past = d.numbers(4, 1, 3), d.number(1, 2), d.number(0, 4)
    operands = [d.floats(batch * beams, length, heads * size * 4) for _ in range(3)]
    caches = [d.floats(batch * beams, heads, 7, size * 4) for _ in range(2)]
    sources = d.maybe(d.integers([batch, beams, 7], 0, beams - 1, np.int32))
    inputs = [*operands, None, None, None, *caches, np.array([past], np.int32), sources]
    return microsoft(
        "MultiHeadAttention", inputs, {"num_heads": heads, "unidirectional": d.flag()}, 3
    )


def group_query_attention(d: Draw) -> Node:
    shared, size, past = d.number(1, 2), 16 * d.number(1, 2), d.one(0, 0, 4, 7)
    heads, length = shared * d.number(1, 3), d.one(1, d.number(2, 5))
    batch, total = 1 if past and length > 1 else d.number(1, 3), past + length
    # The cache grows, or it has room already, or another layer has filled it.
    added, kept = d.one((length, past), (length, past), (length, total + 2), (0, total))
    lengths = d.integers([batch], length if past else 1, max(total, kept), np.int32)
    lengths[0] = d.one(total, lengths[0])
    operands = [d.floats(batch, length, heads * size)]
    operands += [d.floats(batch, added, shared * size) for _ in range(2)]
    has_cache, rotates = kept or d.flag(), d.one(0, 1, 1)
    half, total_length = d.one(8, size // 2), np.array(total, dtype=np.int32)
    inputs: list[Input] = [
        *([np.concatenate(operands, axis=2), None, None] if added and d.flag() else operands),
        *(d.floats(batch, shared, kept, size) if has_cache else None for _ in range(2)),
        lengths - np.int32(1),
        total_length if d.flag() else Constant(total_length),
        *(d.weights(16, half) if rotates else None for _ in range(2)),
        d.maybe(d.integers([batch, length + d.one(0, 0, 2)], 0, 10)),
        score_bias(d, batch, heads, length, total) if lengths.max() <= total else None,
        d.one(None, None, None, d.weights(heads)),
    ]
    attributes: dict[str, Any] = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": rotates}
    attributes |= {"rotary_interleaved": d.flag(), "local_window_size": d.maybe(d.number(0, 3))}
    attributes |= {"scale": d.maybe(0.2), "softcap": d.one(None, None, 0.0, 2.0)}
    attributes |= {"smooth_softmax": d.one(None, None, -1, 1), "causal": d.one(None, None, 1, 0)}
    return d.sometimes_f16(microsoft("GroupQueryAttention", inputs, attributes, 3))


def attention_with_a_windowed_cache(d: Draw) -> Node:
    window, length = d.number(1, 4), d.number(1, 6)
    batch, capacity = 1 if length > 1 else d.number(1, 3), window + d.number(0, 3)
    # These leave the cache full. ONNX Runtime does not say what its spare rows hold.
    totals = capacity + (capacity - window + 1) * d.integers([batch], 6, 8, np.int32)
    totals = d.one(totals, np.full(batch, length, np.int32)) if length == capacity else totals
    inputs: list[Input] = [d.floats(batch, length, heads * 16) for heads in (4, 2, 2)]
    inputs += [d.floats(batch, 2, capacity, 16) for _ in range(2)]
    inputs += [totals - np.int32(1), np.array(totals.max()), d.weights(48, 8), d.weights(48, 8)]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": window}
    return microsoft("GroupQueryAttention", inputs, {**attributes, "sliding_window_cache": 1}, 3)


def attention_of_padded_chunks(d: Draw) -> Node:
    """ONNX Runtime does not say what padding gives, so every chunk is full."""
    batch, length = d.number(1, 3), d.number(1, 4)
    past = np.full(batch, d.number(0, 4), np.int32)
    inputs: list[Input] = [d.floats(batch, length, heads * 16) for heads in (2, 1, 1)]
    inputs += [d.floats(batch, 1, int(past[0]) + length, 16) for _ in range(2)]
    inputs += [past + np.int32(length - 1), np.array(past[0] + length, np.int32), *[None] * 9]
    inputs.append(np.full(batch, length, np.int32))
    return microsoft("GroupQueryAttention", inputs, {"num_heads": 2, "kv_num_heads": 1}, 3)


def rotary_embedding(d: Draw) -> Node:
    (batch, heads, length), part = d.numbers(3, 1, 4), d.maybe(4)
    x = d.floats(*d.one([batch, heads, length, 8], [batch, length, heads * 8]))
    positions = d.one(d.integers(d.one([], [1]), 0, 4), d.integers([batch, length], 0, 8))
    attributes = {"interleaved": d.flag(), "rotary_embedding_dim": part}
    attributes["num_heads"] = heads if part else d.maybe(heads)
    half = d.one(part or 8, 8) // 2
    tables = [d.weights(9, half) for _ in range(2)]
    return d.sometimes_f16(microsoft("RotaryEmbedding", [x, positions, *tables], attributes))


def quantise(d: Draw) -> Node:
    x, axis = d.floats(3, 3, 3), d.maybe(d.number(-3, 2))
    codes, shape = np.iinfo(d.one("int8", "uint8", "int16", "uint16")), d.one([], [1], [3])
    draw_codes = partial(d.integers, low=codes.min, high=codes.max, dtype=codes.dtype)
    scale = Constant(np.asarray(2.0 ** d.integers(shape, -9, -2), dtype=np.float32))
    parameters = [scale, d.maybe(Constant(draw_codes(shape)))]
    return d.one(
        microsoft("QuantizeLinear", [x, *parameters], {"axis": axis}),
        microsoft("DequantizeLinear", [draw_codes(x.shape), *parameters], {"axis": axis}),
    )


def matmul_n_bits(d: Draw) -> Node:
    bits, block, depth, columns = (
        d.one(2, 4, 4, 8),
        d.one(16, 32, 128),
        d.number(8, 150),
        d.number(1, 9),
    )
    blocks = -(-depth // block)
    packed_zeros = d.integers([columns, -(-blocks * bits // 8)], 0, 255, np.uint8)
    inputs: list[Input] = [
        d.floats(*d.numbers(d.number(1, 2), 1, 4), depth),
        Constant(d.integers([columns, blocks, block * bits // 8], 0, 255, np.uint8)),
        Constant(d.floats(columns, blocks) / np.float32(2**bits)),
        d.one(None, Constant(packed_zeros), Constant(d.floats(columns, blocks))),
        None,
        d.maybe(d.weights(columns)),
    ]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return d.sometimes_f16(microsoft("MatMulNBits", inputs, attributes))


def gather_block_quantized(d: Draw) -> Node:
    block, shape = d.one(16, 32), d.numbers(d.number(2, 3), 1, 5)
    if in_bytes := d.flag():
        bits, element, picked, blocked = d.one(2, 4, 4, 8), TensorProto.UINT8, 0, len(shape) - 1
    else:
        bits, element = 4, d.one(TensorProto.INT4, TensorProto.UINT4)
        picked, blocked = map(int, d.random.permutation(len(shape))[:2])
    in_an_element = 8 // bits if in_bytes else 1

    def along_blocks(count: int) -> list[int]:
        return [*shape[:blocked], count, *shape[blocked + 1 :]]

    def codes(count: int) -> Constant:
        values = d.integers(along_blocks(-(-count // in_an_element)), 0, 255)
        return Constant(values.astype(helper.tensor_dtype_to_np_dtype(element)))

    length, rows = 4 * d.number(1, 20), shape[picked]
    blocks = -(-length // block)
    inputs: list[Input] = [
        codes(length),
        d.integers(d.numbers(d.number(0, 2), 1, 4), -rows - 1, rows, d.one(np.int32, np.int64)),
        Constant(d.floats(*along_blocks(blocks))),
        d.maybe(codes(blocks)),
    ]
    attributes = {"bits": bits, "block_size": block}
    attributes |= {"gather_axis": picked, "quantize_axis": blocked}
    return d.sometimes_f16(microsoft("GatherBlockQuantized", inputs, attributes))


FAMILIES = [
    *[activation, fused_matmul, rotary_embedding, quantise, matmul_n_bits, gather_block_quantized],
    *[attention_in_a_buffer, attention_with_a_windowed_cache, attention_of_padded_chunks],
    *[normalise, attention, multi_head_attention, group_query_attention] * 3,
]
