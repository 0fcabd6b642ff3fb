"""Seeded operations with random dimension numbers, types and neighbours, for JAX to export."""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tools.conformance.jax_cases import Case

# Small whole numbers are exact in all of these, in any order of summing.
TYPES = [np.float32, np.float32, np.float64, np.float16, np.complex64, np.int8, np.int32, np.uint64]

Drawn = tuple[Callable[..., Any], list[Any]]


class Draw(random.Random):
    dtype: Any

    def sizes(self, rank: int, least: int = 1, most: int = 5) -> list[int]:
        return [self.randint(least, most) for _ in range(rank)]

    def order(self, rank: int) -> list[int]:
        return self.sample(range(rank), rank)

    def array(self, shape: list[int], most: int = 3, dtype: Any = None) -> Any:
        dtype = dtype or self.dtype
        values = np.reshape(self.sizes(2 * math.prod(shape), -1, most), (2, *shape))
        return np.asarray(
            values[0] + 1j * values[1] if dtype == np.complex64 else values[0]
        ).astype(dtype)

    def real_type(self) -> None:
        self.dtype = np.float32 if self.dtype == np.complex64 else self.dtype

    def padding(self, rank: int, least: int = 0) -> list[tuple[int, int]]:
        return list(zip(self.sizes(rank, least, 2), self.sizes(rank, least, 2), strict=True))


def windows(d: Draw) -> tuple[list[int], Any, list[int], list[int], tuple[tuple[int, ...], ...]]:
    """An operand's shape, indices, window lengths, the windows' shape, and dimension numbers."""
    shape, batch = d.sizes(d.randint(1, 4)), d.sizes(d.randint(0, 2), most=3)
    axes = d.order(len(shape))
    shared = sorted(axes[: d.randint(0, min(len(batch), len(shape) - 1))])
    partners, others = d.sample(range(len(batch)), len(shared)), axes[len(shared) :]
    for axis, partner in zip(shared, partners, strict=True):
        batch[partner] = shape[axis]
    mapped, dropped = (
        d.sample(others, d.randint(1, len(others))),
        sorted(d.sample(others, d.randint(0, len(others)))),
    )
    lengths = [
        1 if axis in dropped + shared else d.choice([size, d.randint(1, size)])
        for axis, size in enumerate(shape)
    ]
    kept = [length for axis, length in enumerate(lengths) if axis not in dropped + shared]
    places, whole = sorted(d.sample(range(len(batch) + len(kept)), len(kept))), list(batch)
    for place, length in zip(places, kept, strict=True):
        whole.insert(place, length)
    indices = d.array([*batch, len(mapped)], 5, d.choice([np.int32, np.int64]))
    return (
        shape,
        indices,
        lengths,
        whole,
        tuple(map(tuple, (places, dropped, mapped, shared, partners))),
    )


def gather(d: Draw) -> Drawn:
    shape, indices, lengths, _, numbers = windows(d)
    settings = {"dimension_numbers": lax.GatherDimensionNumbers(*numbers), "slice_sizes": lengths}
    return partial(lax.gather, **settings, mode="clip"), [d.array(shape), indices]


def scatter(d: Draw) -> Drawn:
    shape, indices, _, whole, numbers = windows(d)
    combine = d.choice([lax.scatter_add, lax.scatter_sub, lax.scatter_min, lax.scatter_max])
    function = partial(
        combine, dimension_numbers=lax.ScatterDimensionNumbers(*numbers), mode="clip"
    )
    return function, [d.array(shape), indices, d.array(whole)]


def dot(d: Draw) -> Drawn:
    batch, summed = (d.sizes(d.randint(0, 2), most=4) for _ in range(2))
    operands, numbers = [], []
    for _ in range(2):
        sizes = batch + summed + d.sizes(d.randint(0, 2))
        order = d.order(len(sizes))
        operands.append(d.array([sizes[axis] for axis in order]))
        places = [order.index(axis) for axis in range(len(sizes))]
        numbers.append((places[len(batch) : len(batch + summed)], places[: len(batch)]))
    return partial(lax.dot_general, dimension_numbers=tuple(zip(*numbers, strict=True))), operands


def convolution(d: Draw) -> Drawn:
    rank, groups = d.randint(1, 2), [d.randint(1, 3), 1][:: d.choice([1, -1])]
    batch, inputs, outputs = d.sizes(3, most=3)
    data = [batch * groups[1], inputs * groups[0], *d.sizes(rank, 4, 7)]
    kernel = [outputs * max(groups), inputs, *d.sizes(rank, most=3)]
    orders = [tuple(d.order(rank + 2)) for _ in range(3)]
    steps = [d.sizes(rank, most=2) for _ in range(3)]
    movement = (
        steps[0],
        d.padding(rank, -1),
        steps[1],
        steps[2],
        lax.ConvDimensionNumbers(*orders),
    )
    operands = [
        d.array(shape).transpose(np.argsort(order))
        for shape, order in zip((data, kernel), orders[:2], strict=True)
    ]
    return lambda x, w: lax.conv_general_dilated(x, w, *movement, *groups), operands


def pool(d: Draw) -> Drawn:
    d.real_type()
    rank = d.randint(1, 4)
    lists = [d.sizes(rank, most=most) for most in (3, 2, 2, 2)]
    padding = d.padding(rank)
    for axis in d.sample(range(rank), d.randint(0, rank - 1)):
        padding[axis] = (0, 0)
        for own in lists:
            own[axis] = 1
    combine = d.choice(
        [lax.add, lax.max, lax.bitwise_or if np.issubdtype(d.dtype, np.integer) else lax.max]
    )
    start = np.asarray(0, d.dtype)
    return lambda x: lax.reduce_window(x, start, combine, *lists[:2], padding, *lists[2:]), [
        d.array(d.sizes(rank, 3))
    ]


def pool_gradient(d: Draw) -> Drawn:
    d.dtype, rank = d.choice([np.float32, np.float64]), d.randint(1, 3)
    movement = (d.sizes(rank, most=3), d.sizes(rank, most=2), d.choice(["SAME", "VALID"]))
    return jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, *movement).sum()), [
        d.array(d.sizes(rank, 3))
    ]


def update(d: Draw) -> Drawn:
    shape = d.sizes(d.randint(1, 3))
    lengths, starts = [d.randint(1, size) for size in shape], d.array([len(shape)], 5, np.int32)
    padding = [(before, after, d.randint(0, 2)) for before, after in d.padding(len(shape))]

    def function(x: Any, i: Any) -> Any:
        changed = lax.dynamic_update_slice(
            x, -lax.dynamic_slice(x, list(i), lengths), list(i[::-1])
        )
        return lax.pad(changed, x.ravel()[0], padding)

    return function, [d.array(shape), starts]


def along(d: Draw) -> Drawn:
    shape = d.sizes(d.randint(1, 3), most=9)
    choices = [
        jnp.sort,
        jnp.argsort,
        jnp.cumsum,
        lax.cummax,
        jnp.min,
        jnp.sum,
        jnp.flip,
        lambda x, axis: x.real.argmax(axis),
    ]
    return partial(d.choice(choices), axis=d.randrange(len(shape))), [d.array(shape)]


def behind_moves(d: Draw, function: Callable[..., Any], operands: list[Any]) -> Drawn:
    """The first operand becomes a view of a larger array, since IREE fuses such moves."""
    x, order = operands[0], d.order(operands[0].ndim)
    step = d.choice([1, 2, -1])
    whole = np.stack([x.transpose(order)] * 2, -1)
    whole = np.repeat(whole, 2, 0) if step == 2 else whole
    return lambda x, *rest: function(x[::step][..., 0].transpose(np.argsort(order)), *rest), [
        whole,
        *operands[1:],
    ]


def random_cases(count: int, seed: int) -> Iterator[Case]:
    families = [gather, scatter, dot, convolution, pool, pool_gradient, update, along]
    for number in range(count):
        d, family = Draw(f"{seed} {number}"), families[number % len(families)]
        d.dtype = d.choice(TYPES)
        function, operands = family(d)
        if operands[0].ndim > 0 and d.random() < 0.5:
            function, operands = behind_moves(d, function, operands)
        yield Case(f"drawn_{number}_{family.__name__}", function, operands)
