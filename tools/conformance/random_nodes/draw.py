"""What the families of random nodes are written with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Array = NDArray[Any]


@dataclass
class Constant:
    """An input that is stored in the model."""

    array: Array


def ints(values: Any) -> Constant:
    return Constant(np.array(values, dtype=np.int64))


def reals(values: Any) -> Constant:
    return Constant(np.array(values, dtype=np.float32))


Input = Array | Constant | None


@dataclass
class Caveat:
    """Why the specification lets a node differ from ONNX Runtime, and what knok-run must do."""

    reason: str
    # Either the attributes that spell out the specification's rule, with which ONNX Runtime must
    # agree, or the pattern of a refusal.
    outcome: dict[str, Any] | str


@dataclass
class Node:
    operator: str
    inputs: Sequence[Input]
    # Those that are None are left out.
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int | Sequence[bool] = 1
    domain: str = ""
    caveat: Caveat | None = None

    def arrays(self) -> list[Array]:
        return [x.array if isinstance(x, Constant) else x for x in self.inputs if x is not None]

    @np.errstate(over="ignore")  # A mask's lowest f32 becomes minus infinity.
    def in_f16(self) -> "Node":
        def narrowed(x: Input) -> Input:
            if isinstance(x, Constant):
                return Constant(x.array.astype(np.float16)) if x.array.dtype == np.float32 else x
            return x.astype(np.float16) if x is not None and x.dtype == np.float32 else x

        return replace(self, inputs=[narrowed(x) for x in self.inputs])


class Draw:
    def __init__(self, seed: Sequence[int], opset: int) -> None:
        self.random, self.opset = np.random.default_rng(seed), opset

    def number(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def numbers(self, count: int, low: int, high: int) -> list[int]:
        return [self.number(low, high) for _ in range(count)]

    def one(self, *choices: T) -> T:
        return choices[self.number(0, len(choices) - 1)]

    def flag(self) -> int:
        return self.number(0, 1)

    def maybe(self, value: T, since: int = 1) -> T | None:
        return value if self.opset >= since and self.flag() else None

    def shape(self, least_rank: int = 1, least_size: int = 1) -> list[int]:
        return self.numbers(self.number(least_rank, 4), least_size, 6)

    def axis(self, rank: int) -> int:
        return self.number(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.permutation(rank)[: self.number(1, rank)]
        return [int(axis) - rank * (self.opset >= 11) * self.flag() for axis in chosen]

    def floats(self, *shape: int) -> Array:
        return np.asarray(self.random.standard_normal(shape), dtype=np.float32)

    def large(self, *shape: int) -> Array:
        """Floats that fit `f16`, while their squares and most sums of two do not."""
        return np.asarray(self.random.uniform(2e4, 6e4, shape), dtype=np.float32)

    def sometimes_f16(self, node: Node) -> Node:
        return node if self.number(0, 2) else node.in_f16()

    def integers(self, shape: Sequence[int], low: int, high: int, dtype: Any = np.int64) -> Array:
        return np.asarray(self.random.integers(low, high + 1, shape), dtype=dtype)

    def data(self, shape: Sequence[int]) -> Array:
        """Mostly floats, and sometimes integers."""
        if self.number(0, 3):
            return self.floats(*shape)
        return self.integers(shape, -4, 4, self.one(np.int32, np.int64))

    def weights(self, *shape: int) -> Array | Constant:
        return Constant(self.floats(*shape)) if self.number(0, 2) else self.floats(*shape)
