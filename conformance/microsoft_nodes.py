"""Random nodes of the `com.microsoft` operators, for which ONNX Runtime is the only reference."""

from functools import partial
from typing import Any

import numpy as np
from draw import Array, Constant, Draw, Input, Node

microsoft = partial(Node, domain="com.microsoft")


def activation(d: Draw) -> Node:
    x = d.floats(*d.shape())
    bias = d.weights(x.shape[-1])
    return d.one(
        microsoft("Gelu", [x]),
        microsoft("BiasGelu", [x, bias]),
        microsoft("FastGelu", [x, d.maybe(bias)]),
        microsoft("QuickGelu", [x], {"alpha": d.maybe(0.7)}),
    )


def fused_matmul(d: Draw) -> Node:
    (rows, depth, columns), inputs = d.numbers(3, 1, 6), []
    attributes: dict[str, Any] = {"alpha": d.maybe(0.3)}
    for name, matrix in (("A", [rows, depth]), ("B", [depth, columns])):
        swapped, moved = d.flag(), d.flag()
        attributes |= {f"trans{name}": swapped, f"transBatch{name}": moved}
        first, last = matrix[:: -1 if swapped else 1]
        inputs.append(d.floats(first, 2, 3, last) if moved else d.floats(2, 3, first, last))
    return microsoft("FusedMatMul", inputs, attributes)


def normalise(d: Draw) -> Node:
    batch, length, width = d.number(1, 3), d.number(1, 5), d.number(3, 20)
    x, skip = d.floats(batch, length, width), d.floats(*d.one([batch], [1], []), length, width)
    gamma, beta, bias = d.weights(width), d.weights(width), d.maybe(d.weights(width))
    epsilon, outputs = {"epsilon": d.maybe(0.01)}, [True, False, False, bool(d.flag())]
    ids = partial(d.integers, [batch, length], 0, dtype=np.int32)
    segments, mask = d.maybe(ids(1)), d.maybe(padding_mask(d, batch, length))
    kinds = d.weights(2, width)
    tables = [d.weights(9, width), d.weights(7, width), None if segments is None else kinds]
    embedded = [ids(8), segments, *tables, gamma, beta, mask, d.maybe(ids(6))]
    return d.one(
        microsoft(
            "SkipLayerNormalization", [x, skip, gamma, d.maybe(beta), bias], epsilon, outputs
        ),
        microsoft("SkipSimplifiedLayerNormalization", [x, skip, gamma, bias], epsilon, outputs),
        Node("SimplifiedLayerNormalization", [x, gamma], {**epsilon, "axis": -1}),
        microsoft("EmbedLayerNormalization", embedded, epsilon, 3),
    )


def padding_mask(d: Draw, batch: int, keys: int) -> Array:
    return np.asarray(np.arange(keys) < d.integers([batch, 1], 1, keys), dtype=np.int32)


def any_mask(d: Draw, batch: int, queries: int, keys: int) -> Array | None:
    pairs = d.integers([batch, queries, keys], 0, 1, np.int32)
    pairs[..., 0] = 1
    return d.one(None, d.integers([batch], 1, keys, np.int32), padding_mask(d, batch, keys), pairs)


def attention(d: Draw) -> Node:
    (batch, heads, length, size), past = d.numbers(4, 1, 4), d.one(0, 0, 3)
    widths = [heads * size] * 2 + [heads * (size if past else d.number(1, 4))]
    inputs = [
        d.floats(batch, length, 5),
        d.weights(5, sum(widths)),
        d.weights(sum(widths)),
        any_mask(d, batch, length, past + length),
        d.floats(2, batch, heads, past, size) if past else None,
        None if past else d.maybe(d.floats(d.one(1, batch), d.one(1, heads), length, length)),
    ]
    attributes = {"num_heads": heads, "unidirectional": d.flag(), "scale": d.maybe(0.3)}
    return microsoft(
        "Attention", inputs, {**attributes, "qkv_hidden_sizes": widths}, 1 + (past > 0)
    )


def multi_head_attention(d: Draw) -> Node:
    (batch, heads, length, size), past, causal = d.numbers(4, 1, 4), d.one(0, 0, 3), d.flag()
    new, is_split = length if causal or past else d.number(1, 5), not past and d.number(0, 3) == 0
    shape = [batch, heads, new, size] if is_split else [batch, new, heads * size]
    inputs = [
        d.floats(batch, length, heads * size),
        d.floats(*shape),
        d.floats(*shape),
        d.maybe(d.weights(3 * heads * size)),
        any_mask(d, batch, length, past + new),
        d.maybe(d.floats(d.one(1, batch), d.one(1, heads), length, past + new)),
        *(d.floats(batch, heads, past, size) if past else None for _ in range(2)),
    ]
    attributes = {"num_heads": heads, "unidirectional": causal, "scale": d.maybe(0.3)}
    return microsoft("MultiHeadAttention", inputs, attributes, 3 if past else 1)


def group_query_attention(d: Draw) -> Node:
    shared, size, past = d.number(1, 2), 16 * d.number(1, 2), d.one(0, 0, 4, 7)
    heads, length = shared * d.number(1, 3), d.one(1, d.number(2, 5))
    batch = 1 if past and length > 1 else d.number(1, 3)
    totals = d.integers([batch], length if past == 0 else length + 1, past + length, np.int32)
    totals[0] = past + length
    widths = (
        [(heads + 2 * shared) * size, 0, 0] if d.flag() else [heads * size, *[shared * size] * 2]
    )
    rotates = d.flag()
    inputs = [
        *(d.floats(batch, length, width) if width else None for width in widths),
        *(d.floats(batch, shared, past, size) for _ in range(2)),
        totals - np.int32(1),
        Constant(np.array(past + length, dtype=np.int32)),
        *(d.weights(16, 8) if rotates else None for _ in range(2)),
        None,
        d.maybe(d.floats(batch, heads, length, past + length)),
        d.maybe(d.weights(heads)),
    ]
    attributes: dict[str, Any] = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": rotates}
    attributes |= {"rotary_interleaved": d.flag(), "local_window_size": d.maybe(d.number(1, 4))}
    attributes |= {"scale": d.maybe(0.2), "softcap": d.maybe(2.0), "smooth_softmax": d.maybe(1)}
    return microsoft("GroupQueryAttention", inputs, attributes, 3)


def rotary_embedding(d: Draw) -> Node:
    (batch, heads, length), part = d.numbers(3, 1, 4), d.maybe(4)
    x = d.floats(*d.one([batch, heads, length, 8], [batch, length, heads * 8]))
    positions = d.one(d.integers([1], 0, 4), d.integers([batch, length], 0, 8))
    attributes = {"interleaved": d.flag(), "rotary_embedding_dim": part}
    attributes["num_heads"] = heads if part else d.maybe(heads)
    tables = [d.weights(9, (part or 8) // 2) for _ in range(2)]
    return microsoft("RotaryEmbedding", [x, positions, *tables], attributes)


def matmul_n_bits(d: Draw) -> Node:
    bits, block, depth, columns = d.one(2, 4, 4, 8), d.one(16, 32), d.number(8, 90), d.number(1, 9)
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
    return microsoft("MatMulNBits", inputs, attributes)


def gather_block_quantized(d: Draw) -> Node:
    bits, block, rows, blocks = d.one(2, 4, 4, 8), d.one(16, 32), d.number(1, 6), d.number(1, 3)
    zeros = d.integers([rows, -(-blocks * bits // 8)], 0, 255, np.uint8)
    inputs: list[Input] = [
        Constant(d.integers([rows, blocks * block * bits // 8], 0, 255, np.uint8)),
        d.integers(d.numbers(d.number(1, 2), 1, 4), -rows, rows - 1),
        Constant(d.floats(rows, blocks)),
        d.maybe(Constant(zeros)),
    ]
    return microsoft("GatherBlockQuantized", inputs, {"bits": bits, "block_size": block})


FAMILIES = [
    gather_block_quantized,
    *[activation, fused_matmul, normalise, normalise, rotary_embedding, matmul_n_bits],
    *[attention, multi_head_attention, group_query_attention] * 2,
]
