"""Functions that JAX exports and computes, with seeded arguments.

An argument of a symbolic case is a `Varying`, which gives an array for each of a few sizes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from tools.zoo.jax_networks import Network, bert, resnet

jax.config.update("jax_enable_x64", True)
RANDOM = np.random.default_rng(0)
# No product or quotient of two is subnormal: XLA would flush it, and knok-run does not.
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 1e-17, 1e20, np.inf, -np.inf, np.nan]


class Varying(NamedTuple):
    shape: str
    make: Callable[[int], NDArray[Any]]


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    arguments: Sequence[Any]
    # An operation that the export must hold, so that the case tests what it is for.
    holds: str = ""
    platform: str = "cpu"
    rtol: float = 1e-4
    atol: float = 1e-5
    is_also_serialised: bool = False
    # Also as `jax.jit` lowers it, where CHLO is not wrapped in composites.
    is_also_lowered: bool = False


def floats(*shape: int, dtype: Any = np.float32) -> NDArray[Any]:
    return np.asarray(RANDOM.normal(size=shape)).astype(dtype)


def complexes(*shape: int, dtype: Any = np.complex64) -> NDArray[Any]:
    return np.asarray(floats(*shape) + 1j * floats(*shape), dtype)


def integers(low: int, high: int, *shape: int, dtype: Any = np.int32) -> NDArray[Any]:
    return np.asarray(RANDOM.integers(low, high, shape)).astype(dtype)


def batches(*rest: int) -> Varying:
    return Varying("b, ...", lambda size: floats(size, *rest))


def each(*functions: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: [function(*arguments) for function in functions]


def of_network(name: str, network: Network) -> Case:
    def varied(x: NDArray[Any]) -> Varying:
        return Varying("b, ...", lambda size: np.stack([np.roll(x[0], i, 0) for i in range(size)]))

    arguments = [network.params, *map(varied, network.inputs.values())]
    return Case(name, network.function, arguments, is_also_serialised=True)


def recur(cell: Any, steps: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        gates = jnp.split(jnp.concatenate([state[0], x], -1) @ cell, 4, -1)
        keep, write, show = map(jax.nn.sigmoid, gates[:3])
        memory = keep * state[1] + write * jnp.tanh(gates[3])
        return (show * jnp.tanh(memory), memory), memory

    return lax.scan(step, (jnp.zeros((steps.shape[1], 8), np.float32),) * 2, steps)


def descend(network: Network, params: Any, *inputs: Any) -> Any:
    def loss(params: Any) -> Any:
        return -jax.nn.log_softmax(network.function(params, *inputs))[..., 1].mean()

    value, slopes = jax.value_and_grad(loss)(params)
    return value, jax.tree.map(lambda weight, slope: weight - 0.5 * slope, params, slopes)


def programs() -> Iterator[Case]:
    yield of_network("cnn", resnet(width=8, stages=2, side=32, classes=10))
    yield of_network("transformer", bert(width=64, layers=2, words=50, tokens=9))
    steps = Varying("t, ...", lambda size: floats(size, 2, 5))
    yield Case("scan", recur, [floats(13, 32), floats(11, 2, 5)], "while")
    yield Case("scan_of_any_length", recur, [floats(13, 32), steps], "while")
    stack = floats(3, 64, 64) / 8
    for name, rounds in [("layers", 3), ("more_rounds_than_layers", 5)]:

        def layers(x: Any, rounds: int = rounds) -> Any:
            return lax.scan(
                lambda x, i: (jnp.tanh(x @ jnp.asarray(stack)[i % 3]),) * 2, x, jnp.arange(rounds)
            )

        yield Case(f"scan_over_{name}", layers, [batches(64)], "while")
    for name, small in [("cnn", resnet(4, 1, 16, 3)), ("transformer", bert(32, 1, 9, 5))]:
        arguments = [small.params, *small.inputs.values()]
        yield Case(f"gradient_step_of_{name}", partial(descend, small), arguments)
    attention = partial(jax.nn.dot_product_attention, is_causal=True)
    yield Case("attention", attention, [batches(5, 4, 8), batches(5, 4, 8), batches(5, 4, 8)])
    yield Case("grouped_attention", attention, [floats(2, 5, 4, 8), *floats(2, 2, 5, 2, 8)])


def random_numbers() -> Iterator[Case]:
    def exact(key: Any) -> Any:
        first, second = jax.random.split(jax.random.fold_in(key, 7))
        bits = [jax.random.bits(first, (3, 5), t) for t in (np.uint8, np.uint32, np.uint64)]
        return (
            bits,
            jax.random.uniform(second, (9,), np.float32),
            jax.random.randint(key, (7,), 0, 90),
        )

    yield Case("random_bits", exact, [jax.random.key(42)], "sdy.sharding", rtol=0, atol=0)
    yield Case(
        "random_bits_of_a_seed",
        lambda seed: exact(jax.random.key(seed)),
        [np.int32(5)],
        rtol=0,
        atol=0,
    )
    yield Case(
        "random_bits_by_rbg", exact, [jax.random.key(3, impl="rbg")], "rng_bit", rtol=0, atol=0
    )
    draws = each(
        partial(jax.random.normal, shape=(40,), dtype=np.float32),
        partial(jax.random.permutation, x=30),
        partial(jax.random.categorical, logits=floats(6, 9)),
        partial(jax.random.bernoulli, p=0.3, shape=(20,)),
    )
    yield Case("random_draws", draws, [jax.random.PRNGKey(1)])
    shapes = [
        ((), np.uint32),
        ((3, 5), np.uint32),
        ((3, 4, 2), np.uint16),
        ((7,), np.uint8),
        ((5,), np.uint64),
    ]
    for algorithm in lax.RandomAlgorithm:
        generators = (
            partial(lax.rng_bit_generator, shape=s, dtype=t, algorithm=algorithm) for s, t in shapes
        )
        state = np.array([0x0123_4567_89AB_CDEF, 2**64 - 2], np.uint64)
        yield Case(
            f"bits_by_{algorithm.name.lower()}", each(*generators), [state], "rng_bit_generator"
        )


def functions() -> Iterator[Case]:
    plain = [
        jnp.abs,
        jnp.sign,
        jnp.sqrt,
        lax.rsqrt,
        jnp.exp,
        jnp.expm1,
        jnp.log,
        jnp.log1p,
        lax.logistic,
    ]
    circular = [jnp.sin, jnp.cos, jnp.tan, jnp.tanh, jnp.sinh, jnp.cosh]
    inverse = [lax.asin, lax.acos, lax.atan, lax.asinh, lax.acosh, lax.atanh]
    real = [lax.cbrt, lax.round, jnp.round, jnp.floor, jnp.ceil, jnp.isfinite, lax.erf, lax.erfc]
    for dtype, rtol in [(np.float32, 1e-5), (np.float64, 1e-12)]:
        x, name = np.array([*SPECIAL, *floats(40) * 3], dtype), dtype.__name__
        yield Case(f"functions_{name}", each(*plain, *real, *inverse), [x], rtol=rtol, atol=0)
        pairs = np.meshgrid(x[:16], x[:16])
        binary = each(lax.atan2, lax.rem, lax.max, lax.min, lax.div)
        yield Case(f"pairs_{name}", binary, pairs, "atan2", rtol=rtol, atol=0)
        special = each(
            lax.lgamma, lax.digamma, lax.bessel_i1e, lambda x: lax.erf_inv(jnp.tanh(x)), *circular
        )
        yield Case(f"special_{name}", special, [floats(40, dtype=dtype) * 2])
    arithmetic = each(lax.mul, lax.div, lax.pow, lax.sub, jnp.maximum, lax.eq)
    yield Case("complex_arithmetic", arithmetic, [complexes(20), complexes(20)], "complex")
    yield Case(
        "complex_functions", each(*plain, *circular, *inverse, jnp.angle, jnp.conj), [complexes(30)]
    )
    yield Case(
        "complex_rows",
        lambda z: (z @ z.T.conj()).sum(0),
        [Varying("b, 3", lambda n: complexes(n, 3, dtype=complex))],
    )
    shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    for whole in (np.int8, np.uint16, np.int32, np.uint64, np.int64):
        edges = np.array([0, 1, -1, 3, -7, 8, 31, 64, np.iinfo(whole).min]).astype(whole)
        counts = each(lax.div, lax.rem, *shifts, lambda a, b: lax.population_count(a) + lax.clz(b))
        yield Case(f"integers_{whole.__name__}", counts, np.meshgrid(edges, edges), "divide")
    casts = each(
        *(partial(lax.bitcast_convert_type, new_dtype=t) for t in (np.uint8, np.int32, np.uint64))
    )
    yield Case("bitcasts", casts, [floats(3, 2)], "bitcast_convert")
    rounded = each(
        *(
            partial(lax.reduce_precision, exponent_bits=e, mantissa_bits=m)
            for e, m in [(5, 10), (8, 0), (3, 23)]
        )
    )
    yield Case(
        "reduce_precision",
        rounded,
        [np.array([*SPECIAL, *floats(30) * 9], np.float32)],
        rtol=0,
        atol=0,
    )
    narrow = each(
        *(
            lambda x, t=t: (x.astype(t) * x.astype(t)).astype(np.float32)
            for t in (jnp.float8_e4m3fn, jnp.int4)
        )
    )
    yield Case("narrow_types", narrow, [np.array([0, 1, 2, -2, 3], np.float32)], "f8E4M3FN")


def convolutions() -> Iterator[Case]:
    rows: list[tuple[str, tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
        (
            "strided",
            (2, 3, 9, 8),
            (4, 3, 3, 2),
            {"window_strides": (2, 3), "padding": [(1, 2), (0, 1)]},
        ),
        ("dilated", (1, 2, 7, 6), (3, 2, 2, 3), {"lhs_dilation": (2, 3), "rhs_dilation": (3, 1)}),
        ("cropping", (1, 2, 9), (3, 2, 2), {"padding": [(-2, 1)]}),
        ("feature_groups", (2, 6, 5, 5), (4, 3, 3, 3), {"feature_group_count": 2}),
        ("depthwise", (2, 4, 5, 5), (4, 1, 3, 3), {"feature_group_count": 4}),
        ("batch_groups", (6, 2, 5, 5), (6, 2, 2, 2), {"batch_group_count": 3}),
        ("in_three_axes", (1, 2, 4, 5, 3), (3, 2, 2, 2, 2), {}),
        ("in_no_axes", (3, 4), (5, 4), {}),
        (
            "in_any_layout",
            (5, 2, 3, 6),
            (2, 4, 3, 3),
            {"dimension_numbers": ("HNCW", "WOHI", "CWNH")},
        ),
    ]
    for name, data, kernel, settings in rows:
        usual = {"window_strides": (1,) * (len(data) - 2), "padding": [(1, 1)] * (len(data) - 2)}
        convolve = partial(lax.conv_general_dilated, **(usual | settings))
        both = each(convolve, jax.grad(lambda x, w, f=convolve: (f(x, w) ** 2).mean(), (0, 1)))
        yield Case(f"convolution_{name}", both, [floats(*data), floats(*kernel)], "convolution")
    same = partial(lax.conv, window_strides=(2,), padding="SAME")
    yield Case("convolution_complex", same, [complexes(1, 2, 7), complexes(3, 2, 3)])
    of_bytes = [integers(-128, 128, *shape, dtype=np.int8) for shape in [(1, 4, 7), (3, 4, 3)]]
    yield Case("convolution_of_bytes", partial(same, preferred_element_type=np.int32), of_bytes)
    signal = Varying("1, 2, n", lambda size: floats(1, 2, size + 3))
    yield Case(
        "convolution_of_any_length",
        lambda x, w: same(x, w) + 1,
        [signal, floats(3, 2, 3)],
        "dynamic_conv",
    )


def products() -> Iterator[Case]:
    formulas: list[tuple[str, list[tuple[int, ...]]]] = [
        ("abc,cad->dba", [(2, 3, 4), (4, 2, 5)]),
        ("abcd,dbe->eca", [(2, 3, 4, 5), (5, 3, 2)]),
        ("a,b->ab", [(3,), (4,)]),
        ("ab,ab->", [(3, 4), (3, 4)]),
        ("bkd,bqk->bdq", [(2, 3, 4), (2, 5, 3)]),
    ]
    for name, shapes in formulas:
        label = name.replace(",", "_").replace("->", "_to_")
        yield Case(
            f"dot_{label}",
            partial(jnp.einsum, name),
            [floats(*shape) for shape in shapes],
            "dot_general",
        )
    yield Case("dot_of_weights", partial(jnp.matmul, floats(20, 30)), [floats(30, 4)])
    wide = partial(jnp.matmul, preferred_element_type=np.float32)
    yield Case(
        "dot_of_halves",
        wide,
        [floats(3, 40, dtype=jnp.bfloat16), floats(40, 2, dtype=jnp.bfloat16)],
    )
    yield Case("dot_of_flags", jnp.matmul, [floats(3, 2) > 0, floats(2, 4) > 0])


def indexing() -> Iterator[Case]:
    x, wild = floats(5, 6, 4), np.array([0, 4, -1, 7, -9, 2, 2], np.int32)
    reads = each(
        lambda x, i: x[i],
        lambda x, i: x[:, i, 1:3],
        lambda x, i: x[i, :, i],
        lambda x, i: jnp.take(x, i, axis=2),
        lambda x, i: jnp.take_along_axis(x, i[None, :, None], 1, mode="clip"),
        lambda x, i: jax.vmap(lambda x, i: lax.dynamic_slice(x, (i, i), (2, 3)))(x, i[:5]),
    )
    yield Case("gather", reads, [x, wild], "operand_batching_dims")
    yield Case(
        "gather_of_any_batch",
        lambda x, i: (x[i], x[:, i], x[-1], x[::2], x[::-1]),
        [batches(6), wild],
        "dynamic_gather",
    )
    writes = each(
        *(
            lambda x, i, u, m=m: getattr(x.at[:, i], m)(u)
            for m in ("add", "subtract", "multiply", "min", "max")
        ),
        lambda x, i, u: x.at[:, i[:4]].set(u[:, :4]),
        lambda x, i, u: x.at[i, 1:3, i].add(u[0, :, :2], mode="clip"),
        lambda x, i, u: x.at[:, i].apply(jnp.sin),
        lambda x, i, u: jax.vmap(lambda x, i, u: x.at[i].add(u))(x, i[:5], u[:, 0]),
    )
    yield Case("scatter", writes, [x, wild, floats(5, 7, 4)], "input_batching_dims")
    yield Case(
        "scatter_complex", lambda z, i: z.at[i].multiply(z[0] + i), [complexes(5), wild], "scatter"
    )
    yield Case(
        "scatter_of_any_batch", lambda x, i: (x.at[i].add(1), x.at[:, 2].set(0)), [batches(3), wild]
    )

    def slices(x: Any, i: Any) -> Any:
        starts = [(i[k], i[k + 1], i[k + 2]) for k in range(4)]
        parts = [
            lax.dynamic_slice(x, start, (2, 3, 4), allow_negative_indices=False) for start in starts
        ]
        return parts, [
            lax.dynamic_update_slice(x, -parts[0], start, allow_negative_indices=False)
            for start in starts
        ]

    yield Case("dynamic_slices", slices, [x, wild], "dynamic_update_slice")
    rows = each(
        *(lambda x, i, k=k: lax.dynamic_slice(x, (i[k], i[k]), (x.shape[0], 2)) for k in (1, 3))
    )
    yield Case("dynamic_slices_of_any_batch", rows, [batches(5), wild], "real_dynamic_slice")
    moves = each(
        lambda x: lax.pad(x, np.float32(9), [(1, 2, 1), (-1, 2, 0), (-2, -1, 2)]),
        lambda x: jnp.tile(x, (2, 1, 1)).reshape(-1, 4)[1:],
        lambda x: jnp.flip(x, (0, 2)).T + jnp.arange(x.shape[0]),
        lambda x: jnp.pad(x, [(0, x.shape[0] % 2), (0, 0), (0, 0)]),
    )
    yield Case("moves", moves, [batches(3, 4)], "dynamic_pad")


def reductions() -> Iterator[Case]:
    x = floats(4, 7, 6).round(1)
    x[1, 2, 3] = x[1, 4, 3] = np.nan
    extremes = [
        partial(f, axis=axis)
        for f in (jnp.argmax, jnp.argmin, jnp.max, jnp.prod)
        for axis in (1, 2)
    ]
    yield Case("reduce", each(*extremes, jnp.nansum, lambda x: (x > 0).any(1)), [x], "reduce")

    def custom(x: Any) -> Any:
        bits = lax.reduce((x * 99).astype(np.int32), np.int32(0), lax.bitwise_xor, (0,))
        return (
            lax.reduce(x, np.float32(-np.inf), jnp.logaddexp, (0, 1)),
            bits,
            x.mean(0),
            x.argmax(0),
        )

    yield Case("reduce_by_any_function", custom, [floats(7, 3)], "reduce")
    yield Case("reduce_of_any_batch", custom, [batches(3)], "reduce")
    running = [
        partial(f, axis=0, reverse=r)
        for f in (lax.cumsum, lax.cummax, lax.cumlogsumexp)
        for r in (False, True)
    ]
    yield Case("cumulate", each(*running), [floats(9, 3)], "reduce_window")
    yield Case("cumulate_of_any_batch", each(*running), [batches(3)], "dynamic_reduce_window")

    def pool(start: float, op: Any, *movement: Any) -> Callable[[Any], Any]:
        return lambda x: lax.reduce_window(x, np.float32(start), op, *movement)

    padding = [(0, 1), (1, 0), (2, 2)]
    pools = [
        pool(-np.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME"),
        pool(np.inf, lax.min, (1, 1, 2), (1, 1, 2), "VALID"),
        pool(0, lax.add, (2, 2, 3), (1, 2, 2), padding),
        pool(0, lax.add, (2, 2, 3), (1, 2, 2), padding, (2, 1, 1), (1, 2, 1)),
        pool(-np.inf, jnp.logaddexp, (2, 1, 3), (1, 2, 2), padding, (1, 1, 2), (2, 1, 1)),
    ]
    yield Case("reduce_window", each(*pools), [floats(4, 7, 6)], "reduce_window")
    slopes = [
        jax.grad(lambda x, f=f: (f(x) ** 2).sum())
        for f in [*pools[:2], pool(-np.inf, lax.max, (2, 2, 3), (1, 1, 2), "SAME")]
    ]
    yield Case("select_and_scatter", each(*slopes), [floats(4, 7, 6).round()], "select_and_scatter")


def ordering() -> Iterator[Case]:
    x = np.array([*SPECIAL, *floats(24).round()], np.float32).reshape(3, 12)
    sorts = each(
        jnp.sort, partial(jnp.argsort, axis=0), partial(jnp.argsort, descending=True), jnp.median
    )
    yield Case("sort", sorts, [x], "sort")
    keys = [integers(0, 3, 4, 21), floats(4, 21).round(), floats(4, 21)]
    yield Case("sort_by_two_keys", lambda *all: lax.sort(all, num_keys=2), keys, "sort")
    yield Case(
        "sort_complex", jnp.sort, [Varying("b", lambda size: complexes(3 * size).round())], "sort"
    )
    yield Case("top_k", partial(lax.top_k, k=5), [x], "top_k")
    yield Case(
        "top_k_of_any_count", lambda x: lax.top_k(x.ravel(), x.shape[0]), [batches(4)], "top_k"
    )
    yield Case(
        "top_k_approximate",
        each(partial(lax.approx_max_k, k=3), partial(lax.approx_min_k, k=2)),
        [floats(2, 9)],
        "ApproxTopK",
    )
    yield Case("search", lambda x, y: jnp.searchsorted(jnp.sort(x), y), [floats(19), floats(5)])


def control() -> Iterator[Case]:
    def branches(i: Any, x: Any) -> Any:
        chosen = [lax.switch(k, [jnp.sin, jnp.cos, jnp.negative], x) for k in i]
        return chosen, lax.cond(i[0] > 0, lambda: (x * 1j, i), lambda: (x + 1j, -i))

    yield Case("case", branches, [np.array([-1, 0, 1, 2, 5], np.int32), batches(2)], "case")

    def collatz(start: Any) -> Any:
        def step(state: Any) -> Any:
            return lax.cond(
                state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]
            ), state[1] + 1

        return lax.while_loop(lambda state: state[0] > 1, step, (start, 0))

    yield Case(
        "while",
        lambda n: (collatz(n[0]), jax.vmap(collatz)(n)),
        [np.array([27, 1, 6], np.int32)],
        "while",
    )

    def nested(x: Any) -> Any:
        return lax.scan(
            lambda total, row: (lax.fori_loop(0, 3, lambda i, t: t + row * i, total), total),
            x[0],
            x,
            reverse=True,
        )

    yield Case(
        "loops_in_loops",
        each(nested, jax.grad(lambda x: nested(x)[1].prod())),
        [floats(4, 2)],
        "while",
    )

    def fill(i: Any, state: Any) -> Any:
        cache, seen, x = state
        cache = lax.dynamic_update_slice(cache, x[:, None, :] * i, (0, i, 0))
        return cache.at[0, 2 * i].add(1), seen.at[:, i].set(seen[:, i - 1] + 1), x

    yield Case(
        "loop_that_writes",
        lambda *state: (lax.fori_loop(0, 4, fill, state), state),
        [floats(2, 5, 3), floats(2, 3), floats(2, 3)],
        "while",
    )
    mesh = jax.make_mesh((1,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    sharding = jax.NamedSharding(mesh, jax.P("x"))
    mapped = jax.shard_map(jnp.sin, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    yield Case(
        "shardings",
        lambda x: mapped(lax.with_sharding_constraint(x, sharding) * 2),
        [floats(4)],
        "sdy.",
    )
    yield Case("composite", lax.composite(lambda x: x * x + 1, "my.step"), [floats(4)], "composite")
    yield Case(
        "barrier",
        jax.grad(jax.checkpoint(lambda x: jnp.sin(x).sum())),
        [floats(4)],
        "optimization_barrier",
    )


def algebra() -> Iterator[Case]:
    transforms = each(
        jnp.fft.fft,
        jnp.fft.ifftn,
        jnp.fft.irfft,
        partial(jnp.fft.irfftn, s=(6, 13)),
        lambda z: jnp.fft.rfft2(z.real),
    )
    yield Case("fft", transforms, [complexes(2, 6, 7)], "fft")
    yield Case("fft_long", lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 2), [batches(2000)], "fft")
    for platform, holds in [("cpu", "lapack"), ("tpu", "stablehlo.cholesky")]:
        for a, b in [(floats(2, 5, 5), floats(2, 5, 5)), (complexes(4, 4), complexes(4, 4))]:
            definite = a @ a.conj().swapaxes(-1, -2) + np.eye(a.shape[-1], dtype=a.dtype) * 4
            solves = [
                partial(
                    lax.linalg.triangular_solve,
                    left_side=k & 1 > 0,
                    lower=k & 2 > 0,
                    transpose_a=k & 4 > 0,
                    conjugate_a=k % 3 == 0,
                    unit_diagonal=k == 5,
                )
                for k in range(8)
            ]
            name = f"{a.dtype}_for_{platform}"
            yield Case(
                f"triangular_solve_{name}",
                each(*solves),
                [definite, b],
                platform=platform,
                rtol=1e-3,
            )
            factors = each(
                jnp.linalg.cholesky, jsp.linalg.cholesky, lambda a: jnp.linalg.cholesky(-a).real
            )
            yield Case(f"cholesky_{name}", factors, [definite], holds, platform)
    systems = each(jnp.linalg.inv, jnp.linalg.det, lambda a: jsp.linalg.lu(a[0, :3]))
    yield Case("lu", systems, [floats(2, 5, 5)], "getrf", rtol=1e-3)


def cases() -> list[Case]:
    families = [
        programs,
        random_numbers,
        functions,
        convolutions,
        products,
        indexing,
        reductions,
        ordering,
        control,
        algebra,
    ]
    return [case for family in families for case in family()]
